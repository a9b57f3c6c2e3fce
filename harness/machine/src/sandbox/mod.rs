//! Sandboxes, as machines: namespaces on the host's own kernel, which start in milliseconds.
//!
//! A sandbox has no disks, so its volumes are trees of files. It needs no root, no QEMU and no file
//! of its own, and it dies with the controller. `docs/reference/machines.md` says what it guards.

mod backend;
mod copy;
mod machine;
mod obstacle;

pub use backend::SandboxBackend;
pub use obstacle::Obstacle;
