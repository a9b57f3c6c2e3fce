//! The faults of one recording, and proof that each one fired.

mod io_error;
mod space;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use crashfarm_agent::protocol::{Notice, Request};
use serde::{Deserialize, Serialize};

use super::Rig;
use crate::disk::{Event, Mark};
use crate::scenario::Fault;
use crate::seed::Seed;
use crate::vm::Session;
use crate::workload::{Ledger, Length, Pace};
use io_error::Injector;
use space::Shortage;

/// How many operations a workload with no length of its own does after its faults.
const OPS_AFTER_FAULTS: u64 = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultReport {
    pub fault: String,
    pub volume: Option<String>,
    /// How often it really happened.
    pub fired: u64,
    /// What the target did about it.
    pub effect: Option<Effect>,
    /// A line in which the target speaks of it.
    pub evidence: Option<String>,
}

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    KeptWorking,
    RefusedCleanly,
    Stopped,
    LostData,
}

impl std::fmt::Display for Effect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Effect::KeptWorking => "kept working",
            Effect::RefusedCleanly => "refused cleanly",
            Effect::Stopped => "stopped",
            Effect::LostData => "lost data",
        })
    }
}

/// What follows when the clients have stopped.
pub enum Next {
    Finish,
    /// Space comes back, and the same target gets more work.
    GoOn,
    /// Space comes back while the target is stopped.
    Restart,
}

/// What the guest has reported of each volume.
struct Notices {
    out_of_space: Vec<AtomicU64>,
    neighbour_syncs: Vec<AtomicU64>,
}

pub struct Faults<'a> {
    rig: &'a Rig<'a>,
    session: &'a Session,
    ledger: Arc<Ledger>,
    pace: Arc<Pace>,
    notices: Arc<Notices>,
    shortages: Vec<Shortage>,
    injector: Option<Arc<Injector>>,
    has_begun: bool,
    /// Whether the work that follows the faults has been measured out.
    is_winding_down: bool,
    has_stopped_target: bool,
}

impl<'a> Faults<'a> {
    pub fn none(
        rig: &'a Rig<'a>,
        session: &'a Session,
        ledger: &Arc<Ledger>,
        pace: &Arc<Pace>,
    ) -> Faults<'a> {
        let counters = || rig.scenario.volumes.iter().map(|_| AtomicU64::new(0)).collect();
        Faults {
            rig,
            session,
            ledger: ledger.clone(),
            pace: pace.clone(),
            notices: Arc::new(Notices { out_of_space: counters(), neighbour_syncs: counters() }),
            shortages: Vec::new(),
            injector: None,
            has_begun: false,
            is_winding_down: false,
            has_stopped_target: false,
        }
    }

    /// Sets the scenario's faults going.
    pub fn begin(&mut self, seed: Seed, expected_ops: u64) -> Result<()> {
        self.has_begun = true;
        self.listen()?;
        for (index, fault) in self.rig.scenario.faults.iter().enumerate() {
            match fault {
                Fault::DiskFull(config) => {
                    let volume = self.rig.volume_index(&config.volume);
                    self.shortages.push(Shortage::begin(
                        self.session,
                        volume,
                        config,
                        seed.rng(format_args!("fault {index}")),
                    )?);
                }
                Fault::NeighbourFsync(config) => {
                    let volume = self.rig.volume_index(&config.volume);
                    self.session.call(
                        "starting the neighbour",
                        Request::Neighbour { volume, every: config.every.0 },
                    )?;
                }
                Fault::IoError(_) | Fault::CrashInRecovery(_) => {}
            }
        }
        self.injector = Injector::new(self.rig, self.session, seed, expected_ops);
        self.session.recorder().sabotage(self.injector.clone().map(|injector| injector as _));
        Ok(())
    }

    fn listen(&self) -> Result<()> {
        let (recorder, notices) = (self.session.recorder().clone(), self.notices.clone());
        let count = |counters: &[AtomicU64], volume: usize| {
            counters.get(volume).map(|count| count.fetch_add(1, Ordering::SeqCst))
        };
        self.session.listen(move |notice| match notice {
            Notice::Dirty { kib } => drop(recorder.note(Event::Dirty { kib })),
            Notice::Files(batch) => recorder.note_files(batch),
            Notice::NeighbourSynced { volume } => drop(count(&notices.neighbour_syncs, volume)),
            Notice::OutOfSpace { volume } => {
                if count(&notices.out_of_space, volume) == Some(0) {
                    recorder.note(Event::Mark(Mark::OutOfSpace { volume }));
                }
            }
        });
        self.session.call("watching dirty memory", Request::WatchDirty).map(drop)
    }

    pub fn tick(&mut self) -> Result<()> {
        self.tick_shortages()?;
        let is_over = self.shortages.iter().all(Shortage::is_over)
            && self.injector.as_ref().is_none_or(|injector| injector.is_spent());
        if is_over && self.has_begun && !self.is_winding_down {
            self.is_winding_down = true;
            if self.rig.workload.length() == Length::UntilFault {
                self.pace.set_remaining(OPS_AFTER_FAULTS);
            }
        }
        Ok(())
    }

    /// Within how many operations the crash of a round may come. `None` while it must wait.
    pub fn ops_left_for_crash(&self, expected_ops: u64) -> Option<u64> {
        if !self.injector.as_ref().is_none_or(|injector| injector.has_all_fired()) {
            return None;
        }
        if !self.shortages.iter().all(Shortage::allows_crash) {
            return None;
        }
        Some(match self.rig.workload.length() {
            _ if !self.shortages.iter().all(Shortage::is_over) => 0,
            Length::Ops(_) => self.pace.remaining(),
            Length::UntilFault => OPS_AFTER_FAULTS,
            Length::OwnChoice => expected_ops.saturating_sub(self.pace.done()).max(1),
        })
    }

    /// Whether a fault has given the target cause to refuse work.
    pub fn has_hurt(&self) -> bool {
        self.has_failed_io() || self.shortages.iter().any(|shortage| self.ran_out(shortage))
    }

    /// A fault that fires after this would be one that the target never met.
    pub fn end(&self) {
        self.session.recorder().sabotage(None);
    }

    /// One for each of the scenario's faults, in order.
    pub fn reports(&self) -> Vec<FaultReport> {
        self.rig
            .scenario
            .faults
            .iter()
            .enumerate()
            .map(|(index, fault)| self.report(index, fault))
            .collect()
    }

    fn report(&self, index: usize, fault: &Fault) -> FaultReport {
        let count = |counters: &[AtomicU64], volume: &str| {
            counters[self.rig.volume_index(volume)].load(Ordering::SeqCst)
        };
        let (volume, fired, error) = match fault {
            Fault::DiskFull(config) => (
                Some(&config.volume),
                count(&self.notices.out_of_space, &config.volume).min(1),
                Some("No space left"),
            ),
            Fault::IoError(config) => (
                Some(&config.volume),
                self.injector.as_ref().map_or(0, |injector| injector.fired(index)),
                Some("Input/output error"),
            ),
            Fault::NeighbourFsync(config) => {
                (Some(&config.volume), count(&self.notices.neighbour_syncs, &config.volume), None)
            }
            Fault::CrashInRecovery(_) => (None, 0, None),
        };
        let error = error.filter(|_| fired > 0);
        let evidence = error.and_then(|error| {
            let said = self.session.log().text() + &self.ledger.complaints().join("\n");
            said.lines().find(|line| line.contains(error)).map(crate::text::excerpt)
        });
        FaultReport {
            fault: fault.name().to_owned(),
            volume: volume.cloned(),
            fired,
            effect: error.map(|_| self.effect()),
            evidence,
        }
    }

    fn effect(&self) -> Effect {
        if self.has_stopped_target {
            Effect::Stopped
        } else if self.ledger.has_refusals() {
            Effect::RefusedCleanly
        } else {
            Effect::KeptWorking
        }
    }

    fn has_failed_io(&self) -> bool {
        self.injector.as_ref().is_some_and(|injector| injector.has_fired())
    }

    fn ran_out(&self, shortage: &Shortage) -> bool {
        self.notices.out_of_space[shortage.volume].load(Ordering::SeqCst) > 0
    }
}
