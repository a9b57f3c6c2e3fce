//! Where programs run: QEMU guests and sandboxes, and the live volumes that record what they write.

mod arch;
pub mod callers;
pub mod disk;
mod machine;
pub mod qemu;
pub mod sandbox;

pub use machine::*;
