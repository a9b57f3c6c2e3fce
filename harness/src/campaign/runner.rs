//! Doing the runs of a plan in parallel, and storing each in the results as it ends.
//!
//! A run that was cut short is never stored as a pass. An outcome holds its recordings, so it is
//! dropped as soon as it is stored.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_config::cancel::Cancel;
use crashfarm_core::Verdict;
use crashfarm_engine::{Engine, RunLimits};
use crashfarm_results::queue::{Order, Queue};
use crashfarm_results::report::terminal;
use crashfarm_results::report::terminal::EndedRun;
use crashfarm_results::stored::Origin;
use crashfarm_results::{ResultsFolder, RunEntry};
use crashfarm_scenario::{RunOutcome, Scenario};
use parking_lot::Mutex;

use super::memory;
use super::new_run::NewRunFiles;
use crate::console::{ProgressMeter, say};

/// After the budget, runs have this long to confirm and store what they found. Then their guests
/// are killed.
const GRACE: Duration = Duration::from_secs(10);

/// The runs of one invocation, and all that they need.
#[derive(Clone, Copy)]
pub struct Campaign<'a> {
    pub engine: &'a Engine,
    pub cancel: &'a Cancel,
    /// The scenarios of the folder's plan, in its order.
    pub scenarios: &'a [Scenario],
    /// What they were loaded from, if they were.
    pub origin: Option<&'a Origin>,
    pub folder: &'a ResultsFolder,
    /// The time for this invocation and the earlier ones together, if the folder is resumed.
    pub budget: Option<Duration>,
    /// At most this many runs are under way at once.
    pub parallel_runs_max: usize,

    /// Whether the progress of each run is shown off a terminal too.
    pub logs_progress: bool,
    /// Is told of each run once it is stored.
    pub on_run: &'a (dyn Fn(&EndedRun<'_>) + Sync),
}

/// How an invocation ended.
pub struct Ending {
    /// Whether the runs or the budget were used up.
    pub is_finished: bool,
    pub notes: Vec<String>,
    /// Why the results could not be written.
    pub failure: Option<anyhow::Error>,
}

struct Invocation {
    queue: Queue,
    notes: Vec<String>,
    failure: Option<anyhow::Error>,
    was_stopped: bool,
}

impl Campaign<'_> {
    pub fn run(&self) -> Ending {
        memory::limit_free_memory();
        let (plan, earlier) = (self.folder.plan(), self.folder.entries());
        let settled = earlier.iter().filter(|entry| entry.is_settled()).count();
        let runs_left = plan.runs().saturating_sub(settled as u64);
        // A run has work for only one guest while it records, so whole runs share the cores best.
        let parallel_runs = runs_left.clamp(1, self.parallel_runs_max as u64) as usize;
        let time_left = self.budget.map(|budget| budget.saturating_sub(self.folder.time_spent()));
        let limits = RunLimits {
            workers: (self.engine.options.jobs / parallel_runs).max(1),
            cancel: self.cancel.clone(),
            deadline: time_left.and_then(|left| Instant::now().checked_add(left)),
        };
        let order = if self.budget.is_some() { Order::Fair } else { Order::Listed };
        let queue = Queue::new(plan, order, &earlier);
        let invocation =
            Mutex::new(Invocation { queue, notes: Vec::new(), failure: None, was_stopped: false });

        let (working, all_ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            for working in vec![working; parallel_runs] {
                let (invocation, limits) = (&invocation, &limits);
                scope.spawn(move || {
                    self.work(invocation, limits);
                    drop(working);
                });
            }
            let timeout = limits.time_left().saturating_add(GRACE);
            if all_ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                self.cancel.cancel();
            }
        });

        let Invocation { queue, mut notes, failure, was_stopped } = invocation.into_inner();
        notes.extend(queue.set_aside().map(|(scenario, inconclusive_in_a_row)| {
            let name = &self.scenarios[scenario].name;
            format!("{name} was set aside after {inconclusive_in_a_row} inconclusive runs in a row")
        }));
        let is_finished = failure.is_none() && (!was_stopped || limits.is_spent());
        Ending { is_finished, notes, failure }
    }

    /// Does one run after another on this thread, until no run or no time is left.
    fn work(&self, invocation: &Mutex<Invocation>, limits: &RunLimits) {
        loop {
            memory::release();
            let Some((index, seed)) = invocation.lock().queue.take() else { return };
            if self.cancel.is_cancelled() || limits.is_spent() {
                invocation.lock().was_stopped = true;
                return;
            }
            let (scenario, began) = (&self.scenarios[index], Instant::now());
            let meter = ProgressMeter::new(&scenario.name, seed.0, self.logs_progress);
            let outcome =
                crashfarm_engine::run(self.engine, scenario, seed, limits, &|it| meter.show(it));
            let is_kept = outcome.results.is_worth_keeping();
            if is_kept {
                meter.hint("shrinking and storing what it found");
            }
            let stored = if is_kept { self.store_run(&outcome, limits) } else { Ok(()) };

            drop(meter);
            let mut invocation = invocation.lock();
            let verdict = (!outcome.results.is_cut_short()).then(|| outcome.results.verdict());
            invocation.queue.finish_run(index, began.elapsed().as_secs_f64(), verdict);
            invocation.was_stopped |= outcome.results.is_cut_short();
            if !is_kept {
                let name = &scenario.name;
                invocation
                    .notes
                    .push(format!("{name} (seed {}) was cut short and left out", seed.0));
            }
            if let Err(error) = stored {
                // Results that cannot be kept are not worth waiting for.
                invocation.failure.get_or_insert(error);
                self.cancel.cancel();
            }
        }
    }

    fn store_run(&self, outcome: &RunOutcome, limits: &RunLimits) -> Result<()> {
        let mut entry = RunEntry::new(outcome);
        let earlier = self.folder.entry(&entry.name, entry.seed);
        if let Some(earlier) = &earlier {
            entry.retries += earlier.retries + u64::from(earlier.verdict == Verdict::Inconclusive);
            // Guests are not deterministic, and a second try does not undo what the first saw.
            if entry.findings.is_empty() && !earlier.findings.is_empty() {
                let (retries, doubts) = (entry.retries, Some(entry.reasons));
                let entry = RunEntry { cut_short: false, retries, doubts, ..earlier.clone() };
                let headline = terminal::headline(&self.folder.judged(&entry));
                say(&format!("{headline}\n  as found before; not seen again"));
                return self.folder.add(entry);
            }
        }
        // With no time left to prove its causes, a run cannot show that they are known.
        entry.cut_short |= limits.is_spent()
            && outcome.results.untraced_states() > 0
            && self.engine.options.may_excuse(&outcome.scenario);
        let Campaign { engine, folder, origin, .. } = *self;
        folder.store(&mut entry, &NewRunFiles { engine, folder, outcome, origin, limits });
        earlier.into_iter().for_each(|earlier| entry.keep_findings_of(earlier));
        (self.on_run)(&EndedRun { outcome, entry: &folder.judged(&entry), folder: folder.path() });
        self.folder.add(entry)
    }
}
