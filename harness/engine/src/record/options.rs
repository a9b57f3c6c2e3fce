//! The ways in which the workload is run.

use crashfarm_config::settings::CrashBy;
use crashfarm_core::posix::ForcedSync;
use crashfarm_core::{Conditions, Seed};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::{Batch, Sent, ValueSizes};
use std::time::Duration;

use super::play::Staging;

/// What one run of the workload is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To be crashed, with the scenario's steps and faults.
    Recording,
    /// To be crashed, with its steps and without its faults.
    RecordingWithoutFaults,
    /// To see that the scenario works. Nothing happens but the operations.
    DryRun,
    /// To see whether the target takes values of the largest size in the conditions.
    SizeProbe,
    /// To follow a recovery. Programs that take the operations are killed at the end.
    WriteAfterCrash,
}

/// What a recording begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "each says where `setup` comes")]
pub enum Start {
    /// The volumes as `setup` left them, synced from outside.
    AfterSetup,
    /// `setup`, and then a `sync`.
    SyncedSetup,
    /// `setup`, which must itself sync whatever later acks depend on.
    UnsyncedSetup,
}

#[derive(Clone, Copy)]
pub struct WorkloadOptions<'a> {
    pub seed: Seed,
    pub purpose: Purpose,
    /// Which of the run's recordings or rounds this is, from 0.
    pub turn: u64,
    /// The serial numbers of its operations, and so its new keys, begin after this.
    pub first_serial: u64,
    /// The workload is stopped after this many operations, if it has not ended.
    pub ops_max: u64,
    /// With this, it goes on beyond its own length, for so long or until `ops_max`.
    pub duration: Option<Duration>,
    /// How many operations a dry run counted.
    pub ops_seen: Option<u64>,
    pub conditions: Conditions,
    pub start: Start,
    /// The syncs that the guest makes on the target's behalf.
    pub forced_syncs: &'a [ForcedSync],
    /// Whether the target is shut down in good order before its recording ends.
    pub stops_target: bool,
    /// What it is to do, if it follows a recovery.
    pub batch: Option<Batch>,
    /// What the target was sent before that recovery.
    pub earlier: Option<Sent<'a>>,
    /// The faults of members that it has. It lasts as long as they do.
    pub staging: Option<&'a Staging<'a>>,
}

impl WorkloadOptions<'_> {
    pub fn new(seed: Seed, purpose: Purpose) -> Self {
        let (ops_max, conditions) = (u64::MAX, Conditions::default());
        WorkloadOptions {
            seed,
            purpose,
            turn: 0,
            first_serial: 0,
            ops_max,
            duration: None,
            ops_seen: None,
            conditions,
            start: Start::AfterSetup,
            forced_syncs: &[],
            stops_target: false,
            batch: None,
            earlier: None,
            staging: None,
        }
    }

    /// The options for a dry run with small values.
    pub fn of_dry_run(scenario: &Scenario, seed: Seed) -> Self {
        Self { ops_max: scenario.workload.dry_run_ops(), ..Self::new(seed, Purpose::DryRun) }
    }

    /// Whether it ends in a real crash.
    pub fn is_round(&self, scenario: &Scenario) -> bool {
        self.purpose == Purpose::Recording && scenario.crash.by != CrashBy::PowerCut
    }

    pub fn is_recording(&self) -> bool {
        matches!(self.purpose, Purpose::Recording | Purpose::RecordingWithoutFaults)
    }

    pub fn value_sizes(&self) -> ValueSizes {
        match self.conditions.value_bytes_max {
            None => ValueSizes::Small,
            Some(max) if self.purpose == Purpose::SizeProbe => ValueSizes::Probe { max },
            Some(max) => ValueSizes::Mixed { max },
        }
    }
}
