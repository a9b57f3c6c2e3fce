//! The block crash model: what a power cut can leave of the writes in a recording.
//!
//! # Fault model
//!
//! - A flush makes durable the writes of its volume that were answered before it arrived. It takes
//!   effect when it is answered. Trim and write-zeroes are writes.
//! - At a cut, each write that is not durable is kept, dropped, or torn at sector bounds. A sector
//!   holds its old bytes or those of one write to it. Bytes outside a write never change.
//! - A filesystem's superblock is never torn, nor is a block of the ext4 journal's own.
//! - Volumes share the cut, and nothing else.
//! - A `write-through` volume keeps every answered write. On one that `ignores-flush`, no write
//!   ever becomes durable.
//! - A failed write changes nothing, and a failed flush makes nothing durable.
//!
//! [`CrashState::check`] is this model as code, and no state is built without passing it.

mod change;
mod damage;
mod fingerprint;
mod image;
mod kinds;
pub(crate) mod plan;
mod recording;
mod shrink;
mod state;

pub use change::SectorChanges;
pub use image::{Extent, Image, Layer};
pub use recording::{DiskModel, DiskRecording, DiskWrite, VolumeLog};
pub(crate) use shrink::Shrinker;
pub use state::Fate;
