//! Doing the runs of a plan, side by side, and entering each in the results as it ends.
//!
//! A run that was cut short is never entered as a pass. An outcome holds its recordings, so it
//! lives only until it is stored.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::memory;
use super::queue::{Order, Queue};
use crate::report::detail::Detail;
use crate::report::folder::{Files, Folder};
use crate::report::summary::Entry;
use crate::report::terminal::{self, Meter, say};
use crate::run::{self, Allowance, Farm, Outcome, Verdict};
use crate::scenario::{Expect, Scenario};
use crate::{finding, vm};

/// After the budget, runs have this long to confirm and store what they found. Then their guests
/// are killed.
const GRACE: Duration = Duration::from_secs(10);

pub struct Campaign<'a> {
    pub farm: &'a Farm,
    /// Those of the folder's plan, in its order.
    pub scenarios: &'a [Scenario],
    pub folder: &'a Folder,
    /// For all sittings together, if the folder is resumed.
    pub budget: Option<Duration>,
    /// At most this many runs are under way at once.
    pub lanes_max: usize,
    /// The `--shrink` argument.
    pub shrink: Option<Duration>,
}

/// How a sitting ended.
pub struct Ending {
    /// Whether the runs or the budget were used up.
    pub is_finished: bool,
    pub notes: Vec<String>,
    /// Why the results could not be written.
    pub failure: Option<anyhow::Error>,
}

struct Sitting {
    queue: Queue,
    notes: Vec<String>,
    failure: Option<anyhow::Error>,
    was_stopped: bool,
}

impl Campaign<'_> {
    pub fn run(&self) -> Ending {
        memory::limit_hoarding();
        let (plan, earlier) = (self.folder.plan(), self.folder.entries());
        let settled = earlier.iter().filter(|entry| entry.is_settled()).count();
        let runs_left = plan.runs().saturating_sub(settled as u64);
        // A run has work for only one guest while it records, so whole runs share the cores best.
        let lanes = runs_left.clamp(1, self.lanes_max as u64) as usize;
        let time_left = self.budget.map(|budget| budget.saturating_sub(self.folder.time_spent()));
        let allowance = Allowance {
            workers: (self.farm.options().jobs / lanes).max(1),
            deadline: time_left.and_then(|left| Instant::now().checked_add(left)),
        };
        let order = if self.budget.is_some() { Order::Fair } else { Order::Listed };
        let queue = Queue::new(plan, order, &earlier);
        let sitting =
            Mutex::new(Sitting { queue, notes: Vec::new(), failure: None, was_stopped: false });

        let (working, all_ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            for working in vec![working; lanes] {
                let sitting = &sitting;
                scope.spawn(move || {
                    self.work(sitting, allowance);
                    drop(working);
                });
            }
            let patience = allowance.time_left().saturating_add(GRACE);
            if all_ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                vm::interrupt();
            }
        });

        let Sitting { queue, mut notes, failure, was_stopped } = sitting.into_inner();
        notes.extend(queue.set_aside().map(|(scenario, strikes)| {
            let name = &self.scenarios[scenario].name;
            format!("{name} was set aside after {strikes} inconclusive runs in a row")
        }));
        let is_finished = failure.is_none() && (!was_stopped || allowance.is_spent());
        Ending { is_finished, notes, failure }
    }

    /// One lane: run after run, until there is none or no time.
    fn work(&self, sitting: &Mutex<Sitting>, allowance: Allowance) {
        loop {
            memory::release();
            let Some((index, seed)) = sitting.lock().queue.take() else { return };
            if vm::is_interrupted() || allowance.is_spent() {
                sitting.lock().was_stopped = true;
                return;
            }
            let (scenario, began) = (&self.scenarios[index], Instant::now());
            let meter = Meter::new(&scenario.name, seed.0);
            let outcome = run::run(self.farm, scenario, seed, allowance, &|step| meter.show(step));
            drop(meter);
            let is_kept = is_worth_keeping(&outcome);
            let stored = if is_kept { self.enter(&outcome, allowance) } else { Ok(()) };

            let mut sitting = sitting.lock();
            let verdict = (!outcome.is_cut_short()).then(|| outcome.verdict());
            sitting.queue.charge(index, began.elapsed().as_secs_f64(), verdict);
            sitting.was_stopped |= outcome.is_cut_short();
            if !is_kept {
                let name = &scenario.name;
                sitting.notes.push(format!("{name} (seed {}) was cut short and left out", seed.0));
            }
            if let Err(error) = stored {
                // Results that cannot be kept are not worth waiting for.
                sitting.failure.get_or_insert(error);
                vm::interrupt();
            }
        }
    }

    fn enter(&self, outcome: &Outcome, allowance: Allowance) -> Result<()> {
        let mut entry = Entry::new(outcome, vec![String::new(); outcome.findings.len()]);
        if let Some(earlier) = self.folder.entry(&entry.name, entry.seed) {
            entry.retries += earlier.retries + u64::from(earlier.verdict == Verdict::Inconclusive);
            // Guests are not deterministic, and a second try does not undo what the first saw.
            if entry.findings.is_empty() && !earlier.findings.is_empty() {
                let entry = Entry { cut_short: false, retries: entry.retries, ..earlier };
                say(&format!("{}\n  as found before; not seen again", terminal::headline(&entry)));
                return self.folder.add(entry);
            }
        }
        self.folder.store(&mut entry, &Fresh { campaign: self, outcome, allowance });
        say(&terminal::outcome(outcome, &entry, self.folder.path()));
        self.folder.add(entry)
    }
}

/// A part of a run proves no pass, nor that the kind which it expects would not have come.
fn is_worth_keeping(outcome: &Outcome) -> bool {
    let is_decided = outcome.scenario.expect == Expect::Pass || outcome.is_as_expected();
    !outcome.is_cut_short() || !outcome.findings.is_empty() && is_decided
}

/// The files of a run that has just ended.
struct Fresh<'a> {
    campaign: &'a Campaign<'a>,
    outcome: &'a Outcome,
    allowance: Allowance,
}

impl Files for Fresh<'_> {
    fn store_finding(&self, index: usize, path: &str) -> Result<()> {
        let Campaign { farm, folder, shrink, .. } = *self.campaign;
        let time_left = self.allowance.time_left();
        let shrink = finding::shrink_budget(shrink, self.outcome)
            .map(|budget| budget.min(time_left))
            .filter(|budget| !budget.is_zero() && !vm::is_interrupted());
        let found = &self.outcome.findings[index];
        finding::store(farm, self.outcome, found, folder.path(), path, shrink)
    }

    fn detail(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(serde_json::to_vec(&Detail::new(self.outcome))?))
    }
}
