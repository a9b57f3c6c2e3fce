//! The cache of built folders, shared by threads and processes.
//!
//! - `KIND/KEY` appears whole: it is synced under another name, then renamed.
//! - It is used only while it matches its record, `KIND/KEY.files`. Otherwise it is built again.
//!   The entry and its record change only under the lock that its build holds.
//! - `KIND/KEY.staging-*` belongs to whoever holds `KIND/KEY.lock`; with no holder it is litter.
//! - Each `KIND` is for its owner alone, since it may hold copies of private files.
//! - Every open cache holds a shared lock on one file, which `clean` needs for itself.

mod record;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use record::is_whole;
use tempfile::TempDir;

use crate::host::children;
use crate::key::{Inputs, Key};

const IN_USE: &str = ".crashfarm-in-use";
/// Marks a kind's folder as ours, since the cache may be pointed at a folder with other contents.
const MARKER: &str = ".crashfarm-kind";
const STAGING: &str = ".staging-";
const KEY_CHARS: usize = 64;
const OWNER_ONLY: u32 = 0o700;

#[derive(Clone, Debug)]
pub struct Cache {
    dir: PathBuf,
    in_use: Arc<File>,
    /// Read-locked by each build of this cache and its clones, which share `in_use`.
    building: Arc<RwLock<()>>,
}

impl Cache {
    /// Opens `$CRASHFARM_CACHE`, else `$XDG_CACHE_HOME/crashfarm`, else `~/.cache/crashfarm`.
    pub fn open() -> Result<Cache> {
        let var = |name| env::var_os(name).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let xdg = var("XDG_CACHE_HOME").filter(|dir| dir.is_absolute());
        let dir = var("CRASHFARM_CACHE")
            .or_else(|| Some(xdg?.join("crashfarm")))
            .or_else(|| Some(env::home_dir()?.join(".cache/crashfarm")))
            .context("there is no home folder for the cache; set CRASHFARM_CACHE")?;
        Cache::at(&dir)
    }

    pub fn at(dir: &Path) -> Result<Cache> {
        let open = || -> io::Result<Cache> {
            DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(dir)?;
            let in_use = lock_file(&dir.join(IN_USE))?;
            in_use.lock_shared()?;
            Ok(Cache {
                dir: dir.canonicalize()?,
                in_use: Arc::new(in_use),
                building: Arc::default(),
            })
        };
        open().with_context(|| {
            format!(
                "cannot use {} as the cache; set CRASHFARM_CACHE to a writable folder",
                dir.display()
            )
        })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A folder of the cache for things that are no entries. `clean` leaves those to the caller.
    pub fn folder(&self, kind: &str) -> Result<PathBuf> {
        let path = self.dir.join(kind);
        make_kind(&path).with_context(|| cannot_write(&path)).map(|()| path)
    }

    /// The folder `KIND/KEY`. If it is missing, or a file in it is missing or has changed size, one
    /// caller fills a staging folder with `build` while the others wait. `build` may ask for other
    /// entries.
    pub fn entry(
        &self,
        kind: &str,
        key: &Key,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let entry = self.path(kind, key)?;
        if is_whole(&entry) {
            return Ok(entry);
        }
        let _building = self.building.read();
        let _lock = lock(&entry)?;
        if !is_whole(&entry) {
            let staging = stage(&entry)?;
            build(staging.path())?;
            publish(staging, &entry)?;
        }
        Ok(entry)
    }

    /// Like `entry`, for builds that learn their inputs as they go. The list of inputs is kept
    /// under `request`, so that the next call needs only a `stat` of each to find the entry.
    pub(crate) fn tracked(
        &self,
        kind: &str,
        request: Key,
        build: impl FnOnce(&Path, &mut Inputs) -> Result<()>,
    ) -> Result<PathBuf> {
        let slot = self.path(kind, &request)?;
        let list = slot.with_extension("inputs");
        let current = || {
            let key = Inputs::revisit(&fs::read(&list).ok()?).key(&request);
            Some(slot.with_file_name(key.hex())).filter(|entry| is_whole(entry))
        };
        if let Some(entry) = current() {
            return Ok(entry);
        }
        let _building = self.building.read();
        let _lock = lock(&slot)?;
        if let Some(entry) = current() {
            return Ok(entry);
        }
        let staging = stage(&slot)?;
        let mut inputs = Inputs::default();
        build(staging.path(), &mut inputs)?;
        // What a build unpacked for itself is gone by the next call.
        inputs.forget_below(staging.path());
        let entry = slot.with_file_name(inputs.key(&request).hex());
        if !is_whole(&entry) {
            publish(staging, &entry)?;
        }
        // A torn list is harmless: it is part of the key, so it names no entry.
        fs::write(&list, inputs.list()).with_context(|| cannot_write(&list))?;
        Ok(entry)
    }

    /// Removes every entry and returns the bytes freed. Refuses while the cache is open elsewhere.
    pub fn clean(&self) -> Result<u64> {
        let Ok(_idle) = self.building.try_write() else {
            bail!("the cache {} is being written; try again later", self.dir.display());
        };
        let freed = self.lock_out_others().and_then(|()| self.remove_entries());
        // Even a failed upgrade gives up the shared lock.
        self.in_use.lock_shared()?;
        freed
    }

    fn lock_out_others(&self) -> Result<()> {
        // A child that has forked but not yet run its program holds its parent's locks briefly.
        for _ in 0..20 {
            match self.in_use.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        bail!(
            "another crashfarm is using the cache {}; try again when it has ended",
            self.dir.display()
        )
    }

    fn remove_entries(&self) -> Result<u64> {
        let mut bytes = 0;
        for kind in children(&self.dir)? {
            if !kind.join(MARKER).is_file() {
                continue;
            }
            for path in children(&kind)?.iter().filter(|path| named_by_key(path)) {
                bytes +=
                    remove(path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
            fs::remove_file(kind.join(MARKER))?;
            // It stays if somebody else's files are in it.
            let _ = fs::remove_dir(&kind);
        }
        Ok(bytes)
    }

    fn path(&self, kind: &str, key: &Key) -> Result<PathBuf> {
        ensure!(
            Path::new(kind).file_name() == Some(kind.as_ref()),
            "{kind:?} is not a name for a cache folder"
        );
        Ok(self.dir.join(kind).join(key.hex()))
    }
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {}; free some space, or set CRASHFARM_CACHE to another folder",
        path.display()
    )
}

fn named_by_key(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    stem.len() == KEY_CHARS && stem.iter().all(u8::is_ascii_hexdigit)
}

fn lock_file(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

fn kind_of(entry: &Path) -> &Path {
    entry.parent().expect("an entry is inside its kind's folder")
}

fn make_kind(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))
}

fn lock(entry: &Path) -> Result<File> {
    let take = || -> io::Result<File> {
        make_kind(kind_of(entry))?;
        lock_file(&entry.with_file_name(MARKER))?;
        let file = lock_file(&entry.with_extension("lock"))?;
        file.lock()?;
        Ok(file)
    };
    take().with_context(|| cannot_write(entry))
}

/// Makes a staging folder for `entry`, whose lock the caller holds, and sweeps up after the dead.
fn stage(entry: &Path) -> Result<TempDir> {
    for path in children(kind_of(entry))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !named_by_key(&path) || !name.contains(STAGING) {
            continue;
        }
        let owner = lock_file(&path.with_extension("lock"));
        if path.with_extension("") == entry
            || owner.as_ref().is_ok_and(|lock| lock.try_lock().is_ok())
        {
            // Litter that will not go is no reason to fail this build.
            let _ = remove(&path);
        }
    }
    let mut prefix = entry.file_name().unwrap_or_default().to_owned();
    prefix.push(STAGING);
    TempDir::with_prefix_in(prefix, kind_of(entry)).with_context(|| cannot_write(entry))
}

/// Renames `staging` to `entry`, in place of any damaged entry.
fn publish(mut staging: TempDir, entry: &Path) -> Result<()> {
    // With a staging name, it is swept up if this process dies before it is removed.
    let mut damaged = staging.path().as_os_str().to_owned();
    damaged.push("-damaged");
    let replace = || -> io::Result<()> {
        sync(staging.path())?;
        if entry.symlink_metadata().is_ok() {
            fs::rename(entry, &damaged)?;
        }
        record::write(staging.path(), entry)?;
        fs::rename(staging.path(), entry)?;
        File::open(kind_of(entry))?.sync_all()
    };
    replace().with_context(|| cannot_write(entry))?;
    staging.disable_cleanup(true);
    // Usually there is none, and litter that will not go is no reason to fail this build.
    let _ = remove(damaged.as_ref());
    Ok(())
}

fn sync(path: &Path) -> io::Result<()> {
    let meta = fs::symlink_metadata(path)?;
    if meta.is_dir() {
        for child in fs::read_dir(path)? {
            sync(&child?.path())?;
        }
    } else if !meta.is_file() {
        return Ok(());
    }
    File::open(path)?.sync_all()
}

/// Removes a file or a tree, read-only folders included, and returns the bytes it took on disk.
fn remove(path: &Path) -> io::Result<u64> {
    let meta = fs::symlink_metadata(path)?;
    let mut bytes = meta.blocks() * 512;
    if meta.is_dir() {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
        for child in fs::read_dir(path)? {
            bytes += remove(&child?.path())?;
        }
        fs::remove_dir(path)?;
    } else {
        fs::remove_file(path)?;
    }
    Ok(bytes)
}
