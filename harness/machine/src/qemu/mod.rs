//! QEMU guests, as machines: booting them, serving their disks, and ending them.
//!
//! A guest reaches the host only through socket pairs and one forwarded port on 127.0.0.1, so it
//! needs no file, and it dies with the controller.

mod accel;
mod arguments;
mod backend;
mod fuse_bridge;
mod guest;
pub mod installation;
mod process;
mod qmp;

pub use backend::QemuBackend;
