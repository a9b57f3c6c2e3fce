//! Names for cache entries, and the record of which host files an entry was made from.
//!
//! Every part of a key carries its length, so two different lists of parts never hash alike.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A hash of everything that decides the contents of a cache entry.
#[derive(Clone, Debug, Default)]
pub struct Key(blake3::Hasher);

impl Key {
    pub fn new() -> Key {
        Key::default()
    }

    #[must_use]
    pub fn with(mut self, part: impl AsRef<[u8]>) -> Key {
        let part = part.as_ref();
        self.0.update(&(part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    /// Adds the contents of a file, but not its name.
    pub fn with_file(self, path: &Path) -> Result<Key> {
        let mut contents = blake3::Hasher::new();
        File::open(path)
            .and_then(|file| contents.update_reader(file).map(drop))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(self.with(contents.finalize().as_bytes()))
    }

    pub fn hex(&self) -> String {
        self.0.finalize().to_hex().to_string()
    }

    pub(crate) fn with_os(self, part: impl AsRef<OsStr>) -> Key {
        self.with(part.as_ref().as_bytes())
    }
}

/// The host paths that a build looked at, each as it was when first seen.
///
/// Watch a path before reading it: a change in between then costs a rebuild, and never leaves a
/// stale entry in use. A path that does not exist may be watched too.
#[derive(Default)]
pub(crate) struct Inputs(BTreeMap<PathBuf, Option<[i64; 6]>>);

impl Inputs {
    pub fn watch(&mut self, path: &Path) {
        self.0.entry(path.to_owned()).or_insert_with(|| {
            let meta = fs::metadata(path).ok()?;
            Some([
                meta.ino() as i64,
                meta.size() as i64,
                meta.mtime(),
                meta.mtime_nsec(),
                meta.ctime(),
                meta.ctime_nsec(),
            ])
        });
    }

    pub fn forget_below(&mut self, dir: &Path) {
        self.0.retain(|path, _| !path.starts_with(dir));
    }

    /// Looks afresh at the paths of a [`list`](Inputs::list).
    pub fn revisit(list: &[u8]) -> Inputs {
        let mut inputs = Inputs::default();
        for path in list.split(|&byte| byte == 0).filter(|path| !path.is_empty()) {
            inputs.watch(Path::new(OsStr::from_bytes(path)));
        }
        inputs
    }

    pub fn list(&self) -> Vec<u8> {
        let paths: Vec<_> = self.0.keys().map(|path| path.as_os_str().as_bytes()).collect();
        paths.join(&0)
    }

    pub fn key(&self, request: &Key) -> Key {
        let stamps = self.0.values().flat_map(|stamp| stamp.unwrap_or([-1; 6]));
        let stamps: Vec<u8> = stamps.flat_map(i64::to_le_bytes).collect();
        request.clone().with(self.list()).with(stamps)
    }
}
