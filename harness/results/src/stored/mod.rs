//! Findings on disk: their format, and storing and opening them.
//!
//! ```text
//! RESULTS/findings/NAME/finding.json      the manifest; it names every part by its content
//! RESULTS/findings/NAME/NOTE              text for people, which no command reads
//! RESULTS/findings/shared/HASH.zst        the parts of all findings, each stored once
//! ```
//!
//! A finding is someone else's file. Nothing in it is run on the host, and every byte is checked against
//! the manifest before it is believed. Its only host paths are those of private files, which are used
//! only if they have the hash that it names.

mod archive;
mod before_cut;
mod check;
mod folder;
mod format;
mod guest;
mod hashed;
mod manifest;
pub mod notes;
mod open;
mod origin;
mod part;
mod private;
mod recording;
mod source;
mod sparse;
mod tree_tar;

pub use archive::TOP;
pub use before_cut::{EventsBeforeCut, Moment};
pub use folder::{FINDINGS, copy, create, is_complete, remove_unused_shared};
pub use format::{MarkV1, MemberChangeV1, PhaseV1, Stored};
pub use guest::Unpacked;
pub use manifest::{FailingState, MANIFEST, Manifest};
pub use open::StoredFinding;
pub use origin::Origin;
pub use recording::Contents;

/// The folder of parts, beside the findings that use them or inside the only one that does.
const SHARED: &str = "shared";
