//! The guest's disks: served over NBD, recorded on one timeline, and replayed as crash states.
//!
//! # Fault model
//!
//! - A flush makes durable the writes of its volume that were answered before it arrived. It takes
//!   effect when it is answered. Trim and write-zeroes are writes.
//! - At a cut, each write that is not durable is kept, dropped, or torn at sector bounds. A sector
//!   holds its old bytes or those of one write to it. Bytes outside a write never change.
//! - A filesystem's superblock is never torn.
//! - Volumes share the cut, and nothing else.
//! - A `write-through` volume keeps every answered write. On one that `ignores-flush`, no write
//!   ever becomes durable.
//! - A failed write changes nothing, and a failed flush makes nothing durable.
//!
//! [`CrashState::check`] is this model as code, and no state is built without passing it.

mod aim;
mod change;
mod damage;
pub mod filesystem;
mod fingerprint;
mod image;
pub mod image_file;
pub mod nbd;
pub mod plan;
mod recorder;
mod recording;
mod sectors;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod timeline;

pub use image::Image;
pub use recorder::{Attempt, Counts, Recorder, Saboteur, Trigger};
pub use recording::{Recording, Track, Write};
pub use sectors::{SECTOR_BYTES, Sectors};
pub use state::{CrashState, Fate, Survivors};
pub use store::Store;
pub use timeline::{Entry, Event, FileTrace, Mark, Position};
