//! The host's files as a machine sees them, and the record of which it has used.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use rustix::process::{getegid, geteuid};

use super::archive::{Archive, Member};
use crate::host::cannot_read;

/// These belong to the host's kernel and services. A machine has its own.
const SHOWN_EMPTY: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

/// How much a machine has learnt of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// That it exists, its size and the like.
    Seen,
    Read,
}

/// The host's files, as the machines of one scenario see them. It is equal only to itself, since a
/// machine that has cached a file does not tell another view that it uses it.
#[derive(Debug)]
pub struct HostView {
    /// The user and the group who run crashfarm.
    ours: (u32, u32),
    /// Those who take their place in a guest.
    owner: (u32, u32),
    used: Mutex<BTreeMap<PathBuf, Use>>,
}

impl PartialEq for HostView {
    fn eq(&self, other: &HostView) -> bool {
        std::ptr::eq(self, other)
    }
}

impl HostView {
    /// `owner` is the user and the group who own our files in a guest.
    pub fn new(owner: (u32, u32)) -> HostView {
        HostView { ours: (geteuid().as_raw(), getegid().as_raw()), owner, used: Mutex::default() }
    }

    /// Whether a machine sees nothing of what this folder holds.
    pub fn is_shown_empty(folder: &Path) -> bool {
        SHOWN_EMPTY.iter().any(|hidden| folder.starts_with(hidden))
    }

    /// Whether a machine sees such a thing. Sockets, FIFOs and devices are left out.
    pub fn shows(kind: fs::FileType) -> bool {
        kind.is_file() || kind.is_dir() || kind.is_symlink()
    }

    /// Opens a file for reading, unless something else has taken its place.
    pub fn open(path: &Path) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// The user and the group that own a file in a guest.
    pub fn owner_of(&self, meta: &Metadata) -> (u32, u32) {
        let swap = |id, ours, theirs| if id == ours { theirs } else { id };
        (swap(meta.uid(), self.ours.0, self.owner.0), swap(meta.gid(), self.ours.1, self.owner.1))
    }

    /// A file's permissions in a guest. No set-id bit is kept, since its owner may have changed.
    pub fn mode_of(meta: &Metadata) -> u32 {
        meta.mode() & 0o1777
    }

    pub fn note(&self, path: &Path, how: Use) {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let known = used.entry(path.to_owned()).or_insert(how);
        *known = how.max(*known);
    }

    /// Writes what has been used so far as a tar, as it is now. A file that was only seen has its
    /// length but none of its bytes, which may be private.
    pub fn write_tar(&self, out: impl Write) -> Result<()> {
        let used = self.used.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut archive = Archive::new(out);
        for (path, how) in &used {
            let meta = fs::symlink_metadata(path).ok().filter(|it| Self::shows(it.file_type()));
            let Some(meta) = &meta else { continue };
            let content = (*how == Use::Read).then(|| Self::open(path).ok()).flatten();
            let (owner, mode) = (self.owner_of(meta), Self::mode_of(meta));
            let member = Member { path, source: path, meta, owner, mode };
            archive.add(&member, content).with_context(|| cannot_read(path))?;
        }
        Ok(archive.finish()?)
    }
}
