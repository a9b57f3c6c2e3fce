//! The posix crash model: what fsync(2) promises survives, anything else may be lost, and nothing
//! is invented.
//!
//! # Fault model
//!
//! 1. A sync of a file makes its bytes and its size durable, as they were when the call began, once
//!    it has returned. `O_DSYNC` and `msync` do so for their own sectors, and `sync` for everything.
//!    Only `fsync`, `O_SYNC` and `sync` save a mode, a time or an extended attribute, whose changes keep their
//!    order.
//! 2. A change of name is durable once its folder is synced. If a file is moved to another folder,
//!    a sync of the old one saves that, and one of the new one only the new name. With `fsync_saves_name`, a new file's sync also saves its name, but only `fsync`
//!    saves one that a link gave it.
//! 3. Otherwise a rename is whole or absent. Changes to one name keep their order.
//! 4. Each unsynced sector holds one of its versions since the last sync, or zeroes if it had none.
//!    Whatever they hold, the size is one that the file has had, or a block boundary on the way of a
//!    write. A truncation frees whole blocks only together with its size. If the file next grows by a
//!    hole, the rest of its last block is zeroed only as that is synced. Bytes outside a write never change.
//! 5. Killing a process makes nothing durable, and loses nothing that a call has handed over.
//! 6. After a failed sync or close, only what is written again can become durable.
//!
//! A state is a cut and a list of lost calls. [`CallRecording::check`] is this model as code, and
//! no state is built without passing it.

mod advice;
mod alike;
pub(crate) mod build;
pub(crate) mod cause;
mod change;
mod content;
mod durability;
mod explore;
pub(crate) mod failures;
pub(crate) mod forced;
pub(crate) mod gap;
pub(crate) mod groups;
mod kinds;
mod labels;
mod mistimed;
mod names;
mod outage;
mod plan;
mod planned;
mod ranges;
mod recording;
pub(crate) mod repair;
mod risk;
mod sequel;
pub(crate) mod shrink;
pub(crate) mod steps;
mod story;
mod syncs;
pub(crate) mod tears;
#[cfg(test)]
mod tests;
mod tree;
mod windows;
mod witness;

pub use alike::states_like;
pub(crate) use cause::Flaw;
pub use content::{BLOCK_BYTES, Content, blocks_of};
pub use durability::VolumeRules;
pub use explore::{Look, digest};
pub use forced::{ForcedSync, NameChange};
pub(crate) use labels::Step;
pub use outage::{FileLoss, Outage};
pub(crate) use plan::CallPlan;
pub use planned::{Lesson, PlannedState};
pub use ranges::RangeSet;
pub use recording::CallRecording;
pub(crate) use repair::{FixResult, MissingSync};
pub use sequel::joined;
pub use story::{Story, ToldCall};
pub use syncs::{SyncSite, sync_sites, without_syncs};
pub use tree::{Body, Extended, FOLDER_MODE, Node, NodeParts, PERMISSION_BITS, Tree};
pub use witness::{WantedBytes, find_state};
