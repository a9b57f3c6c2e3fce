//! Writing a file so that a crash, or a full disk, leaves either the old one or the new one.

use std::fs::{DirBuilder, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};

/// What the name of a half-written file starts with.
pub const STAGED_PREFIX: &str = ".tmp-crashfarm-";

/// Makes a folder for its owner alone, with those above it that are missing.
pub fn make_private_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("making {}", path.display()))
}

/// Replaces a file by these bytes, as [`write_atomically`] does.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, |out| Ok(out.write_all(bytes)?))
}

/// Replaces a file by what `fill` writes, for its owner alone. It never writes through a link.
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let write = || -> Result<()> {
        let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let staged = tempfile::Builder::new().prefix(STAGED_PREFIX).tempfile_in(dir)?;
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
