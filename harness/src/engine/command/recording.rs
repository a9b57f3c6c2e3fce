//! One recorded run of a command, and what the target shows before and after it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use crashfarm_core::{
    Background, Checks, CommandFacts, Conditions, CrashCase, Dump, History, Position, Reason,
    Recording, Volumes, error_patterns,
};

use super::observed;
use crate::disk::Looks;
use crate::engine::check::CheckResult;
use crate::engine::conditions::start_background;
use crate::engine::driver::{WorkloadResult, run_workload};
use crate::engine::options::{Purpose, WorkloadOptions};
use crate::engine::record::Recorded;
use crate::engine::run::Run;
use crate::target::Running;

pub struct CommandRun {
    pub recording: Recording,
    /// Its one operation has no writes yet.
    history: History,
    result: WorkloadResult,
    conditions: Conditions,
    /// The end of what it printed as errors, to append to a reason.
    log: String,
    /// How many of its calls needed more space on a posix volume.
    pub growing_calls: u64,
    /// What it looked at on a posix volume.
    pub looks: Looks,
    /// The paths outside the volume that it wrote or removed.
    pub changed_outside: Vec<String>,
}

/// What the target shows of volumes that no crash has touched.
#[derive(Clone)]
struct Shown {
    dump: Dump,
    errors: BTreeSet<String>,
    looks: Looks,
}

impl CommandRun {
    /// With `fills_at`, the volume fills up at that one of the calls that need more space.
    pub fn record(
        run: &Run<'_>,
        background: Background,
        fills_at: Option<u64>,
    ) -> Result<CommandRun> {
        let (prepared, scenario) = (run.prepared, run.prepared.scenario);
        let conditions = Conditions { background, ..Conditions::default() };
        let options =
            WorkloadOptions { conditions, ..WorkloadOptions::new(run.seed, Purpose::Recording) };
        run.with_retries(|| {
            prepared.with_session("running the command", &run.base, true, |session| {
                run.variation.hold_calls(run.prepared.scenario, session, background)?;
                start_background(scenario, session, &options)?;
                let recorder = session.recorder();
                fills_at.into_iter().try_for_each(|call| recorder.fill_at_call(0, call))?;
                let result =
                    run_workload(prepared, session, &mut Running::default(), Dump::new(), options)?;
                let (growing_calls, looks) = match recorder.is_posix() {
                    true => (recorder.growing_calls(0)?, recorder.looks(0)?),
                    false => Default::default(),
                };
                let (recording, history) = (session.end_recording()?, result.history()?);
                Ok(CommandRun {
                    recording,
                    history,
                    result,
                    conditions,
                    log: session.quote_log(),
                    growing_calls,
                    looks,
                    changed_outside: session.changed_paths()?,
                })
            })
        })
    }

    /// Fails unless the command has ended, however that was.
    pub fn ended(self) -> Result<CommandRun> {
        let cure = "\nit gets no keyboard and no network; if it is only slow, raise --timeout";
        if self.history.ops[0].end.is_none() { Err(self.failure(cure)) } else { Ok(self) }
    }

    pub fn succeeded(self) -> Result<CommandRun> {
        let ended = self.ended()?;
        let cure = ", so there is no result to compare crashes with";
        if ended.history.acks_before(Position::END) == 0 {
            Err(ended.failure(cure))
        } else {
            Ok(ended)
        }
    }

    fn failure(&self, cure: &str) -> anyhow::Error {
        let ending = self.result.first_refusal().unwrap_or_default();
        Reason::CommandFailed(format!("{ending}{cure}{}", self.log)).into()
    }

    /// Completes the history: the command wrote whatever differs after it. The volume keeps the
    /// files that `other`, a recording of the same command, has touched. `order` is from a run on a
    /// posix volume.
    pub fn with_history(
        self,
        run: &Run<'_>,
        order: &CommandFacts,
        other: Option<&Recording>,
    ) -> Result<Recorded> {
        let CommandRun { mut recording, mut history, result, conditions, .. } = self;
        let target = &run.prepared.scenario.target;
        if let Some(calls) = recording.as_posix().filter(|_| !target.runs_programs()) {
            recording =
                calls.without_untouched(other.and_then(Recording::as_posix).map(|it| &**it)).into();
        }
        let start = recording.volumes_at_start();
        let before = show(run, &start, "before the command")?;
        if target.runs_programs() && other.is_none() {
            let again = show(run, &start, "before the command")?;
            let why = "--dump prints something else each time, so no output could be right";
            ensure!(again.dump == before.dump, Reason::FailsWithoutCrash(why.to_owned()));
            let why = "--dump prints other errors each time; end it with 2>/dev/null if they do not matter";
            ensure!(again.errors == before.errors, Reason::FailsWithoutCrash(why.to_owned()));
        }
        // After a full disk, a failure is for the judge to hear of.
        let after = match show(run, &recording.volumes_at_end(), "after the command") {
            Err(error) if error.is::<Reason>() && recording.first_fault().is_some() => {
                before.clone()
            }
            shown => shown?,
        };
        if let Some(calls) = recording.as_posix().filter(|_| other.is_none())
            && let Some(judge) =
                run.prepared.scenario.target.sole_judge(run.prepared.scenario.promise)
            && ![&before, &after].iter().any(|it| observed::could_see_changes(calls, &it.looks))
            && calls
                .calls()
                .any(|(_, call)| call.action.changes_name() || call.action.changes_data())
        {
            run.results().add_reason(Reason::JudgeIsBlind(judge));
        }
        let (before, after, errors) = (before.dump, after.dump, &before.errors | &after.errors);
        let writes = &mut history.ops[0].writes;
        writes.extend(
            before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), None)),
        );
        let written = after.into_iter().filter(|(key, value)| before.get(key) != Some(value));
        writes.extend(written.map(|(key, value)| (key, Some(value))));

        // A file that `order` lacks has been moved into place, or has a name that is made up each time.
        let old_values: HashSet<&String> = before.values().collect();
        let last_writes = writes.iter().filter_map(|(path, value)| {
            let unknown = || (!old_values.contains(value.as_ref()?)).then_some(Position::END);
            Some((path.clone(), order.last_writes.get(path).copied().or_else(unknown)?))
        });
        let first_reads = order.first_reads.iter().filter(|(path, _)| writes.contains_key(*path));
        let facts = CommandFacts {
            first_reads: first_reads.map(|(path, at)| (path.clone(), *at)).collect(),
            last_writes: last_writes.collect(),
            usual_errors: Some(errors),
        };
        let history = History {
            start: before,
            file_rule: target.file_rule(),
            command: Some(facts.into()),
            ..history
        };
        let state = recording.keeping_all(recording.last_cut());
        let case = CrashCase { conditions, ..CrashCase::new(recording, Arc::new(history), state) };
        Ok(Recorded { case, creation: None, result, uncrashed: None })
    }
}

fn show(run: &Run<'_>, volumes: &Volumes, when: &str) -> Result<Shown> {
    run.with_retries(|| {
        run.prepared.with_session("reading the files", volumes, false, |session| {
            let (mut found, nothing) =
                (CheckResult::default(), (&History::default(), Position::END));
            run.prepared.inspect(
                session,
                &mut Running::default(),
                nothing,
                Checks::default(),
                &mut found,
            )?;
            if let Some(failure) = found.seen.failure {
                bail!(Reason::FailsWithoutCrash(format!("{when}, {failure}")));
            }
            let recorder = session.recorder();
            Ok(Shown {
                dump: found.seen.dump.unwrap_or_default(),
                errors: error_patterns(&found.seen.errors).collect(),
                looks: if recorder.is_posix() { recorder.looks(0)? } else { Looks::default() },
            })
        })
    })
}
