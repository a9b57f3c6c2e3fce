//! What recoveries have shown, so that a state with the same files need not be recovered again.
//!
//! Two states look alike to a recovery if they have the same names, modes, times, sizes and links,
//! and the same bytes in each file that it opened. Only what was seen is reused: each
//! state is judged at its own cut.

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anyhow::Result;
use crashfarm_core::posix::{Body, Tree};
use crashfarm_core::{Checks, CrashCase, Dump, Inode, Observation, Payloads, Phase};
use crashfarm_machine::Shortcuts;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3Default;

use super::interface::{Recoverer, Recovery, Task};
use crate::observe::{Started, timed};
use crate::prepared::PreparedScenario;

/// The oldest recoveries are forgotten beyond either limit. Each is compared with every new state.
const RECOVERIES_MAX: usize = 256;
const BYTES_MAX: usize = 16 << 20;
/// What a row of a dump takes in memory, besides its text.
const ROW_BYTES: usize = 96;

pub struct Reuse<R> {
    inner: R,
    known: Mutex<VecDeque<Known>>,
}

/// A recovery in which the target did not fail.
struct Known {
    shape: u128,
    /// Each file that it opened, by its place in [`FilesKey::files`], with a hash of its sources.
    opened: Vec<(usize, u128)>,
    dump: Option<Dump>,
    is_sound: Arc<AtomicBool>,
    bytes: usize,
    /// The hashes hold these stores' addresses, which must not be given to others.
    _stores: Vec<Weak<dyn Payloads>>,
}

/// The files of a state, in a form that can be compared with those of another.
struct FilesKey<'a> {
    trees: &'a [Tree],
    /// A hash of all but the files' bytes, and of what is to be done with them.
    shape: u128,
    /// Each file with its volume, in an order that follows from the shape.
    files: Vec<(usize, Inode)>,
}

impl<'a> FilesKey<'a> {
    fn of(trees: &'a [Tree], case: &CrashCase, shortcuts: Shortcuts) -> FilesKey<'a> {
        let (mut hasher, mut files, mut linked) = (Xxh3Default::new(), Vec::new(), HashMap::new());
        let Checks {
            server_stays_up,
            dump_pipes,
            write_after: _,
            checkpoint_after: _,
            keeps_driver: _,
        } = case.checks;
        (case.phase == Phase::Setup, server_stays_up, dump_pipes, shortcuts).hash(&mut hasher);
        (case.printed(), case.has_command_succeeded()).hash(&mut hasher);
        for (volume, tree) in trees.iter().enumerate() {
            let mut pending = vec![Inode::ROOT];
            while let Some(inode) = pending.pop() {
                let node = tree.node(inode);
                (node.mode, node.modified_nanos, &node.extended, node.size()).hash(&mut hasher);
                match &node.body {
                    Body::Folder(entries) => {
                        hasher.write_usize(entries.len());
                        entries.keys().for_each(|name| name.hash(&mut hasher));
                        pending.extend(entries.values());
                    }
                    Body::File(_) if node.names().len() > 1 => {
                        linked.entry((volume, inode)).or_insert(files.len()).hash(&mut hasher);
                        files.push((volume, inode));
                    }
                    Body::File(_) => files.push((volume, inode)),
                    Body::Link(target) => target.hash(&mut hasher),
                    Body::Special => {}
                }
            }
        }
        FilesKey { trees, shape: hasher.digest128(), files }
    }

    fn hash_of(&self, file: usize) -> u128 {
        let ((volume, inode), mut hasher) = (self.files[file], Xxh3Default::new());
        self.trees[volume].sources(inode).for_each(|it| (it.origin(), it.bytes).hash(&mut hasher));
        hasher.digest128()
    }
}

impl<R: Recoverer> Recoverer for Reuse<R> {
    fn stage(&self, prepared: &PreparedScenario<'_>, task: &mut Task) -> Result<()> {
        self.inner.stage(prepared, task)
    }

    fn recover(&self, prepared: &PreparedScenario<'_>, task: &Task) -> Result<Recovery> {
        let Some(files) = &task.files else { return self.inner.recover(prepared, task) };
        let mut times = files.times;
        let shortcuts = prepared.machines.shortcuts_for(task.boot);
        let key = timed(&mut times.build, || FilesKey::of(&files.trees, &task.case, shortcuts));
        if task.may_reuse
            && !task.case.checks.write_after
            && let Some(dump) = self.find(&key)
        {
            let started = Started {
                running: None,
                seen: Observation { dump, ..Observation::default() },
                times,
            };
            return Ok(Recovery { started, ..Recovery::default() });
        }
        let recovery = self.inner.recover(prepared, task)?;
        if recovery.started.seen.failure.is_none() {
            self.add(&key, &recovery);
        }
        Ok(recovery)
    }
}

impl<R> Reuse<R> {
    pub fn new(inner: R) -> Self {
        Reuse { inner, known: Mutex::default() }
    }

    /// The dump of a recovery that could not have told these files from its own, if there was one.
    fn find(&self, key: &FilesKey<'_>) -> Option<Option<Dump>> {
        let (known, mut hashes) = (self.known.lock(), HashMap::new());
        let mut is_same = |&(file, hash): &(usize, u128)| {
            *hashes.entry(file).or_insert_with(|| key.hash_of(file)) == hash
        };
        let mut alike = known
            .iter()
            .rev()
            .filter(|it| it.shape == key.shape && it.is_sound.load(Ordering::Relaxed));
        alike.find(|it| it.opened.iter().all(&mut is_same)).map(|it| it.dump.clone())
    }

    fn add(&self, key: &FilesKey<'_>, recovery: &Recovery) {
        let (dump, is_sound) = (&recovery.started.seen.dump, recovery.is_sound.clone());
        // Only a copy can tell which files were opened. Without one, all count.
        let copy = recovery.session.as_ref().filter(|session| session.is_copied);
        let opened = copy.and_then(|it| it.machine().opened_files()).map(|mut all| {
            all.iter_mut().for_each(|inodes| inodes.sort_unstable());
            all
        });
        let files = key.files.iter().enumerate().filter(|(_, (volume, inode))| {
            opened.as_ref().is_none_or(|all| all[*volume].binary_search(inode).is_ok())
        });
        let opened = Vec::from_iter(files.map(|(file, _)| (file, key.hash_of(file))));
        let rows = dump.iter().flatten().map(|(name, value)| name.len() + value.len() + ROW_BYTES);
        let bytes = rows.sum::<usize>() + size_of_val(&opened[..]);
        if bytes > BYTES_MAX / 2 {
            return;
        }
        let _stores = key.trees.iter().flat_map(Tree::stores).map(Arc::downgrade).collect();
        let recovery =
            Known { shape: key.shape, opened, dump: dump.clone(), is_sound, bytes, _stores };
        let mut known = self.known.lock();
        known.push_back(recovery);
        while known.len() > RECOVERIES_MAX
            || known.iter().map(|it| it.bytes).sum::<usize>() > BYTES_MAX
        {
            known.pop_front();
        }
    }
}
