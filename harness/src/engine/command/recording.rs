//! One recorded run of a command, and what the target shows before and after it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use crashfarm_core::{
    Background, Checks, Conditions, CrashCase, Dump, History, Position, Reason, Recording, Volumes,
};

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
                let growing_calls =
                    if recorder.is_posix() { recorder.growing_calls(0)? } else { 0 };
                let (recording, history) = (session.end_recording()?, result.history()?);
                Ok(CommandRun {
                    recording,
                    history,
                    result,
                    conditions,
                    log: session.quote_log(),
                    growing_calls,
                })
            })
        })
    }

    /// Fails unless the command has ended, however that was.
    pub fn ended(self) -> Result<CommandRun> {
        let cure = "\nit gets no input and no network; if it is only slow, raise --timeout";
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
    /// files that `other`, a recording of the same command, has touched.
    pub fn with_history(self, run: &Run<'_>, other: Option<&Recording>) -> Result<Recorded> {
        let CommandRun { mut recording, mut history, result, conditions, .. } = self;
        let target = &run.prepared.scenario.target;
        if let Some(calls) = recording.as_posix().filter(|_| !target.runs_programs()) {
            recording =
                calls.without_untouched(other.and_then(Recording::as_posix).map(|it| &**it)).into();
        }
        let start = recording.volumes_at_start();
        let before = show(run, &start, "before the command")?;
        if target.runs_programs() && other.is_none() {
            let is_steady = show(run, &start, "before the command")? == before;
            let why = "--dump prints something else each time, so no output could be right";
            ensure!(is_steady, Reason::FailsWithoutCrash(why.to_owned()));
        }
        // After a full disk, a failure is for the judge to hear of.
        let after = match show(run, &recording.volumes_at_end(), "after the command") {
            Err(error) if error.is::<Reason>() && recording.first_fault().is_some() => {
                before.clone()
            }
            shown => shown?,
        };
        let removed = before.keys().filter(|key| !after.contains_key(*key));
        history.ops[0].writes.extend(removed.map(|key| (key.clone(), None)));
        let written = after.into_iter().filter(|(key, value)| before.get(key) != Some(value));
        history.ops[0].writes.extend(written.map(|(key, value)| (key, Some(value))));
        let history = History { start: before, file_rule: target.file_rule(), ..history };
        let state = recording.keeping_all(recording.last_cut());
        let case = CrashCase { conditions, ..CrashCase::new(recording, Arc::new(history), state) };
        Ok(Recorded { case, creation: None, result, uncrashed: None })
    }
}

/// What the target shows of volumes that no crash has touched.
fn show(run: &Run<'_>, volumes: &Volumes, when: &str) -> Result<Dump> {
    run.with_retries(|| {
        run.prepared.with_session("reading the files", volumes, false, |session| {
            let mut found = CheckResult::default();
            run.prepared.inspect(
                session,
                &mut Running::default(),
                (&History::default(), Position::END),
                Checks::default(),
                &mut found,
            )?;
            if let Some(failure) = found.seen.failure {
                bail!(Reason::FailsWithoutCrash(format!("{when}, {failure}")));
            }
            Ok(found.seen.dump.unwrap_or_default())
        })
    })
}
