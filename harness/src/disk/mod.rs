//! The live disks of a machine: served over NBD, and recorded on the timeline as they are used.

pub mod filesystem;
pub mod fuse;
pub mod image_file;
pub mod nbd;
mod recorder;
mod store;
#[cfg(test)]
mod tests;

pub use recorder::{Attempt, Counts, IoFaultHook, Recorder, Trigger};
pub use store::Store;
