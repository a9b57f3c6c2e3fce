//! What the recorder does with the file calls on a posix volume, faults included.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crashfarm_core::FailedCall;
use crashfarm_core::posix::{BLOCK_BYTES, Look, Tree};
use crashfarm_core::{
    Action, Call, Caller, Event, Inode, IoKind, Mark, Payloads, SECTOR_BYTES, SyncScope,
};
use fuser::Errno;

use super::live_tree::LiveTree;
use super::recorder::{LiveLog, Moment, PendingRequest, Recorder};

/// A program that never ends must not take all the memory, nor all the disk.
const EVENTS_MAX: usize = 3_000_000;
const STORED_GIB_MAX: u64 = 16;
/// A program in the sandbox needs much less time than a guest to send an ack too early.
const HOLD_SHARE: u32 = 4;

/// One thread's way into one volume.
#[derive(Clone)]
pub struct Calling {
    pub recorder: Arc<Recorder>,
    pub volume: usize,
    pub caller: Option<Arc<Caller>>,
    /// How many bytes its system call is to write in all, if that is known.
    pub write_bytes: Option<u64>,
}

/// A sync that has begun. It saves only what was written before that.
pub struct Syncing {
    calling: Calling,
    inode: Inode,
    scope: SyncScope,
    began: Moment,
    /// How long to wait before it ends.
    pub hold: Duration,
}

pub fn unix_nanos(time: SystemTime) -> i64 {
    let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
    time.duration_since(SystemTime::UNIX_EPOCH).map_or_else(|it| -nanos(it.duration()), nanos)
}

impl Calling {
    fn serve<T>(&self, work: impl FnOnce(&mut LiveLog) -> io::Result<T>) -> Result<T, Errno> {
        self.recorder.serve(work).map_err(|_| Errno::EIO)
    }

    pub fn look<T>(&self, look: impl FnOnce(&mut LiveTree) -> T) -> Result<T, Errno> {
        self.serve(|log| Ok(look(&mut log.trees[self.volume])))
    }

    /// Whether what programs look at is noted.
    pub fn has_trail(&self) -> bool {
        self.serve(|log| Ok(log.trail.is_some())).unwrap_or(false)
    }

    /// Notes that a program looks at something. `look` is given the volume's number and its files.
    pub fn note(&self, look: impl FnOnce(usize, &Tree) -> Option<Look>) {
        _ = self.serve(|log| {
            if let Some(trail) = &mut log.trail {
                look(self.volume, &log.trees[self.volume].tree)
                    .into_iter()
                    .for_each(|it| trail.note(it));
            }
            Ok(())
        });
    }

    /// Makes a call, and puts it on the timeline.
    fn push(&self, log: &mut LiveLog, inode: Inode, action: Action) -> io::Result<()> {
        if log.end().0 >= EVENTS_MAX || log.store.byte_count() >> 30 >= STORED_GIB_MAX {
            return Err(io::Error::other(format!(
                "a recording holds at most {EVENTS_MAX} file calls and {STORED_GIB_MAX} GiB of \
                 writes; give the program less to do"
            )));
        }
        let (volume, caller) = (self.volume, self.caller.clone());
        let call =
            Call { volume, inode, action, unix_nanos: unix_nanos(SystemTime::now()), caller };
        log.trail.iter_mut().for_each(|trail| trail.note_call(&call));
        let live = &mut log.trees[volume];
        live.calls += 1;
        let holders: Vec<Inode> =
            call.action.entries().filter_map(|it| live.tree.lookup(it.folder, &it.name)).collect();
        live.tree.apply(&call).map_err(|error| io::Error::other(format!("{call:?}: {error}")))?;
        holders.into_iter().for_each(|inode| live.release_if_nameless(inode));
        match call.action {
            Action::Resize { size } => live.release(inode, size..u64::MAX),
            Action::Write { ref bytes, payload: None, .. } => live.release(inode, bytes.clone()),
            _ => {}
        }
        if call.action.changes_name()
            || call.action.changes_data()
            || call.action.changes_attributes()
        {
            live.is_changed = live.is_changed.map(|_| true);
        }
        if !log.last_call().is_some_and(|last| join_split_write(last, &call, self.write_bytes)) {
            log.push(Event::Call(Box::new(call)));
        }
        Ok(())
    }

    /// Makes the call that `decide` picks by looking at the files, unless it refuses.
    pub fn change(
        &self,
        decide: impl FnOnce(&Tree) -> Result<(Inode, Action), Errno>,
    ) -> Result<Inode, Errno> {
        self.serve(|log| match decide(&log.trees[self.volume].tree) {
            Ok((inode, action)) => self.push(log, inode, action).map(|()| Ok(inode)),
            Err(refusal) => Ok(Err(refusal)),
        })?
    }

    pub fn read(&self, inode: Inode, start: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let bytes = start..start + length as u64;
        self.begin_read(inode, bytes.clone())?;
        self.serve(|log| {
            let tree = &log.trees[self.volume].tree;
            // One byte beyond the end stands for the size. How many more are asked for depends on
            // where the program's buffer lies.
            let seen = start..bytes.end.min(tree.node(inode).size().max(start) + 1);
            log.trail.iter_mut().for_each(|trail| trail.note_read(self.volume, inode, &seen));
            tree.read(inode, start, length)
        })
    }

    /// Notes that a program reads from a file, unless a fault refuses that.
    pub fn begin_read(&self, inode: Inode, bytes: Range<u64>) -> Result<(), Errno> {
        if self.is_refused(inode, IoKind::Read, Some(bytes)) {
            return self.fail(inode, FailedCall::Read, Errno::EIO);
        }
        self.note_read(inode)
    }

    pub fn note_read(&self, inode: Inode) -> Result<(), Errno> {
        self.serve(|log| {
            let now = log.end();
            log.trees[self.volume].looks.first_reads.entry(inode).or_insert(now);
            Ok(())
        })
    }

    /// Writes as many of the bytes as there is space for, and returns how many that is. The
    /// writeback of a mapping has nobody to tell, and always fits. So does a write whose error is delayed.
    pub fn write(
        &self,
        inode: Inode,
        start: u64,
        data: &[u8],
        mapped: bool,
    ) -> Result<usize, Errno> {
        let (written, is_short) = self.serve(|log| {
            let live = &mut log.trees[self.volume];
            let fitting = match log.counts.written_bytes > log.written_max {
                true => 0,
                false => live.take_space(inode, &(start..start + data.len() as u64)) - start,
            };
            let is_short = !mapped && fitting < data.len() as u64;
            if is_short && live.delays_errors {
                live.delayed_errors.insert(inode, (Errno::ENOSPC, live.opens));
            }
            let data = if mapped || live.delays_errors { data } else { &data[..fitting as usize] };
            if !data.is_empty() {
                *live.unsynced_bytes.entry(inode).or_default() += data.len() as u64;
                log.counts.written_bytes += data.len() as u64;
                let (bytes, payload) =
                    (start..start + data.len() as u64, Some(log.store.append(data)?));
                self.push(log, inode, Action::Write { bytes, payload, mapped })?;
            }
            Ok((data.len(), is_short))
        })?;
        if is_short {
            self.run_out_of_space((written < data.len()).then_some(inode))?;
        }
        if written == 0 && !data.is_empty() { Err(Errno::ENOSPC) } else { Ok(written) }
    }

    /// Sets space aside, so that later writes of these bytes cannot run out.
    pub fn reserve(&self, inode: Inode, bytes: &Range<u64>) -> Result<(), Errno> {
        if self.look(|live| live.take_space(inode, bytes))? < bytes.end {
            return self.run_out_of_space(Some(inode)).and(Err(Errno::ENOSPC));
        }
        Ok(())
    }

    /// `refused` is the file whose call fails at once.
    fn run_out_of_space(&self, refused: Option<Inode>) -> Result<(), Errno> {
        self.serve(|log| {
            // What comes before a planned refusal is the same as in a recording without one.
            if log.trees[self.volume].fills_at_call.take().is_some() {
                log.push(Event::Mark(Mark::PromiseStarts));
                log.push(Event::Mark(Mark::OutOfSpace { volume: self.volume }));
            }
            let failure = Action::Fail { kind: FailedCall::Write };
            refused.map_or(Ok(()), |inode| self.push(log, inode, failure))
        })?;
        self.recorder.call_watch.get().into_iter().for_each(|it| (it.on_refusal)(self.volume));
        Ok(())
    }

    /// Closes a file that was opened for writing, as the open of this number, where errors are
    /// delayed. As on Linux, that leaves an error for the next sync too.
    pub fn close(&self, inode: Inode, open: u64) -> Result<(), Errno> {
        self.write_back(inode)?;
        match self.look(|live| live.delayed_errors.get(&inode).copied())? {
            Some((error, opens)) if open <= opens => self.fail(inode, FailedCall::Close, error),
            _ => Ok(()),
        }
    }

    /// Has the disk take a file's unsynced bytes, which a fault may refuse.
    fn write_back(&self, inode: Inode) -> Result<(), Errno> {
        if self.look(|live| live.unsynced_bytes.contains_key(&inode))?
            && self.is_refused(inode, IoKind::Write, None)
        {
            self.look(|live| live.delayed_errors.insert(inode, (Errno::EIO, live.opens)))?;
        }
        Ok(())
    }

    /// As on Linux, it is the sync that learns of a write that the disk has refused.
    pub fn begin_sync(self, inode: Inode, scope: SyncScope) -> Result<Syncing, Errno> {
        if scope != SyncScope::Volume {
            self.write_back(inode)?;
            let delayed = self.look(|live| live.delayed_errors.remove(&inode))?.map(|(it, _)| it);
            let refused = || self.is_refused(inode, IoKind::Flush, None).then_some(Errno::EIO);
            if let Some(error) = delayed.or_else(refused) {
                self.fail(inode, FailedCall::Flush, error)?;
            }
        }
        let (began, hold) = self.serve(|log| {
            log.trees[self.volume].unsynced_bytes.remove(&inode);
            Ok((log.now(), log.draw_hold() / HOLD_SHARE))
        })?;
        Ok(Syncing { calling: self, inode, scope, began, hold })
    }

    /// Whether a fault wants the disk to fail a request for a file, such as a read of these bytes.
    fn is_refused(&self, inode: Inode, request: IoKind, read: Option<Range<u64>>) -> bool {
        let asked = self.recorder.ask_fault_hooks(|log| {
            let live = &log.trees[self.volume];
            let filled = live.unsynced_bytes.get(&inode).map_or(0, |bytes| bytes / SECTOR_BYTES);
            Ok(PendingRequest {
                path: Some(live.tree.path(inode)),
                file_bytes: read.map(|bytes| (inode, bytes)),
                filled,
                ..PendingRequest::new(self.volume, request)
            })
        });
        asked.is_err()
    }

    /// Puts a call that fails on the timeline, and returns its error.
    fn fail(&self, inode: Inode, kind: FailedCall, error: Errno) -> Result<(), Errno> {
        self.serve(|log| {
            log.trees[self.volume].unsynced_bytes.remove(&inode);
            if kind != FailedCall::Read || log.lists_failure(IoKind::Read) {
                self.push(log, inode, Action::Fail { kind })?;
            }
            Ok(Err(error))
        })?
    }
}

/// If a write starts in the middle of a block that is not cached, the kernel sends that block by
/// itself. This adds the rest to it, and returns whether `next` was such a rest.
fn join_split_write(last: &mut Call, next: &Call, write_bytes: Option<u64>) -> bool {
    let is_same_source =
        (last.volume, last.inode, &last.caller) == (next.volume, next.inode, &next.caller);
    let Action::Write { bytes: head, payload: Some(stored), mapped: false } = &mut last.action
    else {
        return false;
    };
    let Action::Write { bytes: rest, payload, mapped: false } = &next.action else { return false };
    let length = head.end - head.start;
    let is_rest = is_same_source
        && write_bytes.is_none_or(|all| all >= length + (rest.end - rest.start))
        && length < BLOCK_BYTES
        && head.end.is_multiple_of(BLOCK_BYTES)
        && (rest.start, *payload) == (head.end, Some(*stored + length));
    if is_rest {
        (head.end, last.unix_nanos) = (rest.end, next.unix_nanos);
    }
    is_rest
}

impl Syncing {
    pub fn finish(self) -> Result<(), Errno> {
        let Syncing { calling, inode, scope, began, .. } = self;
        calling.serve(|log| {
            let events_meanwhile = log.end().0 - log.position_of(began).0;
            calling.push(log, inode, Action::Sync { scope, events_meanwhile })
        })
    }
}
