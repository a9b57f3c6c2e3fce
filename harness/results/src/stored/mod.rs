//! Findings on disk: their format, and storing and opening them.
//!
//! ```text
//! RESULTS/findings/NAME/finding.json      the manifest; it names every part by its content
//! RESULTS/findings/NAME/NOTE              text for people and reports, which no checksum covers
//! RESULTS/findings/shared/HASH.zst        the parts of all findings, each stored once
//! ```
//!
//! The manifest is `{"format": 1, "checksum": ..., "finding": {...}}`. The checksum is the BLAKE3 of
//! `finding` as compact JSON, with its keys in the file's order. [`Manifest`] has its fields, and an
//! unknown one directly in it is ignored. A part is named by the BLAKE3 of its bytes before zstd.
//!
//! | part | content |
//! |---|---|
//! | `history`, `timeline` | JSON, as in `format.rs`; an event's time is the host's, since the recording began |
//! | `payloads` | the bytes of all writes, into which the timeline holds offsets; a null offset means zeroes |
//! | `bases` | each volume before the recording: a disk as in `sparse.rs`; a posix volume as the length of a header in 8 little-endian bytes, that header (JSON, the nodes by inode), and the files' data |
//! | `kernel`, `root`, `root_tars` | the kernel's files; the root's layers as ext4 images, and as tars |
//!
//! An old finding opens whatever today's validation thinks of its scenario, since the rules may have
//! become stricter. Only its volumes and timeouts must still be valid.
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
