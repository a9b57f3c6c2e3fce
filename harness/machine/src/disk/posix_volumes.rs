//! What the controller itself does to posix volumes, where an agent would act on a real filesystem.

use anyhow::{Result, anyhow, ensure};
use crashfarm_agent::protocol::{Answer, COPY, Mount, POSIX, Request, VolumeUsage};
use crashfarm_core::posix::{BLOCK_BYTES, Look, Tree};
use crashfarm_core::{Action, Call, Event, Inode, SyncScope};

use super::calls::unix_nanos;
use super::live_tree::{LiveTree, Looks};
use super::recorder::Recorder;
use super::trail::Trail;

/// The recorder of a session whose volumes are posix ones.
#[derive(Clone, Copy)]
pub struct PosixVolumes<'a>(&'a Recorder);

impl<'a> PosixVolumes<'a> {
    /// `None` if the recorder has disks.
    pub fn of(recorder: &'a Recorder) -> Option<Self> {
        recorder.is_posix().then_some(PosixVolumes(recorder))
    }

    fn with_tree<T>(&self, volume: usize, work: impl FnOnce(&mut LiveTree) -> T) -> Result<T> {
        self.0
            .serve(|log| Ok(work(&mut log.trees[volume])))
            .map_err(|_| anyhow!("the volumes are frozen"))
    }

    /// Starts to note what programs look at. The volumes may not be mounted yet.
    pub fn keep_trail(&self) {
        _ = self.0.serve(|log| Ok(log.trail.replace(Trail::default())));
    }

    /// What they have looked at since, in order.
    pub fn take_trail(&self) -> Vec<Look> {
        self.0.serve(|log| Ok(log.trail.take())).ok().flatten().unwrap_or_default().looks
    }

    /// The files of a posix volume as they are now, which counts as looking at everything.
    pub fn tree(&self, volume: usize) -> Result<Tree> {
        _ = self.0.serve(|log| Ok(log.trail.as_mut().map(|it| it.note(Look::Everything))));
        self.with_tree(volume, |live| live.tree.clone())
    }

    /// How many calls a volume has had.
    pub fn calls(&self, volume: usize) -> Result<u64> {
        self.with_tree(volume, |live| live.calls)
    }

    /// Makes all of one volume durable.
    pub fn sync(&self, volume: usize) -> Result<()> {
        let action = Action::Sync { scope: SyncScope::Volume, events_meanwhile: 0 };
        let unix_nanos = unix_nanos(std::time::SystemTime::now());
        self.0.note(Event::Call(
            Call { volume, inode: Inode::ROOT, action, unix_nanos, caller: None }.into(),
        ));
        self.with_tree(volume, |live| live.unsynced_bytes.clear())
    }

    /// What programs have looked at on a posix volume, in this session.
    pub fn looks(&self, volume: usize) -> Result<Looks> {
        self.with_tree(volume, |live| live.looks.clone())
    }

    /// The file of each call that has needed more space on a posix volume.
    pub fn growing_calls(&self, volume: usize) -> Result<Vec<Inode>> {
        self.with_tree(volume, |live| live.growing_calls.clone())
    }

    /// Has a posix volume fill up halfway through one of those calls, counted from 0.
    pub fn fill_at_call(&self, volume: usize, call: u64) -> Result<()> {
        self.with_tree(volume, |live| live.fills_at_call = Some(call))
    }

    /// Does for one session what the volume's key `delayed_errors` does. No file may have been opened.
    pub fn delay_errors(&self, volume: usize) -> Result<()> {
        self.with_tree(volume, |live| live.delays_errors = true)
    }

    /// Does, on posix volumes, what an agent does on real filesystems. `None` leaves the request
    /// to the agent.
    pub fn answer(&self, request: &Request) -> Result<Option<Answer>> {
        let volumes = 0..self.0.volumes.len();
        match *request {
            Request::Fill { volume, free_bytes } => {
                let has = self.with_tree(volume, |live| *live.free_blocks() * BLOCK_BYTES)?;
                ensure!(
                    has >= free_bytes,
                    "the volume has only {has} bytes free, not the {free_bytes} to be left"
                );
                self.with_tree(volume, |live| live.fill(free_bytes))?;
            }
            Request::FillFurther { volume, free_bytes } => {
                self.with_tree(volume, |live| live.fill(free_bytes))?
            }
            Request::Unfill { volume } | Request::Grow { volume } => {
                self.with_tree(volume, LiveTree::unfill)?
            }
            Request::Usage => {
                let usages = volumes.map(|volume| self.with_tree(volume, usage));
                return Ok(Some(Answer::Usage(usages.collect::<Result<_>>()?)));
            }
            // There is no journal, no page cache and no kernel filesystem to act on.
            Request::HoldCalls | Request::WatchDirty => {}
            _ => return Ok(None),
        }
        Ok(Some(Answer::Done))
    }

    /// Makes the mounts those of posix volumes. Their files may have been brought out
    /// of a disk, and with `is_copied` the machine has a copy of its own.
    pub fn adapt_mounts(&self, mounts: &mut [Mount], is_copied: bool) {
        for (mount, volume) in mounts.iter_mut().zip(&self.0.volumes) {
            (mount.filesystem, mount.options) = match is_copied {
                true => (COPY.to_owned(), volume.size.0.to_string()),
                false => (POSIX.to_owned(), String::new()),
            };
        }
    }
}

fn usage(live: &mut LiveTree) -> VolumeUsage {
    match live.is_changed.replace(false) {
        Some(true) => VolumeUsage::Changed,
        _ if live.tree.node(Inode::ROOT).children().next().is_some() => VolumeUsage::Unchanged,
        _ => VolumeUsage::Empty,
    }
}
