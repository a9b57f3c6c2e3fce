//! Sandboxes, as machines: namespaces on the host's own kernel, which start in milliseconds.
//!
//! A sandbox has no disks, so it serves only posix volumes. It needs no root, no QEMU and no file
//! of its own, and it dies with the controller. `docs/sandbox.md` says what it guards.

mod backend;
mod machine;
mod obstacle;

pub use backend::SandboxBackend;
pub use obstacle::Obstacle;
