//! The one order in which the controller saw everything happen.
//!
//! A disk request or a file call goes on the timeline before it is answered, a client's try before it is sent,
//! and an ack after it has arrived. So if an ack stands before a cut, everything that the guest
//! had been told when it gave that ack stands before the cut too.

use crate::call::Call;
use crate::sectors::Sectors;
use crate::words::IoKind;

/// The index of an event. As a cut, it lies just before that event: earlier ones have happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub usize);

impl Position {
    /// A cut after everything.
    pub const END: Position = Position(usize::MAX);

    pub fn next(self) -> Position {
        Position(self.0 + 1)
    }
}

/// A finished list of events, and the part of it in which the power may fail.
pub struct Timeline {
    entries: Vec<TimedEvent>,
    first_cut: Position,
    last_cut: Position,
}

impl Timeline {
    pub fn new(entries: Vec<TimedEvent>) -> Timeline {
        let (mut first_cut, mut last_cut) = (Position(0), Position(entries.len()));
        for (at, entry) in (0..).map(Position).zip(&entries) {
            match entry.event {
                Event::Mark(Mark::PromiseStarts) if at < last_cut => first_cut = at.next(),
                Event::Mark(Mark::End | Mark::Frozen) => last_cut = last_cut.min(at),
                _ => {}
            }
        }
        Timeline { entries, first_cut, last_cut }
    }

    /// The part before `end`, which can be cut anywhere.
    pub(crate) fn before(&self, end: Position) -> Timeline {
        let mut entries = self.entries[..end.0].to_vec();
        // Such a mark would move the first cut, and its removal every later position.
        for entry in entries.iter_mut().filter(|it| it.event == Event::Mark(Mark::PromiseStarts)) {
            entry.event = Event::Mark(Mark::MustCheck);
        }
        Timeline { entries, first_cut: Position(0), last_cut: end }
    }

    pub fn entries(&self) -> &[TimedEvent] {
        &self.entries
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = (Position, &Event)> {
        self.entries.iter().enumerate().map(|(at, entry)| (Position(at), &entry.event))
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = (Position, &Call)> {
        self.events().filter_map(|(at, event)| Some((at, event.as_call()?)))
    }

    /// The earliest cut at which the promise holds.
    pub fn first_cut(&self) -> Position {
        self.first_cut
    }

    /// The end of the timeline, or the moment that the disks froze.
    pub fn last_cut(&self) -> Position {
        self.last_cut
    }

    pub fn may_cut(&self, cut: Position) -> bool {
        (self.first_cut..=self.last_cut).contains(&cut)
    }

    /// The position of the first mark that starts a promise. A step may start it again later.
    pub fn workload_start(&self) -> Position {
        let mark = self.events().find(|(_, event)| **event == Event::Mark(Mark::PromiseStarts));
        mark.map_or(self.last_cut, |(at, _)| at)
    }

    /// Where the sync that follows the workload begins, or else the last cut.
    pub(crate) fn closing_sync(&self) -> Position {
        let mark = self.events().rfind(|(_, event)| **event == Event::Mark(Mark::Sync));
        mark.map_or(self.last_cut, |(at, _)| at)
    }

    pub(crate) fn is_ack(&self, at: Position) -> bool {
        matches!(self.entries()[at.0].event, Event::Ack { .. })
    }

    pub(crate) fn has_ack_between(&self, after: Position, before: Position) -> bool {
        let between = self.entries().get(after.0..before.0).unwrap_or_default();
        between.iter().any(|it| matches!(it.event, Event::Ack { .. }))
    }

    /// Where a harmful fault first showed, if one did.
    pub fn first_fault(&self) -> Option<Position> {
        self.events().find(|(_, event)| event.is_fault()).map(|(at, _)| at)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimedEvent {
    /// The host's time since the recording began. For people; no choice depends on it.
    pub micros: u64,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// `payload` is an offset in the recording's store; without one, the write is zeroes.
    /// A `whole` write is one that the filesystem counts on not to tear.
    Write {
        volume: usize,
        sectors: Sectors,
        payload: Option<u64>,
        whole: bool,
    },
    /// The answer to a flush that had arrived at an earlier position.
    Flush {
        volume: usize,
        arrived: Position,
    },
    /// A request that a fault answered with an error.
    Failed {
        volume: usize,
        kind: IoKind,
        sectors: Option<Sectors>,
    },
    /// A file call on a posix volume.
    Call(Box<Call>),
    /// A client is about to send an operation: an index into the history.
    Try {
        op: usize,
    },
    /// An operation is promised: by its answer, or before that by a read that has returned its write.
    Ack {
        op: usize,
    },
    /// An operation was refused or rolled back.
    Nack {
        op: usize,
    },
    Mark(Mark),
    /// The size of the guest's dirty page cache.
    Dirty {
        kib: u64,
    },
    /// The last event of a recording by the first release. It lies beyond every cut.
    Files(OldTrace),
}

impl Event {
    pub fn as_call(&self) -> Option<&Call> {
        if let Event::Call(call) = self { Some(call) } else { None }
    }

    /// Whether it is a harmful fault at work.
    pub fn is_fault(&self) -> bool {
        matches!(
            self,
            Event::Failed { .. }
                | Event::Mark(Mark::OutOfSpace { .. } | Mark::Killed | Mark::Member { .. })
        )
    }
}

/// Stands for the kernel's trace of file calls that the first release stored. Only its presence is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OldTrace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// No cut lies before the last of these.
    PromiseStarts,
    /// A volume ran out of space.
    OutOfSpace { volume: usize },
    /// The target was killed, and nothing was synced.
    Killed,
    /// Something has happened to a member of a cluster. They are counted from 0.
    Member { member: usize, change: MemberChange },
    /// A journal was committed behind the target's back, after its system call of this number.
    JournalCommit { after_call: u32 },
    /// The plan must include the state that keeps everything up to here.
    MustCheck,
    /// The workload is over, and the closing `sync` begins.
    Sync,
    /// No cut lies later. The timeline goes on only to collect the guest's last lines.
    End,
    /// The power went: no disk request was answered afterwards, and no cut lies later.
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberChange {
    /// The calls that follow on its volume, up to a sync of that, are the work of the power cut.
    Cut,
    Started,
    Paused,
    Resumed,
}
