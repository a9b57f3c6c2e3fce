//! Running a command again and again, with the disk filling up at each of its writes, each kind of write
//! first. For each file, it is also run with that error delayed until the file is closed or synced.
//!
//! Such a run cannot say what "new" is, since it may have written half a file. Two runs with enough
//! space say that: one before it and one after, so that a time in a file differs between them if it
//! can differ at all. A file that differs so is judged by its calls, or else the check is inconclusive.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use crashfarm_core::posix::Tree;
use crashfarm_core::{
    Action, Background, CrashCase, Dump, History, Inode, Observation, Op, Position, Reason,
    RunEvent, judge, text,
};
use crashfarm_core::{Reach, in_turns, is_path};
use rand::seq::SliceRandom;

use super::observed::{calls_of, order_of_files};
use super::recording::{CommandRun, Filling, workers_for};
use crate::record::Recorded;
use crate::run::{Run, map_in_parallel};

/// So many runs with a full disk share one with enough space that comes after them.
const BATCH: usize = 8;

/// The value of a file that was cut off, and that no run with enough space has under its name.
const WHOLE: &str = "the whole file";

type Writes = BTreeMap<String, Option<String>>;

/// The runs with a full disk that are still to be made.
#[derive(Default)]
pub struct Fillings {
    due: VecDeque<Filling>,
    /// How many of the first of those are each the first of a kind.
    new_kinds: usize,
    writes: usize,
}

impl Fillings {
    /// `growing_calls` has the file of each call that needs more space, and `end` the files' paths.
    /// Calls are of one kind if their files have like names, and both are the first of a file, the last,
    /// or neither.
    pub fn new(run: &Run<'_>, growing_calls: &[Inode], end: &Tree) -> Fillings {
        let mut files: BTreeMap<Inode, Vec<u64>> = BTreeMap::new();
        growing_calls
            .iter()
            .zip(0..)
            .for_each(|(&file, call)| files.entry(file).or_default().push(call));
        let mut kinds: BTreeMap<_, Vec<Filling>> = BTreeMap::new();
        for (file, calls) in files {
            let name = text::pattern(&end.path(file));
            for (place, &at_call) in calls.iter().enumerate() {
                let (is_first, is_last) = (place == 0, place + 1 == calls.len());
                for is_delayed in [false].into_iter().chain(is_first.then_some(true)) {
                    let kind = kinds.entry((is_delayed, name.clone(), is_first, is_last));
                    kind.or_default().push(Filling { at_call, is_delayed });
                }
            }
        }
        let (mut kinds, rng) =
            (Vec::from_iter(kinds.into_values()), &mut run.seed.rng("full disk"));
        kinds.iter_mut().for_each(|it| it.shuffle(rng));
        kinds.sort_by_key(Vec::len);
        let (new_kinds, mut due) = (kinds.len(), Vec::from_iter(in_turns(kinds)));
        // Once each kind has been tried, every write is, before the other delayed errors.
        due[new_kinds..].sort_by_key(|it| it.is_delayed);
        Fillings { due: due.into(), new_kinds, writes: growing_calls.len() }
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub fn has_kinds_left(&self) -> bool {
        self.new_kinds > 0
    }

    /// Makes the next few. `plain` is a case of the run with enough space.
    pub fn record(&mut self, run: &Run<'_>, plain: &CrashCase) -> Result<Vec<Recorded>> {
        let batch = Vec::from_iter(self.due.drain(..BATCH.min(self.due.len())));
        self.new_kinds = self.new_kinds.saturating_sub(batch.len());
        record(run, plain, batch)
    }

    /// Tells the run of the writes that were not tried, and returns what that leaves of its reach.
    pub fn finish(&self, run: &Run<'_>) -> Reach {
        let (writes, left) = (self.writes, self.due.iter().filter(|it| !it.is_delayed).count());
        if writes == 0 {
            run.log.note("no write needed more space, so a full disk changes nothing");
        } else if left > 0 {
            let more = if run.scenario.crash.states.is_some() { "--states" } else { "--budget" };
            let tried = writes - left;
            run.log.note(format!(
                "the disk filled at {tried} of {writes} writes; more {more} would try more"
            ));
        }
        if self.is_empty() {
            Reach::EMPTY
        } else {
            Reach { kinds: self.new_kinds as u64, ..Reach::default() }
        }
    }
}

fn record(run: &Run<'_>, plain: &CrashCase, fillings: Vec<Filling>) -> Result<Vec<Recorded>> {
    let record = |filling| CommandRun::record(run, Background::Quiet, filling);
    let complete = |command: CommandRun| {
        let order =
            calls_of(&command.recorded.report.case).map(|it| order_of_files(it, &command.looks));
        command.with_history(run, &order.unwrap_or_default(), Some(plain))
    };
    let full = map_in_parallel(workers_for(run, plain), &fillings, |&it| {
        record(Some(it)).and_then(CommandRun::ended).and_then(complete)
    });
    let full = full.into_iter().collect::<Result<Vec<_>>>()?;
    let again = complete(record(None)?.succeeded()?)?.report.case;
    let mut recordings = Vec::new();
    for mut recorded in full {
        let own = recorded.report.case.history.clone();
        let Expected { strict, lenient } = expected([plain, &again], &recorded.report.case);
        let end = Observation { dump: Some(dump_after(&own)), ..Observation::default() };
        let violations = |history| judge(history, run.scenario.promise, Position::END, &end);
        let mut unclear = strict.ops[0]
            .writes
            .iter()
            .filter(|&(key, value)| lenient.ops[0].writes.get(key) != Some(value));
        match unclear
            .next()
            .filter(|_| violations(&lenient).is_empty() && !violations(&strict).is_empty())
        {
            Some((key, _)) => {
                run.log.tell(RunEvent::Doubted(Reason::VariesAfterFullDisk(text::one_line(key))))
            }
            None => {
                recorded.report.case.history = Arc::new(lenient);
                recordings.push(recorded);
            }
        }
    }
    Ok(recordings)
}

/// What the target shows at the end of a command's own history.
fn dump_after(history: &History) -> Dump {
    let writes = &history.ops[0].writes;
    let kept = history.start.iter().filter(|(key, _)| !writes.contains_key(*key));
    let written = writes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    kept.chain(written).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// What the command should have written in a run with a full disk. The two differ in the files of
/// which nothing tells whether they are whole.
struct Expected {
    strict: History,
    lenient: History,
}

fn expected(sound: [&CrashCase; 2], full: &CrashCase) -> Expected {
    let [first, second, own] = [sound[0], sound[1], full].map(|case| &case.history.ops[0].writes);
    let (sound_files, own_files) = (sound.map(written_files), written_files(full));
    // A name that only one of them has is made up anew each time.
    let mut strict: Writes = first
        .iter()
        .filter(|(key, _)| second.contains_key(*key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let (has_made_up_names, mut lenient) = (strict.len() < first.len(), strict.clone());
    for (key, value) in own.iter().filter(|(key, value)| is_path(key) && value.is_some()) {
        let varies = match strict.get(key) {
            Some(usual) => usual.is_some() && second[key] != *usual,
            None => has_made_up_names && !full.history.start.contains_key(key),
        };
        let usual = sound_files.each_ref().map(|files| files.get(key));
        match own_files.get(key) {
            _ if !varies => continue,
            Some(own) if own.is_cut_off(usual) => {
                _ = lenient.entry(key.clone()).or_insert(Some(WHOLE.to_owned()))
            }
            Some(own) if own.is_finished(usual) => {
                _ = (
                    strict.insert(key.clone(), value.clone()),
                    lenient.insert(key.clone(), value.clone()),
                )
            }
            _ => _ = lenient.insert(key.clone(), value.clone()),
        }
        strict.entry(key.clone()).or_insert(Some(WHOLE.to_owned()));
    }
    let history = |writes: Writes| {
        let facts = [sound[0], full]
            .map(|case| case.history.command.as_deref().cloned().unwrap_or_default());
        let [mut facts, own] = facts;
        let made_up = own.last_writes.into_keys().filter(|key| !first.contains_key(key));
        facts.last_writes.extend(made_up.map(|key| (key, Position::END)));
        let ops = vec![Op { writes, ..full.history.ops[0].clone() }];
        History { ops, command: Some(facts.into()), ..History::clone(&full.history) }
    };
    Expected { strict: history(strict), lenient: history(lenient) }
}

/// How one file was written.
#[derive(Default)]
struct Written {
    calls: u64,
    bytes: u64,
    /// Whether its last write was refused, wholly or in part.
    ends_in_refusal: bool,
    /// Whether it was written to after the disk had filled.
    is_late: bool,
}

impl Written {
    /// Whether it lacks bytes that a refusal has cost it. `usual` is from the runs with enough space.
    fn is_cut_off(&self, usual: [Option<&Written>; 2]) -> bool {
        let is_empty = self.bytes == 0 && usual.iter().all(|it| it.is_some_and(|it| it.bytes > 0));
        is_empty || self.ends_in_refusal
    }

    /// Whether it had all its writes before the disk filled.
    fn is_finished(&self, usual: [Option<&Written>; 2]) -> bool {
        !self.is_late && usual.iter().flatten().all(|it| it.calls == self.calls)
    }
}

/// Each file at the end of a recording, by its path.
fn written_files(case: &CrashCase) -> HashMap<String, Written> {
    let Some(recording) = calls_of(case) else { return HashMap::new() };
    let (mut files, filled) = (HashMap::<Inode, Written>::new(), recording.first_fault());
    for (at, call) in recording.calls() {
        let file = files.entry(call.inode).or_default();
        match &call.action {
            Action::Write { bytes, .. } => {
                (file.calls, file.bytes) = (file.calls + 1, file.bytes + (bytes.end - bytes.start));
                (file.ends_in_refusal, file.is_late) = (false, filled.is_some_and(|it| it < at));
            }
            Action::Fail { .. } => file.ends_in_refusal = true,
            _ => {}
        }
    }
    recording.ends()[0]
        .walk()
        .filter_map(|(path, inode)| Some((path, files.remove(&inode)?)))
        .collect()
}
