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
    Activity, Background, CommandFacts, CrashCase, FileRule, History, Reach, Reason, RunEvent, text,
};
use crashfarm_scenario::workload::WorkloadChoice;
use full_disk::Fillings;
use recording::{CommandRun, workers_for};

use super::interface::{Next, Outcome, Outlook, StateSource};
use super::queue::{CaseQueue, Role};
use super::recordings::enter;
use crate::check::Checker;
use crate::controls::{choose_machine, with_advice};
use crate::record::Recorded;
use crate::run::{Run, Variation};
use crate::volumes::base_volumes;

/// The states of a command with enough space, and then those with a full disk, if that is asked for.
pub struct CommandStates {
    queue: CaseQueue,
    /// The end of a recording with enough space.
    plain: CrashCase,
    fillings: Option<Fillings>,
    has_filled: bool,
    /// The worst that a state with a full disk has shown.
    worst_when_full: Option<WhenFull>,
    taken: u64,
    /// Whether the command changed nothing that is judged.
    is_idle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WhenFull {
    Passes,
    FailsAtCrash,
    Fails,
}

impl WhenFull {
    fn of(Outcome { case, checked, .. }: &Outcome<'_>) -> Option<WhenFull> {
        let mut later = case.recording.calls().filter(|(at, _)| *at >= case.state.cut);
        let is_crash = !case.state.lost_calls().is_empty()
            || later.any(|(_, it)| it.action.changes_data() || it.action.changes_name());
        case.follows_fault().then_some(match (checked.passes(), is_crash) {
            (true, _) => WhenFull::Passes,
            (false, true) => WhenFull::FailsAtCrash,
            (false, false) => WhenFull::Fails,
        })
    }

    fn words(worst: Option<WhenFull>) -> &'static str {
        match worst {
            None => "no state with a full disk was checked",
            Some(WhenFull::Passes) => "no state with a full disk has failed",
            Some(WhenFull::FailsAtCrash) => "with a full disk, only a crash has done harm",
            Some(WhenFull::Fails) => "it fails with a full disk even if nothing crashes",
        }
    }
}

impl CommandStates {
    pub fn new(run: &Run<'_>) -> Result<CommandStates> {
        let scenario = run.scenario;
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
        let queue = CaseQueue::of(run, &recordings)?;
        enter(run, recordings);
        choose_machine(run, &plain);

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
        let fillings = fills_disk(run).then_some(observed.fillings);
        let (has_filled, worst_when_full, taken) = Default::default();
        Ok(CommandStates { queue, plain, fillings, has_filled, worst_when_full, taken, is_idle })
    }

    /// Whether there is anything to test: a change that is judged, or else a finding.
    fn has_substance(&self, run: &Run<'_>) -> bool {
        !self.is_idle || !run.log.results().findings.is_empty()
    }

    /// Makes more recordings with a full disk, and returns whether any were due.
    fn fill_disk(&mut self, run: &Run<'_>) -> Result<bool> {
        let has_substance = self.has_substance(run);
        let Some(fillings) = self.fillings.as_mut().filter(|it| has_substance && !it.is_empty())
        else {
            return Ok(false);
        };
        if !std::mem::replace(&mut self.has_filled, true) {
            run.log.tell(RunEvent::Doing(Activity::FillingDisk));
        }
        for recorded in fillings.record(run, &self.plain)? {
            self.queue.add(run, recorded.report.case, Role::Workload, None)?;
        }
        Ok(true)
    }
}

impl StateSource for CommandStates {
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        Outlook { workers: workers_for(run, &self.plain), may_run_ahead: true }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        // With a low cap, the kinds of window with enough space would leave no state for a full disk.
        let is_late = !self.has_filled && self.taken >= run.scenario.usual_states().div_ceil(2);
        if (is_late || !self.queue.has_kinds_left()) && !self.is_idle {
            self.fill_disk(run)?;
        }
        Ok(match self.queue.next(run)? {
            Next::End if self.fill_disk(run)? => Next::Later,
            next => {
                self.taken += u64::from(matches!(next, Next::State(_)));
                next
            }
        })
    }

    fn has_kinds_left(&self) -> bool {
        self.queue.has_kinds_left() || self.fillings.as_ref().is_some_and(Fillings::has_kinds_left)
    }

    fn learn(&mut self, run: &Run<'_>, outcome: &Outcome<'_>) -> Result<()> {
        self.worst_when_full = self.worst_when_full.max(WhenFull::of(outcome));
        self.queue.learn(run, outcome)
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<Reach> {
        ensure!(
            self.has_substance(run),
            Reason::CommandChangedNothing(run.scenario.mount_points().concat())
        );
        if self.fillings.is_some() && !run.log.results().findings.is_empty() {
            run.log.note(WhenFull::words(self.worst_when_full));
        }
        let unfilled = self.fillings.as_ref().map_or(Reach::EMPTY, |it| it.finish(run));
        Ok(self.queue.finish(run)?.and(unfilled))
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
    fillings: Fillings,
}

fn fills_disk(run: &Run<'_>) -> bool {
    matches!(&run.scenario.workload, WorkloadChoice::Command(it) if it.disk_full)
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
        fillings: match fills_disk(run) {
            true => Fillings::new(run, &command.growing_calls, &calls.ends()[0]),
            false => Fillings::default(),
        },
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
