//! Writes down a program's calls, by path, for both the model and the oracle.

use std::ops::Range;
use std::sync::Arc;

use super::listings;
use super::oracle::{Files, Oracle};
use crate::posix::{CallRecording, Tree, VolumeRules};
use crate::{
    Action, Call, CrashState, Entry, Event, FailedCall, Inode, Position, SyncScope, TimedEvent,
};

pub const FILE: u32 = 0o100_644;
pub const FOLDER: u32 = 0o040_755;

pub struct Program {
    pub rules: Vec<VolumeRules>,
    pub events: Vec<Event>,
    /// The volume of the next calls.
    pub volume: usize,
    /// Each volume as it is now.
    files: Vec<Files>,
    inode_counts: Vec<u32>,
    base_files: Vec<Files>,
    base_trees: Vec<Tree>,
    store: Vec<u8>,
}

impl Program {
    pub fn new(rules: Vec<VolumeRules>) -> Program {
        let count = rules.len();
        Program {
            rules,
            events: Vec::new(),
            volume: 0,
            files: vec![Files::default(); count],
            inode_counts: vec![1; count],
            base_files: vec![Files::default(); count],
            base_trees: vec![Tree::new(0o755, 0); count],
            store: Vec::new(),
        }
    }

    /// Starts on one volume that holds these files, each of this size. A folder ends with a slash.
    pub fn with_files(paths: &[&str], size: u64) -> Program {
        let mut program = Program::new(vec![VolumeRules::default()]);
        for path in paths {
            match path.strip_suffix('/') {
                Some(folder) => program.mkdir(folder),
                None if size == 0 => program.create(path),
                None => program.create(path).write(path, 0..size),
            };
        }
        program.begin();
        program
    }

    /// Makes what has been done so far the start of the recording.
    pub fn begin(&mut self) {
        (self.base_trees, self.base_files) = (self.recording().ends().to_vec(), self.files.clone());
        self.events.clear();
    }

    pub fn files(&self) -> &Files {
        &self.files[self.volume]
    }

    pub fn inode(&self, path: &str) -> Inode {
        if path.is_empty() { Inode::ROOT } else { self.files().paths()[path] }
    }

    pub fn entry(&self, path: &str) -> Entry {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        Entry { folder: self.inode(folder), name: name.as_bytes().into() }
    }

    pub fn end(&self) -> Position {
        Position(self.events.len())
    }

    pub fn call(&self, inode: Inode, action: Action) -> Call {
        Call { volume: self.volume, inode, action, unix_nanos: 0, caller: None }
    }

    pub fn act(&mut self, inode: Inode, action: Action) -> &mut Program {
        let call = self.call(inode, action);
        self.files[self.volume].apply(&call, &self.store);
        self.events.push(Event::Call(call.into()));
        self
    }

    /// Without a path, the file has no name, as with `O_TMPFILE`.
    pub fn make(&mut self, path: Option<&str>, mode: u32) -> Inode {
        let (inode, at) = (Inode(self.inode_counts[self.volume]), path.map(|it| self.entry(it)));
        self.inode_counts[self.volume] += 1;
        self.act(inode, Action::Create { at, mode, link_target: None });
        inode
    }

    /// Each byte of the store differs from those near it and from zero, so that mistakes show.
    pub fn write_to(&mut self, inode: Inode, bytes: Range<u64>) -> &mut Program {
        let offset = self.store.len() as u64;
        let byte = |at: u64| (at.wrapping_mul(at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
        self.store.extend((offset..offset + bytes.end - bytes.start).map(|at| byte(at).max(1)));
        self.act(inode, Action::Write { bytes, payload: Some(offset), mapped: false })
    }

    pub fn create(&mut self, path: &str) -> &mut Program {
        self.make(Some(path), FILE);
        self
    }

    pub fn mkdir(&mut self, path: &str) -> &mut Program {
        self.make(Some(path), FOLDER);
        self
    }

    pub fn write(&mut self, path: &str, bytes: Range<u64>) -> &mut Program {
        self.write_to(self.inode(path), bytes)
    }

    pub fn truncate(&mut self, path: &str, size: u64) -> &mut Program {
        self.act(self.inode(path), Action::Resize { size })
    }

    pub fn unlink(&mut self, path: &str) -> &mut Program {
        self.act(self.inode(path), Action::Unlink { at: self.entry(path) })
    }

    pub fn rename(&mut self, from: &str, to: &str) -> &mut Program {
        let action = Action::Rename { from: self.entry(from), to: self.entry(to), swapped: None };
        self.act(self.inode(from), action)
    }

    pub fn fsync(&mut self, path: &str) -> &mut Program {
        self.act(self.inode(path), Action::Sync { scope: SyncScope::Inode, events_meanwhile: 0 })
    }

    pub fn fail(&mut self, path: &str, kind: FailedCall) -> &mut Program {
        self.act(self.inode(path), Action::Fail { kind })
    }

    pub fn ack(&mut self) -> &mut Program {
        let op = self.events.iter().filter(|it| matches!(it, Event::Ack { .. })).count();
        self.events.push(Event::Ack { op });
        self
    }

    pub fn try_recording(&self) -> anyhow::Result<CallRecording> {
        let timed = |event: &Event| TimedEvent { micros: 0, event: event.clone() };
        let (store, entries) = (Arc::new(self.store.clone()), self.events.iter().map(timed));
        CallRecording::new(self.rules.clone(), self.base_trees.clone(), store, entries.collect())
    }

    pub fn recording(&self) -> Arc<CallRecording> {
        Arc::new(self.try_recording().unwrap())
    }

    /// One for each volume.
    pub fn oracles(&self, cut: Position) -> impl Iterator<Item = Oracle<'_>> {
        (0..self.rules.len()).map(move |volume| {
            let events = self.events[..cut.0].iter().enumerate();
            let calls = events.filter_map(|(at, event)| Some((at, event.as_call()?)));
            Oracle {
                rules: self.rules[volume],
                base: &self.base_files[volume],
                calls: calls.filter(|(_, call)| call.volume == volume).collect(),
                store: &self.store,
            }
        })
    }

    #[track_caller]
    pub fn assert_allows(&self, recording: &CallRecording, state: &CrashState, seed: u64) {
        for (oracle, found) in self.oracles(state.cut).zip(listings(recording, state)) {
            if !oracle.allows(&found) {
                let size = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(Vec::len);
                let sizes =
                    Vec::from_iter(found.iter().map(|(path, it)| (path, it.0, size(&it.1))));
                panic!("seed {seed}: {state:?}\nleaves {sizes:?}\nafter {oracle}");
            }
        }
    }
}
