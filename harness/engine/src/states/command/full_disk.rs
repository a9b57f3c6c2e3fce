//! Running a command again and again, with the disk filling up at each of its writes. For each file,
//! it is also run with that error delayed until the file is closed or synced.
//!
//! Such a run cannot say what "new" is, since it may have written half a file. Two runs with enough
//! space say that: one before it and one after, so that a time in a file differs between them if it
//! can differ at all. A file that differs so is judged by its calls, or else the check is inconclusive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use crashfarm_core::is_path;
use crashfarm_core::{
    Action, Background, CrashCase, Dump, History, Inode, Observation, Op, Position, Reason,
    RunEvent, judge, text,
};
use rand::seq::IteratorRandom;

use super::observed::{calls_of, order_of_files};
use super::recording::{CommandRun, Filling};
use crate::record::Recorded;
use crate::run::Run;

/// Each of these runs needs about this many states to be worth its time.
const STATES_PER_RUN: u64 = 5;

/// The value of a file that was cut off, and that no run with enough space has under its name.
const WHOLE: &str = "the whole file";

type Writes = BTreeMap<String, Option<String>>;

/// `plain` is a case of the run with enough space, in which `growing_calls` needed more of it.
pub fn record(run: &Run<'_>, plain: &CrashCase, growing_calls: u64) -> Result<Vec<Recorded>> {
    let affordable = (run.scenario.crash.states / 2 / STATES_PER_RUN).max(1);
    let mut calls = (0..growing_calls)
        .sample(&mut run.seed.rng("full disk"), affordable.min(growing_calls) as usize);
    calls.sort_unstable();
    if growing_calls == 0 {
        run.log.note("no write needed more space, so a full disk changes nothing");
        return Ok(Vec::new());
    } else if affordable < growing_calls {
        run.log.note(format!("the disk filled at {affordable} of {growing_calls} writes; more --states would try more"));
    }
    let record = |filling| CommandRun::record(run, Background::Quiet, filling);
    let complete = |command: CommandRun| {
        let order =
            calls_of(&command.recorded.report.case).map(|it| order_of_files(it, &command.looks));
        command.with_history(run, &order.unwrap_or_default(), Some(plain))
    };
    let fill =
        |at_call, is_delayed| complete(record(Some(Filling { at_call, is_delayed }))?.ended()?);
    let (mut full, mut refused_files) = (Vec::new(), HashSet::new());
    for call in calls {
        let at_once = fill(call, false)?;
        let is_new = refused_files.insert(refused_file(&at_once.report.case));
        full.push(at_once);
        full.extend(is_new.then(|| fill(call, true)).transpose()?);
    }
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

/// The file whose call the full disk refused first.
fn refused_file(case: &CrashCase) -> Option<Inode> {
    let mut calls = calls_of(case)?.calls().map(|(_, call)| call);
    calls.find(|call| matches!(call.action, Action::Fail { .. })).map(|call| call.inode)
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
