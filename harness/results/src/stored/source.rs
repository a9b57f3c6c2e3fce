//! Where the files of a finding are read from: a folder, or an export, in place.
//!
//! Every name comes from this program. No link inside a finding is followed.

use std::fs::{self, File};
use std::io::{Read, Take};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::SHARED;
use super::archive::Archive;

pub enum FindingSource {
    Folder { dir: PathBuf, shared: PathBuf },
    Archive(Archive),
}

impl FindingSource {
    pub fn open(path: &Path) -> Result<FindingSource> {
        let path = path.canonicalize()?;
        if path.is_file() {
            return Archive::open(&path).map(FindingSource::Archive);
        }
        ensure!(path.is_dir(), "it is neither a file nor a folder");
        let own = path.join(SHARED);
        let shared =
            if fs::symlink_metadata(&own).is_ok() { own } else { path.with_file_name(SHARED) };
        ensure!(!shared.is_symlink(), "{} is a link", shared.display());
        Ok(FindingSource::Folder { dir: path, shared })
    }

    /// Returns the finding's folder, or `None` for an export.
    pub fn dir(&self) -> Option<&Path> {
        match self {
            FindingSource::Folder { dir, .. } => Some(dir),
            FindingSource::Archive(_) => None,
        }
    }

    /// Opens a file of the finding, if it exists. The reader's limit is the file's length.
    pub fn file(&self, name: &str) -> Result<Option<Take<File>>> {
        match self {
            FindingSource::Folder { dir, .. } => plain_file(&dir.join(name)),
            FindingSource::Archive(archive) => archive.member(name),
        }
    }

    /// Opens a part, still compressed.
    pub fn part(&self, file_name: &str) -> Result<Option<Take<File>>> {
        match self {
            FindingSource::Folder { shared, .. } => plain_file(&shared.join(file_name)),
            FindingSource::Archive(archive) => archive.member(&format!("{SHARED}/{file_name}")),
        }
    }
}

fn plain_file(path: &Path) -> Result<Option<Take<File>>> {
    // Without NONBLOCK, opening a FIFO would wait for ever.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        Err(Errno::LOOP) => bail!("{} is a link", path.display()),
        opened => File::from(opened.with_context(|| format!("reading {}", path.display()))?),
    };
    let meta = file.metadata()?;
    ensure!(meta.is_file(), "{} is not a plain file", path.display());
    Ok(Some(file.take(meta.len())))
}
