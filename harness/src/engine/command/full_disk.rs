//! Running a command again and again, with the disk filling up at each of its writes.
//!
//! Such a run cannot say what "new" is, since it may have written half a file. The run with enough
//! space says that, but for the files that come out differently each time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use crashfarm_core::{Action, Background, CrashCase, have_same_size};
use rand::seq::IteratorRandom;

use super::recording::CommandRun;
use crate::engine::record::Recorded;
use crate::engine::run::Run;
use crate::target::files::OUTPUT_KEY;

/// Each of these runs needs about this many states to be worth its time.
const STATES_PER_RUN: u64 = 5;

type Writes = BTreeMap<String, Option<String>>;

/// `plain` is a case of the run with enough space, in which `growing_calls` needed more of it.
pub fn record(run: &Run<'_>, plain: &CrashCase, growing_calls: u64) -> Result<Vec<Recorded>> {
    let affordable = (run.prepared.scenario.crash.states / 2 / STATES_PER_RUN).max(1);
    let mut calls = (0..growing_calls)
        .sample(&mut run.seed.rng("full disk"), affordable.min(growing_calls) as usize);
    calls.sort_unstable();
    if growing_calls == 0 {
        run.results()
            .add_note("no write needed more space, so a full disk changes nothing".to_owned());
        return Ok(Vec::new());
    } else if affordable < growing_calls {
        run.results().add_note(format!("the disk filled at {affordable} of {growing_calls} writes; more --states would try more"));
    }
    let record = |fills_at| CommandRun::record(run, Background::Quiet, fills_at);
    let again = record(None)?.succeeded()?.with_history(run, Some(&plain.recording))?.case;
    let mut recordings = Vec::new();
    for call in calls {
        let mut recorded =
            record(Some(call))?.ended()?.with_history(run, Some(&plain.recording))?;
        let writes = rightly_written(plain, &again, &recorded.case);
        Arc::make_mut(&mut recorded.case.history).ops[0].writes = writes;
        recordings.push(recorded);
    }
    Ok(recordings)
}

/// What the command should have written in `full`, going by two runs with enough space.
fn rightly_written(plain: &CrashCase, again: &CrashCase, full: &CrashCase) -> Writes {
    let [first, second, own] = [plain, again, full].map(|case| &case.history.ops[0].writes);
    let mut cut_off = BTreeSet::from([OUTPUT_KEY.to_owned()]);
    if let Some(recording) = full.recording.as_posix() {
        let failed =
            recording.calls().filter(|(_, call)| matches!(call.action, Action::Fail { .. }));
        cut_off.extend(failed.map(|(_, call)| recording.known_path(call)));
    }
    // A name that only one of them has is made up anew each time.
    let both = first.iter().filter(|(key, _)| second.contains_key(*key));
    let right = both.map(|(key, value)| {
        let own = own.get(key).and_then(Option::as_ref).filter(|own| {
            let has_size = value.as_ref().is_some_and(|value| have_same_size(own, value));
            let signs = [second[key] != *value, has_size, !cut_off.contains(key)];
            signs.into_iter().filter(|&is_sound| is_sound).count() >= 2
        });
        (key.clone(), own.or(value.as_ref()).cloned())
    });
    right.collect()
}
