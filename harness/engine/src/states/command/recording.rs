//! One recorded run of a command, and what the target shows before and after it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use crashfarm_core::{
    Background, Checks, CommandFacts, CrashCase, Dump, History, Inode, Position, Reason, RunEvent,
    Volumes, error_patterns,
};
use crashfarm_machine::Session;
use crashfarm_machine::disk::Looks;
use crashfarm_scenario::target::Running;

use super::observed;
use super::observed::calls_of;
use crate::controls::record_then;
use crate::record::{Purpose, Recorded, WorkloadOptions};
use crate::run::Run;

/// Each worker holds the files of a whole state, so a long recording gets fewer workers.
const EVENTS_IN_MEMORY_MAX: usize = 200_000;

/// How many workers a command gets, of which this is a case.
pub fn workers_for(run: &Run<'_>, case: &CrashCase) -> usize {
    run.workers().min(EVENTS_IN_MEMORY_MAX / case.recording.entries().len().max(1)).max(1)
}

pub struct CommandRun {
    /// The one operation of its history has no writes yet.
    pub recorded: Recorded,
    /// The end of what it printed as errors, to append to a reason.
    log: String,
    /// The file of each of its calls that needed more space on a posix volume.
    pub growing_calls: Vec<Inode>,
    /// What it looked at on a posix volume.
    pub looks: Looks,
    /// The paths outside the volume that it wrote or removed.
    pub changed_outside: Vec<String>,
}

/// When the volume fills up, and how the command hears of it.
#[derive(Clone, Copy)]
pub struct Filling {
    /// Which of the calls that need more space meets it.
    pub at_call: u64,
    /// Whether the write succeeds, and its file's close and next sync fail.
    pub is_delayed: bool,
}

/// What the target shows of volumes that no crash has touched.
#[derive(Clone, Default)]
struct Shown {
    dump: Dump,
    errors: BTreeSet<String>,
    looks: Looks,
}

impl CommandRun {
    pub fn record(
        run: &Run<'_>,
        background: Background,
        filling: Option<Filling>,
    ) -> Result<CommandRun> {
        let mut options = WorkloadOptions::new(run.seed, Purpose::Recording);
        options.conditions.background = background;
        let fill = |session: &Session| {
            let Some((volumes, filling)) = session.posix_volumes().zip(filling) else {
                return Ok(());
            };
            if filling.is_delayed {
                volumes.delay_errors(0)?;
            }
            volumes.fill_at_call(0, filling.at_call)
        };
        record_then(run, options, fill, |session, _, recorded| {
            let growing_calls =
                session.posix_volumes().map_or(Ok(Vec::new()), |it| it.growing_calls(0))?;
            let looks = looks(session)?;
            let (log, changed_outside) = (session.quote_log(), session.changed_paths()?);
            Ok(CommandRun { recorded, log, growing_calls, looks, changed_outside })
        })
    }

    /// Fails unless the command has ended, however that was.
    pub fn ended(self) -> Result<CommandRun> {
        let cure = "\nit gets no keyboard and no network; if it is only slow, raise --timeout";
        let has_ended = self.recorded.report.case.history.ops[0].end.is_some();
        if has_ended { Ok(self) } else { Err(self.failure(cure)) }
    }

    pub fn succeeded(self) -> Result<CommandRun> {
        let ended = self.ended()?;
        let cure = ", so there is no result to compare crashes with";
        if ended.recorded.report.case.history.acks_before(Position::END) == 0 {
            Err(ended.failure(cure))
        } else {
            Ok(ended)
        }
    }

    fn failure(&self, cure: &str) -> anyhow::Error {
        let ending = self.recorded.report.first_refusal.as_deref().unwrap_or_default();
        Reason::CommandFailed(format!("{ending}{cure}{}", self.log)).into()
    }

    /// Completes the history: the command wrote whatever differs after it. The volume keeps the
    /// files that `other`, a case of the same command, has touched. `order` is from a run on a
    /// posix volume.
    pub fn with_history(
        self,
        run: &Run<'_>,
        order: &CommandFacts,
        other: Option<&CrashCase>,
    ) -> Result<Recorded> {
        let (mut recorded, target) = (self.recorded, &run.scenario.target);
        let case = &mut recorded.report.case;
        if let Some(calls) = calls_of(case).filter(|_| !target.runs_programs()) {
            case.recording = calls.without_untouched(other.and_then(calls_of)).into();
            case.state = case.recording.last_state();
        }
        let (recording, mut history) = (&case.recording, History::clone(&case.history));
        let start = recording.volumes_at_start();
        // What is to be installed need not work before.
        let before = match show(run, &start, "before the command") {
            Err(error) if error.is::<Reason>() && target.runs_command_again() => Shown::default(),
            shown => shown?,
        };
        if target.runs_programs() && !target.runs_command_again() && other.is_none() {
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
        if let Some(calls) = calls_of(case).filter(|_| other.is_none())
            && let Some(judge) = target.sole_judge(run.scenario.promise)
            && ![&before, &after].iter().any(|it| observed::could_see_changes(calls, &it.looks))
            && calls
                .calls()
                .any(|(_, call)| call.action.changes_name() || call.action.changes_data())
        {
            run.log.tell(RunEvent::Doubted(Reason::JudgeIsBlind(judge)));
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
        let (file_rule, command) = (target.file_rule(), Some(facts.into()));
        case.history = Arc::new(History { start: before, file_rule, command, ..history });
        Ok(recorded)
    }
}

fn show(run: &Run<'_>, volumes: &Volumes, when: &str) -> Result<Shown> {
    run.log.with_retries(|| {
        run.prepared.machines.with_session("reading the files", volumes, false, |session| {
            let (running, nothing) =
                (&mut Running::default(), (&History::default(), Position::END));
            running.is_reference = true;
            let seen = crate::observe::inspect(
                run.prepared,
                session,
                running,
                nothing,
                Checks::default(),
            )?;
            if let Some(failure) = seen.failure {
                bail!(Reason::FailsWithoutCrash(format!("{when}, {failure}")));
            }
            let (errors, looks) = (error_patterns(&seen.errors).collect(), looks(session)?);
            Ok(Shown { dump: seen.dump.unwrap_or_default(), errors, looks })
        })
    })
}

/// What programs have looked at. A disk does not tell.
fn looks(session: &Session) -> Result<Looks> {
    session.posix_volumes().map_or(Ok(Looks::default()), |it| it.looks(0))
}
