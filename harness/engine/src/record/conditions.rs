//! The conditions under which a run makes its recordings.
//!
//! No one recording shows every bug. A journal commit exposes a file that is replaced unsafely,
//! and hides a directory that was never synced. Early writeback exposes a page that overtakes its
//! log, and hides a missing fsync. So the states of a run are shared among several.

use anyhow::Result;
use crashfarm_core::{Background, Conditions, CrashCase, Phase, Promise};
use crashfarm_machine::Session;
use crashfarm_scenario::workload::Length;
use crashfarm_scenario::{Scenario, SetupKind, setup_kind};

use super::options::{Start, WorkloadOptions};

/// A further recording is made only if each gets about this many states.
const STATES_PER_RECORDING_MIN: u64 = 4;
/// A long run makes its set of recordings again, with other rates, for each this many states.
const STATES_PER_SET: u64 = 500;
const SETS_MAX: u64 = 4;

/// One recording that is to be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecordingPlan {
    pub background: Background,
    /// Whether it mixes in large values, if the target takes any.
    pub has_large_values: bool,
    pub start: Start,
}

impl RecordingPlan {
    /// Whether a case may be of such a recording.
    pub fn could_give(self, case: &CrashCase) -> bool {
        let Conditions { background, value_bytes_max, is_setup_unsynced, .. } = case.conditions;
        self.background == background
            && self.has_large_values == value_bytes_max.is_some()
            && (self.start == Start::UnsyncedSetup) == is_setup_unsynced
            && (self.start != Start::AfterSetup || case.phase != Phase::Setup)
    }
}

/// The recordings of a run with power cuts. The first is the plainest.
pub fn plan_recordings(scenario: &Scenario) -> Vec<RecordingPlan> {
    let (crash, sizes_vary) = (&scenario.crash, scenario.workload.takes_any_value_size());
    let needs_data = scenario.faults.iter().any(|fault| fault.needs_data());
    let is_setup_crashed = crashes_creation(scenario) && setup_kind(scenario) != SetupKind::Glue;
    let synced_if = |wanted: bool| if wanted { Start::SyncedSetup } else { Start::AfterSetup };
    let asked = synced_if(crash.during_setup == Some(true));
    let unsynced =
        if leaves_setup_unsynced(scenario) { Start::UnsyncedSetup } else { Start::AfterSetup };
    let plan = |background, is_large: bool, start| RecordingPlan {
        background,
        has_large_values: sizes_vary && (is_large || needs_data),
        start,
    };
    let mut plans = vec![
        plan(Background::Quiet, false, asked),
        plan(
            Background::JournalCommits,
            true,
            synced_if(is_setup_crashed || asked == Start::SyncedSetup),
        ),
        plan(Background::EarlyWriteback, false, Start::AfterSetup),
    ];
    if sizes_vary || unsynced == Start::UnsyncedSetup {
        plans.push(plan(Background::Quiet, true, unsynced));
    }
    // Without disks, the second recording is still worth its large values and its setup.
    if scenario.is_posix() {
        plans[1].background = Background::Quiet;
        plans.remove(2);
        plans.dedup();
    }
    plans.retain(|plan| scenario.backgrounds().contains(&plan.background));
    if asked == Start::SyncedSetup {
        plans[0].start = asked;
    }
    // A script gets no seed, so with no disk and no fault it would only do the same again.
    let is_same_again = scenario.is_posix()
        && scenario.faults.is_empty()
        && scenario.workload.length() == Length::SelfPaced;
    let states = scenario.usual_states();
    let sets = if is_same_again { 1 } else { states.div_ceil(STATES_PER_SET).min(SETS_MAX) };
    let mut plans = plans.repeat(sets as usize);
    plans.truncate((states / STATES_PER_RECORDING_MIN).max(1) as usize);
    plans
}

/// Whether one recording leaves it to `setup` to sync what it writes.
fn leaves_setup_unsynced(scenario: &Scenario) -> bool {
    let is_synced = scenario.crash.sync_setup.unwrap_or(setup_kind(scenario) != SetupKind::Own);
    // Only `durable` says that an ack makes safe all that it depends on.
    !is_synced && crashes_creation(scenario) && scenario.promise == Promise::Durable
}

/// What a run must say if it could not tell whether a `setup` has to sync its own files.
pub fn note_on_setup(scenario: &Scenario) -> Option<String> {
    let is_open = scenario.crash.sync_setup.is_none() && setup_kind(scenario) == SetupKind::Mixed;
    (is_open && crashes_creation(scenario) && scenario.promise == Promise::Durable).then(|| {
        "crashfarm synced what `setup` wrote, so a sync that `setup` lacks was not tested; \
         `crash.sync_setup: false` tests that, and `true` ends this note"
            .to_owned()
    })
}

/// Whether the target is crashed, without being asked, while it first makes its files. Before a
/// step that starts the promise, a scenario promises nothing at all.
pub fn crashes_creation(scenario: &Scenario) -> bool {
    scenario.crash.during_setup != Some(false) && !has_promise_step(scenario)
}

fn has_promise_step(scenario: &Scenario) -> bool {
    scenario.steps.iter().any(|step| step.promise_starts)
}

/// Starts the background, unless a step starts the promise: until then it could only hide bugs.
pub fn start_background_early(
    scenario: &Scenario,
    session: &Session,
    options: &WorkloadOptions<'_>,
) -> Result<()> {
    if has_promise_step(scenario) { Ok(()) } else { start_background(scenario, session, options) }
}

pub fn start_background(
    scenario: &Scenario,
    session: &Session,
    options: &WorkloadOptions<'_>,
) -> Result<()> {
    let seed = options.seed.derive(format_args!("background {}", options.turn));
    let commit = |volume| session.commit_journal(volume, false, seed.derive(volume).0);
    match options.conditions.background {
        Background::Quiet => Ok(()),
        Background::JournalCommits => (0..scenario.volumes.len()).try_for_each(commit),
        Background::EarlyWriteback => session.write_back_early(seed.0),
    }
}
