//! The live volumes of a machine, recorded on the timeline as they are used. A disk is served over
//! NBD, and a posix volume over FUSE.

mod calls;
pub mod filesystem;
pub mod fuse;
pub mod host_folder;
pub mod image_file;
pub mod listed;
mod live_tree;
pub mod nbd;
mod posix_volumes;
mod reads;
mod recorder;
mod requests;
mod store;
#[cfg(test)]
mod tests;
mod trail;
pub mod tree_file;
pub mod volume_files;

pub use calls::Calling;
pub use live_tree::Looks;
pub use posix_volumes::PosixVolumes;
pub use reads::{ReadLog, Unreadable};
pub use recorder::{CallWatch, Counts, FreezePoint, IoFaultHook, PendingRequest, Recorder};
pub use store::PayloadFile;
