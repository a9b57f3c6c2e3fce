//! A filesystem in memory that can lose power, fill up and fail.
//!
//! It promises only what `io` assumes. At a power cut each unsynced write is kept, dropped or torn
//! by sector, and each directory keeps some prefix of its unsynced changes. A failed sync forgets
//! the dirty sectors but leaves them readable, as Linux does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::io::{Flush, Fs, Handle, Open};

const SECTOR_BYTES: usize = 512;
const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Default)]
struct Inode {
    cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    /// Whole sectors, as each write left them.
    unsynced: Vec<(usize, Arc<[u8]>)>,
    allocated: BTreeSet<usize>,
}

/// Paths to inodes. Directories have inodes too, which stay empty.
type Names = BTreeMap<PathBuf, usize>;
/// Names that change together, in one directory.
type Renaming = Vec<(PathBuf, Option<usize>)>;

/// The page cache and the disk at one moment. Starting from it is like a restart after SIGKILL.
#[derive(Clone, Default)]
pub struct Machine {
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    unsynced_names: BTreeMap<PathBuf, Vec<Renaming>>,
}

impl Machine {
    pub fn after_power_cut(&self, rng: &mut ChaCha8Rng) -> Machine {
        let mut names = self.durable_names.clone();
        for changes in self.unsynced_names.values() {
            let kept = rng.random_range(0..=changes.len());
            changes[..kept].iter().for_each(|change| rename(&mut names, change));
        }
        let all = names.clone();
        names.retain(|path, _| {
            path.ancestors().all(|it| it.parent().is_none() || all.contains_key(it))
        });
        let inodes = self.inodes.iter().map(|inode| inode.after_power_cut(rng)).collect();
        Machine { inodes, durable_names: names.clone(), names, unsynced_names: BTreeMap::new() }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let files = self.names.iter().filter(|(_, inode)| !self.inodes[**inode].cached.is_empty());
        files.map(|(path, _)| path.clone()).collect()
    }

    pub fn bytes_mut(&mut self, path: &Path) -> &mut Vec<u8> {
        Arc::make_mut(&mut self.inodes[self.names[path]].cached)
    }

    fn find(&self, path: &Path) -> Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn create(&mut self, path: &Path) {
        if !self.names.contains_key(path) {
            self.inodes.push(Inode::default());
            self.change_names(vec![(path.to_owned(), Some(self.inodes.len() - 1))]);
        }
    }

    fn change_names(&mut self, change: Renaming) {
        rename(&mut self.names, &change);
        let dir = change[0].0.parent().unwrap().to_owned();
        self.unsynced_names.entry(dir).or_default().push(change);
    }
}

fn rename(names: &mut Names, change: &Renaming) {
    for (path, inode) in change {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

fn overwrite(file: &mut Arc<Vec<u8>>, offset: usize, bytes: &[u8]) {
    let file = Arc::make_mut(file);
    let missing = (offset + bytes.len()).saturating_sub(file.len());
    file.extend_from_slice(&vec![0; missing]);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl Inode {
    fn after_power_cut(&self, rng: &mut ChaCha8Rng) -> Inode {
        let mut durable = self.durable.clone();
        for (offset, bytes) in &self.unsynced {
            let chance = [0.0, 0.0, 0.5, 0.9, 1.0, 1.0][rng.random_range(0..6)];
            for (n, sector) in bytes.chunks(SECTOR_BYTES).enumerate() {
                if rng.random_bool(chance) {
                    overwrite(&mut durable, offset + n * SECTOR_BYTES, sector);
                }
            }
        }
        if durable.len() < self.cached.len() && rng.random() {
            overwrite(&mut durable, self.cached.len(), &[]);
        }
        Inode {
            cached: durable.clone(),
            durable,
            unsynced: Vec::new(),
            allocated: self.allocated.clone(),
        }
    }

    fn sync(&mut self) {
        for (offset, bytes) in self.unsynced.drain(..) {
            overwrite(&mut self.durable, offset, &bytes);
        }
        overwrite(&mut self.durable, self.cached.len(), &[]);
    }
}

/// The chance of each event, for each call that it applies to.
#[derive(Clone, Copy, Default)]
pub struct Chances {
    pub snapshot: f64,
    pub failed_read: f64,
    pub failed_write: f64,
    pub failed_sync: f64,
}

pub struct World {
    pub machine: Machine,
    pub chances: Chances,
    /// A volume that is filling up, and the blocks that it has left.
    pub free_blocks: Option<(&'static str, usize)>,
    pub snapshots: Vec<Machine>,
    rng: ChaCha8Rng,
}

impl World {
    fn maybe_fail(&mut self, chance: f64) -> Result<()> {
        if self.rng.random_bool(chance) { Err(Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }

    /// Returns how much of the range has blocks: at least some, or else it is an error.
    fn allocate(&mut self, file: &MemoryFile, offset: usize, length: usize) -> Result<usize> {
        let allocated = &mut self.machine.inodes[file.inode].allocated;
        for block in offset / BLOCK_BYTES..(offset + length).div_ceil(BLOCK_BYTES) {
            match &mut self.free_blocks {
                Some((volume, free))
                    if file.path.starts_with(*volume) && !allocated.contains(&block) =>
                {
                    if *free == 0 {
                        let some =
                            (block * BLOCK_BYTES).checked_sub(offset).filter(|count| *count > 0);
                        return some.ok_or(Error::from_raw_os_error(libc::ENOSPC));
                    }
                    *free -= 1;
                }
                _ => {}
            }
            allocated.insert(block);
        }
        Ok(length)
    }
}

#[derive(Clone)]
pub struct MemoryFs(Arc<Mutex<World>>);

impl MemoryFs {
    pub fn new(machine: Machine, chances: Chances, seed: u64) -> MemoryFs {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        MemoryFs(Arc::new(Mutex::new(World {
            machine,
            chances,
            free_blocks: None,
            snapshots: Vec::new(),
            rng,
        })))
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// Begins a call that changes something: a moment at which the machine might have crashed.
    fn step(&self) -> MutexGuard<'_, World> {
        let mut world = self.world();
        let chance = world.chances.snapshot;
        if world.rng.random_bool(chance) {
            let snapshot = world.machine.clone();
            world.snapshots.push(snapshot);
        }
        world
    }
}

impl Fs for MemoryFs {
    fn open(&self, path: &Path, how: Open) -> Result<Box<dyn Handle>> {
        let machine = &mut self.world().machine;
        if how == Open::Create {
            machine.find(path.parent().unwrap())?;
            machine.create(path);
        }
        Ok(Box::new(MemoryFile {
            fs: self.clone(),
            path: path.to_owned(),
            inode: machine.find(path)?,
            how,
        }))
    }

    fn create_dir_all(&self, path: &Path) -> Result<()> {
        let machine = &mut self.step().machine;
        path.ancestors().filter(|dir| dir.parent().is_some()).for_each(|dir| machine.create(dir));
        Ok(())
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let machine = &self.world().machine;
        let inside = machine.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.map(|path| path.file_name().unwrap().display().to_string()).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let machine = &mut self.step().machine;
        let inode = machine.find(from)?;
        machine.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let machine = &mut self.step().machine;
        machine.find(path)?;
        machine.change_names(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        let machine = &mut self.step().machine;
        for change in machine.unsynced_names.remove(dir).unwrap_or_default() {
            rename(&mut machine.durable_names, &change);
        }
        Ok(())
    }

    fn sync_filesystem(&self, _dir: &Path) -> Result<()> {
        let machine = &mut self.step().machine;
        machine.inodes.iter_mut().for_each(Inode::sync);
        machine.durable_names = machine.names.clone();
        machine.unsynced_names.clear();
        Ok(())
    }
}

struct MemoryFile {
    fs: MemoryFs,
    path: PathBuf,
    inode: usize,
    how: Open,
}

impl Handle for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let world = &mut *self.fs.world();
        world.maybe_fail(world.chances.failed_read)?;
        let mut rest =
            world.machine.inodes[self.inode].cached.get(offset as usize..).unwrap_or_default();
        std::io::Read::read(&mut rest, buffer)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize> {
        let (mut world, offset) = (self.fs.step(), offset as usize);
        let chance = world.chances.failed_write;
        world.maybe_fail(chance)?;
        let count = world.allocate(self, offset, bytes.len())?;
        let inode = &mut world.machine.inodes[self.inode];
        overwrite(&mut inode.cached, offset, &bytes[..count]);
        let start = offset - offset % SECTOR_BYTES;
        let end = (offset + count).next_multiple_of(SECTOR_BYTES).min(inode.cached.len());
        inode.unsynced.push((start, inode.cached[start..end].into()));
        drop(world);
        if matches!(self.how, Open::DataSync | Open::FullSync) {
            self.flush(Flush::Fsync)?;
        }
        Ok(count)
    }

    fn size(&self) -> Result<u64> {
        Ok(self.fs.world().machine.inodes[self.inode].cached.len() as u64)
    }

    fn set_size(&self, size: u64) -> Result<()> {
        overwrite(&mut self.fs.step().machine.inodes[self.inode].cached, size as usize, &[]);
        Ok(())
    }

    fn allocate(&self, offset: u64, length: u64) -> Result<()> {
        if self.fs.step().allocate(self, offset as usize, length as usize)? < length as usize {
            return Err(Error::from_raw_os_error(libc::ENOSPC));
        }
        self.set_size(offset + length)
    }

    fn flush(&self, how: Flush) -> Result<()> {
        if matches!(how, Flush::StartWriteback | Flush::AwaitWriteback) {
            return Ok(());
        }
        let world = &mut *self.fs.step();
        let result = world.maybe_fail(world.chances.failed_sync);
        let inode = &mut world.machine.inodes[self.inode];
        match result {
            Ok(()) => inode.sync(),
            Err(_) => inode.unsynced.clear(),
        }
        result
    }
}
