//! Findings on disk: storing them, opening them again, and making them smaller.
//!
//! ```text
//! RESULTS/findings/NAME/finding.json      the manifest; it names every part by its content
//! RESULTS/findings/NAME/NOTE              text for people, which no command reads
//! RESULTS/findings/shared/HASH.zst        the parts of all findings, each stored once
//! ```
//!
//! A finding is someone else's file. Nothing in it is used as a host path or run on the host, and
//! every byte is checked against the manifest before it is believed.

mod archive;
mod check;
mod describe;
mod fix;
mod guest;
mod locate;
mod manifest;
mod notes;
mod part;
mod shell;
mod shrink;
mod source;
mod sparse;
mod store;
mod stored;

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

pub use fix::Fix;
pub use locate::locate;
pub use manifest::{Manifest, Witness};
pub use shell::shell;
pub use shrink::{Shrinking, shrink_budget};
pub use store::{copy, is_complete, remove_unused_shared, store};
pub use stored::Stored;

/// The folder of parts, beside the findings that use them or inside the only one that does.
const SHARED: &str = "shared";

/// Leaves the whole file or none of it, and never writes through a link.
fn write_atomically(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = || -> Result<()> {
        let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let staged =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(dir)?;
        let mut out = BufWriter::with_capacity(1 << 18, staged.as_file());
        fill(&mut out)?;
        out.flush()?;
        drop(out);
        staged.as_file().sync_all()?;
        staged.persist(path).map_err(|refused| refused.error)?;
        Ok(File::open(dir)?.sync_all()?)
    };
    write().with_context(|| format!("writing {}", path.display()))
}
