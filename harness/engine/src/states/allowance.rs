//! How long a run goes on checking states, if there are always more.

use std::time::{Duration, Instant};

use crashfarm_config::settings::{Crash, CrashBy};
use crashfarm_core::Limit;

use crate::run::Run;

pub const USUAL_BUDGET: Duration = Duration::from_secs(30);
/// Each failing state of a finding that may be known is traced to its cause, so such a run ends at this
/// many.
const EXCUSABLE_STATES_MAX: u64 = 200;

pub struct Allowance {
    pub cap: Option<u64>,
    /// It checks this many states, however long that takes.
    least: u64,
    deadline: Option<Instant>,
}

/// Why no more states are begun.
pub enum Spent {
    Limit(Limit),
    /// There is a violation, and each kind of window has been tried.
    Decided,
}

impl Allowance {
    /// It begins now. Rounds and bit rot count their states themselves, and take no default time.
    pub fn new(run: &Run<'_>) -> Allowance {
        let Crash { by, states, budget, .. } = run.scenario.crash;
        let is_search = by == CrashBy::PowerCut && run.scenario.bit_rot().next().is_none();
        let is_default = is_search && states.is_none() && budget.is_none();
        let time = budget.map(|it| it.0).or(is_default.then_some(USUAL_BUDGET));
        Allowance {
            cap: states.filter(|_| is_search),
            least: if is_default { run.scenario.usual_states() } else { 1 },
            deadline: time.map(|it| Instant::now() + it),
        }
    }

    /// Whether it is spent, once `taken` states have been begun.
    pub fn spent(&self, run: &Run<'_>, taken: u64, has_kinds_left: bool) -> Option<Spent> {
        if Some(taken) == self.cap {
            return Some(Spent::Limit(Limit::States));
        }
        if taken >= self.least && self.deadline.is_some_and(|it| it <= Instant::now()) {
            return Some(Spent::Limit(Limit::Budget));
        }
        let (options, results) = (&run.prepared.machines.engine.options, run.log.results());
        let has_enough = match options.may_excuse(run.scenario) {
            true => results.states.count_of(|it| it.has_failed) >= EXCUSABLE_STATES_MAX,
            false => results.is_decided(),
        };
        let usual = run.scenario.usual_states().min(EXCUSABLE_STATES_MAX);
        (has_enough && !has_kinds_left && taken >= usual).then_some(Spent::Decided)
    }
}
