//! A guest's part of a session: its mounted disks, and the faults that work on them.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, Result};

use super::busy_machine::BusyMachine;
use super::forced_syncs::ForcedSyncs;
use super::journal::Journal;
use super::kernel_log::KernelLog;
use super::relay::Relay;
use super::writeback::{self, EarlyWriteback};
use super::{disk, resize, space};
use crate::background::Task;
use crate::files::{self, Stamp};
use crate::link::Link;
use crate::network;
use crate::protocol::{Answer, Mount, Request};
use crate::serve::Handled;

pub struct Session {
    /// Each mounted volume with its disk.
    pub mounted: Vec<(String, Mount)>,
    /// The mounted posix volumes, which have no disk.
    pub relays: Vec<Relay>,
    opened: Stamp,
    kernel_log: KernelLog,
    ballast: BTreeMap<usize, Vec<File>>,
    space_watch: Option<Task>,
    tasks: Vec<Task>,
}

impl Session {
    pub fn new() -> Result<Session> {
        Ok(Session {
            mounted: Vec::new(),
            relays: Vec::new(),
            opened: Stamp::now(),
            kernel_log: KernelLog::from_now()?,
            ballast: BTreeMap::new(),
            space_watch: None,
            tasks: Vec::new(),
        })
    }

    pub fn close(mut self) -> Result<()> {
        let (mounted, relays) =
            (std::mem::take(&mut self.mounted), std::mem::take(&mut self.relays));
        drop(self);
        relays.into_iter().try_for_each(Relay::unmount)?;
        mounted.iter().try_for_each(|(disk, mount)| disk::unmount(disk, mount))
    }

    pub fn handle(
        &mut self,
        link: &Link,
        busy_machine: Option<&mut BusyMachine>,
        request: Request,
    ) -> Result<Handled> {
        let between_calls = busy_machine.context("no calls are held");
        match request {
            Request::Layout { volume, select } => {
                let (root, opened) = (self.root(volume)?, self.opened);
                let find = move || files::layout(&root, &select, opened).map(Answer::Layout);
                return Ok(Handled::Later(Box::new(find)));
            }
            Request::KernelLog => return Ok(Handled::Now(Answer::Text(self.kernel_log.read()))),
            Request::Expose { port } => self.tasks.extend(network::expose(port)?),
            Request::Fill { volume, free_bytes } => {
                self.space_watch = None;
                space::ensure_free(&self.root(volume)?, free_bytes)?;
                self.ballast.insert(volume, vec![space::ballast(&self.root(volume)?, free_bytes)?]);
                let filled = self.ballast.keys().map(|&it| (it, self.mounted[it].1.clone()));
                self.space_watch = Some(space::watch(link.clone(), filled.collect())?);
            }
            Request::FillFurther { volume, free_bytes } => {
                // A volume that has no room for the ballast's own file is full enough.
                let more = space::ballast(&self.root(volume)?, free_bytes);
                self.ballast.entry(volume).or_default().extend(more);
            }
            Request::Unfill { volume } => drop(self.ballast.remove(&volume)),
            Request::Grow { volume } => {
                let (disk, mount) = self.mounted.get(volume).context("no such volume")?;
                if !resize::fill_disk(disk, mount)? {
                    self.ballast.remove(&volume);
                }
            }
            Request::EarlyWriteback { seed } => {
                between_calls?.write_back(EarlyWriteback::new(self.roots(), self.opened, seed));
            }
            Request::CommitJournal { volume, after_any_call, seed } => {
                between_calls?.commit(self.journal(volume)?, after_any_call, seed);
            }
            Request::CommitJournalEvery { volume, every } => {
                self.tasks.push(self.journal(volume)?.commit_every(every, link.clone()));
            }
            Request::WatchDirty => self.tasks.push(writeback::watch_dirty(link.clone())),
            Request::ForceSyncs(wanted) => {
                let journals = (0..self.mounted.len()).map(|volume| self.journal(volume));
                let journals = journals.collect::<Result<_>>()?;
                between_calls?.force_syncs(ForcedSyncs::new(wanted, self.roots(), journals));
            }
            Request::StopFaults => {
                between_calls.iter().for_each(|machine| machine.stop());
                self.space_watch = None;
                self.tasks.clear();
                self.ballast.clear();
            }
            other => unreachable!("{other:?} needs no session"),
        }
        Ok(Handled::Now(Answer::Done))
    }

    fn journal(&self, volume: usize) -> Result<Journal> {
        Journal::of(volume, &self.mounted.get(volume).context("no such volume")?.1)
    }

    fn root(&self, volume: usize) -> Result<String> {
        Ok(self.mounted.get(volume).context("no such volume")?.1.path.clone())
    }

    fn roots(&self) -> Vec<String> {
        self.mounted.iter().map(|(_, mount)| mount.path.clone()).collect()
    }
}
