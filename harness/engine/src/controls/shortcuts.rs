//! Keeping shortcuts honest. A fresh process must show the same: in a trial before the first state, for
//! each violation that would make a finding, and for a sample of the passes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use crashfarm_core::posix::digest;
use crashfarm_core::{CrashCase, Phase, Position, Reason, RunEvent, signature, text};
use crashfarm_machine::Shortcuts;

use crate::check::Checked;
use crate::prepared::Boot;
use crate::recover::Task;
use crate::run::Run;

/// Fewer states do not pay for the trial.
const STATES_MIN: u64 = 16;
/// A failure that took this share of a learnt timeout may be due to that, since a server gets no longer
/// to stop refusing work.
const SLOW_SHARE: u32 = 12;
/// A timeout in the trial costs only a shortcut, so it has this share of a learnt one.
const TRIAL_SHARE: u32 = 4;
/// The passes that are of the sample: these, and from the last on one in so many.
const FIRST_SAMPLED: [u64; 3] = [2, 16, 64];
const SAMPLE_EVERY: u64 = 256;

static OWNERS: AtomicU64 = AtomicU64::new(1);

/// What a check has shown, in so far as two of them must agree.
#[derive(PartialEq)]
struct Sight {
    signatures: BTreeSet<String>,
    /// Of the dump, and of what a recovery that passes has read.
    digest: u64,
}

impl Sight {
    fn of(checked: &Checked) -> Sight {
        let looks = if checked.passes() { &checked.looks[..] } else { &[] };
        let signatures = checked.violations().iter().map(|it| signature("", it)).collect();
        Sight { signatures, digest: digest(looks, checked.seen.dump.as_ref()) }
    }
}

fn is_slow(task: &Task, checked: &Checked) -> bool {
    let time = checked.judged.times.of_programs();
    matches!(task.boot, Boot::Quick(Some(patience)) if time >= patience / SLOW_SHARE)
}

fn check_again(run: &Run<'_>, task: &Task, boot: Boot) -> Result<Checked> {
    run.log.with_retries(|| run.checker.finish(&mut task.again(boot)))
}

/// How a check with shortcuts differs from one in a fresh process, if the shortcuts are to blame. They
/// are not if fresh processes differ from one time to the next too.
fn disagreement(
    run: &Run<'_>,
    task: &Task,
    quick: &Checked,
    fresh: &Checked,
) -> Result<Option<String>> {
    let is_to_blame = Sight::of(quick) != Sight::of(fresh)
        && Sight::of(&check_again(run, task, Boot::Warm)?) == Sight::of(fresh);
    Ok(is_to_blame.then(|| {
        let first = |checked: &Checked| Some(text::excerpt(&checked.violations().first()?.text()));
        match (first(quick), first(fresh)) {
            _ if quick.seen.dump.is_some()
                && fresh.seen.dump.is_some()
                && quick.seen.dump != fresh.seen.dump =>
            {
                "it shows other data than a fresh process".to_owned()
            }
            (Some(own), _) => format!("only it shows this: {own}"),
            (None, Some(other)) => format!("only a fresh process shows this: {other}"),
            (None, None) => "it reads other bytes than a fresh process".to_owned(),
        }
    }))
}

/// The states of the trial, each with what a fresh process has made of it.
struct Trial<'a> {
    run: &'a Run<'a>,
    states: Vec<(Task, Checked)>,
    /// A state with writes after its recovery, if the run has such.
    with_writes: Option<Task>,
    boot: Boot,
}

/// Decides which shortcuts a run takes. `uncrashed` is the end of a recording.
pub fn choose_shortcuts(run: &Run<'_>, uncrashed: &CrashCase) {
    let (machines, scenario) = (&run.prepared.machines, run.scenario);
    if machines.engine.options.fresh
        || machines.engine.sandbox_for(scenario).is_none()
        || scenario.usual_states() < STATES_MIN
        || machines.shortcuts.lock().is_some()
    {
        return;
    }
    let chosen = by_trial(run, uncrashed);
    tracing::debug!(?chosen, "chose the shortcuts");
    *machines.shortcuts.lock() = Some(chosen.ok().filter(|it| it.is_any()).unwrap_or_default());
}

fn by_trial(run: &Run<'_>, uncrashed: &CrashCase) -> Result<Shortcuts> {
    let scenario = run.scenario;
    let reopens = scenario.workload.can_reopen()
        && scenario.dumps_by_reads()
        && !scenario.target.abilities().has_server;
    let (trial, owner) =
        (Trial::new(run, uncrashed, reopens)?, OWNERS.fetch_add(1, Ordering::Relaxed));
    let mut chosen = Shortcuts { forks: true, hurries: true, reopens, owner };
    if trial.objection(chosen)?.is_some() {
        chosen = Shortcuts { owner, ..Shortcuts::default() };
        chosen.forks = trial.objection(Shortcuts { forks: true, ..chosen })?.is_none();
        chosen.hurries = trial.objection(Shortcuts { hurries: true, ..chosen })?.is_none();
        if reopens {
            let objection = trial.objection(Shortcuts { reopens, hurries: false, ..chosen })?;
            chosen.reopens = objection.is_none();
            objection.inspect(|why| {
                run.log.note(format!("each state got a new driver, since after `close` {why}"))
            });
        }
    }
    if chosen.reopens {
        run.log.note(
            "one driver served many states by `close` and `open`, so a flaw that only its first opening \
             has was tried in few; `--fresh`, or CRASHFARM_FRESH=1 in a test suite, starts one for each",
        );
    }
    Ok(chosen)
}

impl<'a> Trial<'a> {
    fn new(run: &'a Run<'a>, uncrashed: &CrashCase, reopens: bool) -> Result<Trial<'a>> {
        let staged = |case, is_watched| {
            let mut task = Task { is_watched, ..Task::quick(run.prepared, case) };
            run.log.with_retries(|| run.checker.stage(&mut task)).map(|()| task)
        };
        let (end, recording) = (uncrashed.without_more_writes(), &uncrashed.recording);
        // All keys are read from files that have none of them. A driver with a cache finds some.
        let start = CrashCase {
            phase: Phase::Recovery { depth: 1, workload_cut: Position::END },
            ..end.with_state(recording.keeping_all(recording.first_cut()))
        };
        let cases = reopens.then_some((start, false)).into_iter();
        let states = cases.chain([(end, run.scenario.is_posix())]).map(|(case, is_watched)| {
            let task = staged(case, is_watched)?;
            check_again(run, &task, Boot::Warm).map(|fresh| (task, fresh))
        });
        let states = states.collect::<Result<Vec<_>>>()?;
        let with_writes = uncrashed.checks.write_after.then(|| staged(uncrashed.clone(), false));
        let boot = Boot::Quick(run.checker.patience().map(|it| it / TRIAL_SHARE));
        Ok(Trial { run, states, with_writes: with_writes.transpose()?, boot })
    }

    /// What speaks against some shortcuts, as a sentence about the driver.
    fn objection(&self, shortcuts: Shortcuts) -> Result<Option<String>> {
        let run = self.run;
        *run.prepared.machines.shortcuts.lock() = Some(shortcuts);
        // A program's first start in a machine is always a fresh one.
        check_again(run, &self.states[self.states.len() - 1].0, self.boot)?;
        for (task, fresh) in &self.states {
            let quick = check_again(run, task, self.boot)?;
            if let objection @ Some(_) = disagreement(run, task, &quick, fresh)? {
                return Ok(objection);
            }
            if shortcuts.reopens && !quick.is_reopened && std::ptr::eq(task, &self.states[0].0) {
                return Ok(Some(
                    "it still has a file of a volume open, or has given no ack".to_owned(),
                ));
            }
        }
        let Some(task) = &self.with_writes else { return Ok(None) };
        let quick = check_again(run, task, self.boot)?;
        if quick.passes() {
            return Ok(None);
        }
        disagreement(run, task, &quick, &check_again(run, task, Boot::Warm)?)
    }
}

/// It has some of a run's states checked again in a fresh process.
#[derive(Default)]
pub struct SecondOpinions {
    /// How many have passed: plain ones, watched ones, and those two with more writes.
    passes: [AtomicU64; 4],
}

impl SecondOpinions {
    /// Returns what counts for a state. If the shortcuts are refuted, the run takes no more of them.
    pub fn review(&self, run: &Run<'_>, task: &Task, quick: Checked) -> Result<Checked> {
        let machines = &run.prepared.machines;
        let is_refuted = quick.shortcuts != machines.shortcuts_for(task.boot);
        let may_lack_time = !quick.passes() && is_slow(task, &quick);
        if !may_lack_time
            && !(quick.shortcuts.is_any() && (is_refuted || self.is_due(run, task, &quick)))
        {
            return Ok(quick);
        }
        let mut fresh = check_again(run, task, Boot::Warm)?;
        let is_void = is_refuted || may_lack_time && is_slow(task, &fresh);
        let how = if is_void { None } else { disagreement(run, task, &quick, &fresh)? };
        let counts = is_void || may_lack_time || how.is_some() || !fresh.passes();
        if let Some(reason) = how.map(Reason::ShortcutRefuted) {
            *machines.shortcuts.lock() = Some(Shortcuts::default());
            // The earlier passes prove nothing, but a violation of a fresh process stands.
            let tell = if fresh.passes() { RunEvent::Abandoned } else { RunEvent::Doubted };
            run.log.tell(tell(reason));
        }
        if !counts {
            return Ok(quick);
        }
        fresh.in_guest = quick.in_guest;
        Ok(fresh)
    }

    fn is_due(&self, run: &Run<'_>, task: &Task, quick: &Checked) -> bool {
        if !quick.passes() {
            let results = run.log.results();
            return quick
                .violations()
                .iter()
                .any(|it| results.finding_for(&task.case, it).is_none());
        }
        let sort = 2 * usize::from(task.case.checks.write_after) + usize::from(task.is_watched);
        let turn = self.passes[sort].fetch_add(1, Ordering::Relaxed) + 1;
        FIRST_SAMPLED.contains(&turn) || turn % SAMPLE_EVERY == FIRST_SAMPLED[2]
    }
}
