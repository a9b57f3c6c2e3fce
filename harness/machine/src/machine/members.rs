//! One member of a cluster in a session: its processes, and its posix volume.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use crashfarm_agent::protocol::{FileChange, Request};
use crashfarm_core::Inode;
use crashfarm_core::posix::{Body, PERMISSION_BITS, Tree};
use rustix::process::Signal;

use super::agent::Process;
use super::session::Session;

const CHUNK_BYTES: usize = 4 << 20;

pub struct LiveMember<'a> {
    pub session: &'a Session,
    pub volume: usize,
    pub server: Process,
}

impl LiveMember<'_> {
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    pub fn kill(&self) -> Result<()> {
        self.signal(Signal::KILL)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let request = Request::SignalMember {
            process: self.server.id,
            volume: self.volume,
            signal: signal.as_raw(),
        };
        self.session.call("signalling a member", request).map(drop)
    }

    /// How many file calls it has made.
    pub fn calls(&self) -> Result<u64> {
        self.session.posix_volumes().context("a member needs a posix volume")?.calls(self.volume)
    }

    /// Gives the volume of a dead member these files, which are of a crash state of it. All is then durable.
    pub fn restore(&self, crashed: &Tree) -> Result<()> {
        let volumes = self.session.posix_volumes().context("a member needs a posix volume")?;
        let live = volumes.tree(self.volume)?;
        self.restore_path("".as_ref(), [(&live, Some(Inode::ROOT)), (crashed, Some(Inode::ROOT))])?;
        volumes.sync(self.volume)
    }

    fn restore_path(
        &self,
        path: &Path,
        [(live, old), (crashed, new)]: [(&Tree, Option<Inode>); 2],
    ) -> Result<()> {
        let change = |change| {
            let request = Request::Change { volume: self.volume, path: path.into(), change };
            self.session.call("cutting the power of a member", request).map(drop)
        };
        if old.is_some() && old != new {
            change(FileChange::Remove)?;
        }
        let Some(inode) = new else { return Ok(()) };
        let (node, kept, hasher) = (
            crashed.node(inode),
            old.filter(|_| old == new).map(|it| live.node(it)),
            RandomState::new(),
        );
        let is_same = kept.is_some_and(|it| {
            hasher.hash_one((&it.body, it.mode)) == hasher.hash_one((&node.body, node.mode))
        });
        match &node.body {
            Body::Folder(_) => {
                kept.map_or_else(|| change(FileChange::Folder), |_| Ok(()))?;
                for name in BTreeSet::from_iter(
                    kept.into_iter().chain([node]).flat_map(|it| it.children()).map(|it| it.0),
                ) {
                    let sides = [
                        (live, kept.and(live.lookup(inode, name))),
                        (crashed, crashed.lookup(inode, name)),
                    ];
                    self.restore_path(&path.join(OsStr::from_bytes(name)), sides)?;
                }
            }
            Body::Link(target) if !is_same => {
                return change(FileChange::Link { target: target.to_vec() });
            }
            Body::File(content) if !is_same => {
                change(FileChange::Zeroes { size: content.size() })?;
                let mut runs: Vec<std::ops::Range<u64>> = Vec::new();
                for run in content.data_runs() {
                    let start =
                        runs.pop_if(|last| last.end == run.start).map_or(run.start, |it| it.start);
                    runs.push(start..run.end);
                }
                for (offset, end) in runs
                    .into_iter()
                    .flat_map(|run| run.clone().step_by(CHUNK_BYTES).map(move |it| (it, run.end)))
                {
                    let bytes =
                        crashed.read(inode, offset, CHUNK_BYTES.min((end - offset) as usize))?;
                    change(FileChange::Bytes { offset, bytes })?;
                }
            }
            _ => return Ok(()),
        }
        let modified =
            SystemTime::UNIX_EPOCH + Duration::from_nanos(node.modified_nanos.max(0) as u64);
        if is_same {
            Ok(())
        } else {
            change(FileChange::Attributes { mode: node.mode & PERMISSION_BITS, modified })
        }
    }
}
