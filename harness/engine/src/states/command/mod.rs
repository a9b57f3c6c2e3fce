//! Crashing one command at its file calls, as `crashfarm check` does.
//!
//! Nobody says what the command should write. So its history is made afterwards, from what the
//! target shows before it and after it.

mod full_disk;
mod observed;
mod recording;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crashfarm_core::{
    Activity, Background, CommandFacts, CrashCase, FileRule, History, Reason, RunEvent, text,
};
use crashfarm_scenario::workload::WorkloadChoice;
use recording::CommandRun;

use super::interface::{Draw, Outlook, StateSource};
use super::queue::CaseQueue;
use super::recordings::enter;
use crate::check::Checker;
use crate::controls::{choose_machine, with_advice};
use crate::record::Recorded;
use crate::run::{Run, Variation};
use crate::volumes::base_volumes;

/// Each worker holds the files of a whole state, so a long recording gets fewer workers.
const EVENTS_IN_MEMORY_MAX: usize = 200_000;

/// The states of a command with enough space, and then those with a full disk, if that is asked for.
pub struct CommandStates {
    queue: CaseQueue,
    /// The end of a recording with enough space.
    plain: CrashCase,
    /// If the disk has yet to be filled, how many of the command's calls needed more space.
    growing_calls: Option<u64>,
    taken: u64,
    /// Whether the command changed nothing that is judged.
    is_idle: bool,
    /// Whether no state has been left out before `queue`.
    is_exhaustive: bool,
}

impl CommandStates {
    pub fn new(run: &Run<'_>) -> Result<CommandStates> {
        let scenario = run.scenario;
        let fills_disk = matches!(&scenario.workload, WorkloadChoice::Command(it) if it.disk_full);
        run.log.tell(RunEvent::Doing(Activity::Recording));
        let (observed, recordings) = if run.checker.needs_guest {
            let observed = observe_on_posix(run)?;
            let record = |&background| {
                CommandRun::record(run, background, None)?.succeeded()?.with_history(
                    run,
                    &observed.order,
                    None,
                )
            };
            let recordings = scenario.backgrounds().iter().map(record).collect::<Result<_>>()?;
            (observed, recordings)
        } else {
            observe(run).map(|(observed, recorded)| (observed, vec![recorded]))?
        };
        let plain = recordings[0].report.case.clone();
        run.log.tell(RunEvent::Shown(plain.clone()));
        let states = scenario.crash.states.div_ceil(if fills_disk { 2 } else { 1 });
        let queue = CaseQueue::new(scenario, run.seed, &recordings, states)?;
        enter(run, recordings);
        choose_machine(run, queue.remaining(), &plain);

        // A file that is written again as it was is at stake too, as is the data of a compaction.
        let History { start, ops, file_rule, .. } = &*plain.history;
        let is_at_stake = scenario.target.sole_judge(scenario.promise).is_some()
            || !ops[0].writes.is_empty()
            || observed.changed.iter().any(|path| start.contains_key(path));
        let is_idle = !queue.has_change || !is_at_stake;
        let must_be_whole = |path: &&String| {
            file_rule.is_some_and(|it| it != FileRule::Anything)
                && ops[0].writes.get(*path).is_some_and(Option::is_some)
        };
        if let Some(path) = observed.mapped.iter().find(must_be_whole) {
            run.log.tell(RunEvent::Doubted(Reason::EditedThroughMapping(text::one_line(path))));
        }
        let growing_calls = fills_disk.then_some(observed.growing_calls);
        Ok(CommandStates { queue, plain, growing_calls, taken: 0, is_idle, is_exhaustive: true })
    }

    /// Whether there is anything to test: a change that is judged, or else a finding.
    fn has_substance(&self, run: &Run<'_>) -> bool {
        !self.is_idle || !run.log.results().findings.is_empty()
    }

    fn fill_disk(&mut self, run: &Run<'_>, growing_calls: u64) -> Result<()> {
        run.log.tell(RunEvent::Doing(Activity::FillingDisk));
        let recordings = full_disk::record(run, &self.plain, growing_calls)?;
        if !recordings.is_empty() {
            self.is_exhaustive =
                self.queue.is_exhaustive() && recordings.len() as u64 >= growing_calls;
            let states = run.scenario.crash.states - self.taken;
            self.queue = CaseQueue::new(run.scenario, run.seed, &recordings, states)?;
            run.log.tell(RunEvent::Planned(self.queue.remaining()));
        }
        Ok(())
    }
}

impl StateSource for CommandStates {
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        let states = self.queue.remaining();
        let affordable = EVENTS_IN_MEMORY_MAX / self.plain.recording.entries().len().max(1);
        // An idle command's disk is filled only after a finding, so no state may still be under way.
        let waits = self.is_idle && self.growing_calls.is_some();
        let most = if waits { 1 } else { affordable.max(1) };
        let workers = run.workers_for(states + self.growing_calls.unwrap_or(0)).min(most);
        Outlook { states, workers, may_run_ahead: !waits }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Option<Draw>> {
        let mut case = self.queue.next();
        if case.is_none()
            && let Some(growing_calls) = self.growing_calls.take()
            && self.has_substance(run)
            && !run.is_over()
        {
            self.fill_disk(run, growing_calls)?;
            case = self.queue.next();
        }
        self.taken += u64::from(case.is_some());
        Ok(case.transpose()?.map(Draw::from))
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<bool> {
        ensure!(
            self.has_substance(run),
            Reason::CommandChangedNothing(run.scenario.mount_points().concat())
        );
        Ok(self.is_exhaustive && self.queue.is_exhaustive())
    }
}

/// What a run of the command on a posix volume has shown, which a disk does not show.
#[derive(Default)]
struct Observed {
    order: CommandFacts,
    /// The paths of the old files that it changed.
    changed: BTreeSet<String>,
    /// Those of them that it changed through a mapping.
    mapped: BTreeSet<String>,
    /// How many of its calls needed more space.
    growing_calls: u64,
}

/// Records the command on a posix volume, and tells of its work outside the folder.
fn observe(run: &Run<'_>) -> Result<(Observed, Recorded)> {
    let scenario = run.scenario;
    let command = CommandRun::record(run, Background::Quiet, None)?.succeeded()?;
    let calls = observed::calls_of(&command.recorded.report.case)
        .context("the volume is not a posix one")?;
    let (folder, outside) = (scenario.mount_points().concat(), &command.changed_outside);
    let escape = observed::escape(folder.as_ref(), calls, &command.looks, outside)
        .or_else(|| observed::moved_out(calls, &command.looks, outside));
    escape.into_iter().for_each(|reason| run.log.tell(RunEvent::Doubted(reason)));
    let is_old = |path: &&String| {
        scenario.guest.has_host_root() && Path::new(path).symlink_metadata().is_ok()
    };
    if let old @ [_, ..] = &Vec::from_iter(outside.iter().filter(is_old))[..] {
        run.log.note(format!(
            "not judged: the command also changes {} outside the folder, which no crash state shows; \
             `--dir` names a folder to watch",
            text::list(old)
        ));
    }
    let observed = Observed {
        order: observed::order_of_files(calls, &command.looks),
        changed: observed::changed_old_files(calls),
        mapped: observed::mapped_old_files(calls),
        growing_calls: command.growing_calls,
    };
    command.with_history(run, &observed.order, None).map(|recorded| (observed, recorded))
}

/// The same, for a command that is checked on a real filesystem.
fn observe_on_posix(run: &Run<'_>) -> Result<Observed> {
    let (engine, scenario) = (run.prepared.machines.engine, &run.scenario.on_posix(false));
    let checker =
        &Checker::new(engine, scenario, vec![engine.root_of(scenario)?], &run.limits.cancel);
    let (prepared, base) =
        (&checker.prepared, run.log.with_retries(|| base_volumes(&checker.prepared))?);
    let variation = Variation::default();
    observe(&Run { checker, prepared, scenario, base, variation, ..*run }).map(|it| it.0).or_else(
        |error| {
            let reason: Reason = error.downcast()?;
            let why = format!(
                "on a posix volume, where crashfarm learns what the command reads: {reason}"
            );
            run.log.tell(RunEvent::Doubted(with_advice(scenario, Reason::Harness(why))));
            Ok(Observed::default())
        },
    )
}
