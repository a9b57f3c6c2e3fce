//! The files that crashfarm serves to a machine, and the record of which it has used.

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
use super::folder::Ownership;
use super::given::GivenFiles;
use crate::host::{cannot_read, is_private};

/// These belong to the host's kernel and services. A machine has its own.
const SHOWN_EMPTY: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

/// How much a machine has learnt of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// That it exists, its size and the like.
    Seen,
    Read,
}

/// The two sets of files that can be served. The second lies on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layer {
    /// All that the host has.
    Host,
    /// Copies of those that the scenario names.
    Given,
}

/// A file that was read, and that other users may not read.
pub struct PrivateFile {
    /// Its path in the machine.
    pub path: PathBuf,
    /// Where the user keeps it, and where the bytes are that the machine saw.
    pub host_path: PathBuf,
    pub source: PathBuf,
    pub ownership: Ownership,
}

/// The served files, as the machines of one scenario see them. It is equal only to itself, since a
/// machine that has cached a file does not tell another view that it uses it.
#[derive(Debug)]
pub struct HostView {
    /// The user and the group who run crashfarm.
    ours: (u32, u32),
    /// Those who take their place in a guest.
    owner: (u32, u32),
    has_host: bool,
    given: Option<GivenFiles>,
    used: Mutex<BTreeMap<(Layer, PathBuf), Use>>,
}

impl PartialEq for HostView {
    fn eq(&self, other: &HostView) -> bool {
        std::ptr::eq(self, other)
    }
}

impl HostView {
    /// It shows the host's own files if there is an `owner`: the user and the group who own ours in a
    /// guest.
    pub(super) fn new(owner: Option<(u32, u32)>, given: Option<GivenFiles>) -> HostView {
        let (ours, used) = ((geteuid().as_raw(), getegid().as_raw()), Mutex::default());
        HostView { ours, owner: owner.unwrap_or_default(), has_host: owner.is_some(), given, used }
    }

    /// A view of the host's files alone, in which ours belong to `owner`.
    pub fn of_host(owner: (u32, u32)) -> HostView {
        HostView::new(Some(owner), None)
    }

    pub fn has(&self, layer: Layer) -> bool {
        if layer == Layer::Host { self.has_host } else { self.given.is_some() }
    }

    /// Where the host keeps what a machine has at this path.
    pub fn source(&self, layer: Layer, path: &Path) -> PathBuf {
        match self.given.as_ref().filter(|_| layer == Layer::Given) {
            Some(given) => given.folder.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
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

    /// Who owns a file in a guest. One of the host's keeps no set-id bit, since its owner may have
    /// changed.
    pub fn ownership(&self, layer: Layer, path: &Path, meta: &Metadata) -> Ownership {
        let given = self.given.as_ref().filter(|_| layer == Layer::Given);
        given.and_then(|it| it.owners.get(path).copied()).unwrap_or_else(|| {
            let swap = |id, ours, theirs| if id == ours { theirs } else { id };
            let owner = (
                swap(meta.uid(), self.ours.0, self.owner.0),
                swap(meta.gid(), self.ours.1, self.owner.1),
            );
            Ownership { owner, mode: meta.mode() & 0o1777 }
        })
    }

    pub fn note(&self, layer: Layer, path: &Path, how: Use) {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let known = used.entry((layer, path.to_owned())).or_insert(how);
        *known = how.max(*known);
    }

    /// Writes what has been used so far as a tar, as it is now. A file that was only seen has its
    /// length but none of its bytes. The private ones that were read are left out, and returned.
    pub fn write_tar(&self, out: impl Write) -> Result<Vec<PrivateFile>> {
        let used = self.used.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (mut archive, mut private) = (Archive::new(out), Vec::new());
        for ((layer, path), how) in used {
            let source = self.source(layer, &path);
            let meta = fs::symlink_metadata(&source).ok().filter(|it| Self::shows(it.file_type()));
            // The root's own layer has the folders of the given files.
            let Some(meta) = &meta.filter(|it| layer == Layer::Host || it.is_file()) else {
                continue;
            };
            let ownership @ Ownership { owner, mode } = self.ownership(layer, &path, meta);
            if let Some(host_path) = self.if_private(layer, &path).filter(|_| how == Use::Read) {
                private.push(PrivateFile { path, host_path, source, ownership });
                continue;
            }
            let content = (how == Use::Read).then(|| Self::open(&source).ok()).flatten();
            let member = Member { path: &path, source: &source, meta, owner, mode };
            archive.add(&member, content).with_context(|| cannot_read(&source))?;
        }
        archive.finish()?;
        Ok(private)
    }

    /// Where the user keeps a file, if it is private.
    fn if_private(&self, layer: Layer, path: &Path) -> Option<PathBuf> {
        match layer {
            Layer::Host => is_private(path).then(|| path.to_owned()),
            Layer::Given => self.given.as_ref()?.private.get(path).cloned(),
        }
    }
}
