//! Which scenario and seed comes next. It reads no clock: it is told what each run took.

use std::collections::HashSet;
use std::iter::Peekable;

use crashfarm_core::{Seed, Verdict};

use super::plan::RunPlan;
use super::summary::RunEntry;

/// Under a budget, a scenario is set aside after this many inconclusive runs in a row. Such runs
/// can fail at once, so the scenario would always have had the least time, and always be next.
const INCONCLUSIVE_IN_A_ROW_MAX: u32 = 3;
/// The same limit, for a scenario that has already reached a verdict.
const INCONCLUSIVE_AFTER_A_VERDICT_MAX: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// All seeds of a scenario, then the next one, which keeps its guests warm.
    Listed,
    /// Each scenario once, then the one that has had the least time.
    Fair,
}

pub struct Queue {
    order: Order,
    queues: Vec<ScenarioQueue>,
}

struct ScenarioQueue {
    seeds: Peekable<Box<dyn Iterator<Item = Seed> + Send>>,
    has_begun: bool,
    running: usize,
    seconds: f64,
    has_verdict: bool,
    inconclusive_in_a_row: u32,
}

impl Queue {
    /// Makes the queue. Settled runs among `earlier` are not repeated, but their time counts.
    pub fn new(plan: &RunPlan, order: Order, earlier: &[RunEntry]) -> Queue {
        let queue = |(scenario, name): (usize, &String)| {
            let own = || earlier.iter().filter(|entry| entry.name == *name && entry.is_settled());
            let settled: HashSet<u64> = own().map(|entry| entry.seed).collect();
            let has_verdict = !settled.is_empty();
            let seeds: Box<dyn Iterator<Item = Seed> + Send> =
                Box::new(plan.seeds_of(scenario).filter(move |seed| !settled.contains(&seed.0)));
            ScenarioQueue {
                seeds: seeds.peekable(),
                has_begun: has_verdict,
                running: 0,
                seconds: own().map(|entry| entry.seconds.total).sum(),
                has_verdict,
                inconclusive_in_a_row: 0,
            }
        };
        let names = plan.scenarios.iter().map(|planned| &planned.name);
        Queue { order, queues: names.enumerate().map(queue).collect() }
    }

    /// Begins the next run, and returns the index of its scenario and its seed.
    pub fn take(&mut self) -> Option<(usize, Seed)> {
        let order = self.order;
        let mut open = self.queues.iter_mut().enumerate().filter_map(|(scenario, queue)| {
            let is_open = queue.seeds.peek().is_some() && !queue.is_set_aside(order);
            is_open.then_some((scenario, queue))
        });
        let (scenario, queue) = match order {
            Order::Listed => open.next()?,
            // What a run that is under way will cost is not known yet, so others come first.
            Order::Fair => open.min_by(|(_, a), (_, b)| {
                let by_runs = (a.has_begun, a.running).cmp(&(b.has_begun, b.running));
                by_runs.then(a.seconds.total_cmp(&b.seconds))
            })?,
        };
        queue.has_begun = true;
        queue.running += 1;
        Some((scenario, queue.seeds.next()?))
    }

    /// Ends a run that `take` began. `verdict` is `None` if it was cut short.
    pub fn finish_run(&mut self, scenario: usize, seconds: f64, verdict: Option<Verdict>) {
        let queue = &mut self.queues[scenario];
        queue.running -= 1;
        queue.seconds += seconds;
        match verdict {
            Some(Verdict::Inconclusive) => queue.inconclusive_in_a_row += 1,
            Some(Verdict::Pass | Verdict::Violation) => {
                (queue.has_verdict, queue.inconclusive_in_a_row) = (true, 0);
            }
            None => {}
        }
    }

    /// Returns each scenario that was set aside, with its number of inconclusive runs in a row.
    pub fn set_aside(&self) -> impl Iterator<Item = (usize, u32)> {
        let queues = self.queues.iter().enumerate();
        queues
            .filter(|(_, queue)| queue.is_set_aside(self.order))
            .map(|(scenario, queue)| (scenario, queue.inconclusive_in_a_row))
    }
}

impl ScenarioQueue {
    fn is_set_aside(&self, order: Order) -> bool {
        let limit = if self.has_verdict {
            INCONCLUSIVE_AFTER_A_VERDICT_MAX
        } else {
            INCONCLUSIVE_IN_A_ROW_MAX
        };
        order == Order::Fair && self.inconclusive_in_a_row >= limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::plan::tests::plan;
    use crate::results::summary::tests::entry;

    /// The scenarios of up to `runs` runs, one at a time.
    fn play(queue: &mut Queue, runs: usize, costs: &[(f64, Verdict)]) -> Vec<usize> {
        let turn = |_| {
            let (scenario, _) = queue.take()?;
            queue.finish_run(scenario, costs[scenario].0, Some(costs[scenario].1));
            Some(scenario)
        };
        (0..runs).map_while(turn).collect()
    }

    #[test]
    fn each_runs_once_and_then_time_is_shared() {
        let mut queue = Queue::new(&plan(&["a", "b", "c"], None), Order::Fair, &[]);
        let costs = [1.0, 10.0, 5.0].map(|seconds| (seconds, Verdict::Pass));
        let turns = play(&mut queue, 130, &costs);
        assert_eq!(turns[..3], [0, 1, 2]);
        let runs = [0, 1, 2].map(|scenario| turns.iter().filter(|turn| **turn == scenario).count());
        assert_eq!(runs, [100, 10, 20]);
    }

    #[test]
    fn runs_side_by_side_are_of_different_scenarios() {
        let mut queue = Queue::new(&plan(&["a", "b"], None), Order::Fair, &[]);
        play(&mut queue, 2, &[(1.0, Verdict::Pass), (9.0, Verdict::Pass)]);
        assert_eq!([queue.take(), queue.take()], [Some((0, Seed(11))), Some((1, Seed(11)))]);
    }

    #[test]
    fn a_broken_scenario_is_set_aside_only_under_a_budget() {
        let costs = [(0.0, Verdict::Inconclusive), (1.0, Verdict::Pass)];
        let mut queue = Queue::new(&plan(&["a", "b"], None), Order::Fair, &[]);
        assert_eq!(play(&mut queue, 7, &costs), [0, 1, 0, 0, 1, 1, 1]);
        assert_eq!(queue.set_aside().collect::<Vec<_>>(), [(0, 3)]);

        let mut queue = Queue::new(&plan(&["a", "b"], Some(4)), Order::Listed, &[]);
        assert_eq!(play(&mut queue, 99, &costs), [0, 0, 0, 0, 1, 1, 1, 1]);
    }

    #[test]
    fn a_resumed_queue_repeats_what_was_not_settled() {
        let earlier = [
            entry("a", 10, Verdict::Pass, &[]),
            entry("a", 11, Verdict::Inconclusive, &[]),
            RunEntry { cut_short: true, ..entry("a", 12, Verdict::Violation, &["x"]) },
            entry("a", 14, Verdict::Violation, &["x"]),
        ];
        let mut queue = Queue::new(&plan(&["a"], Some(5)), Order::Listed, &earlier);
        let seeds: Vec<u64> = std::iter::from_fn(|| queue.take()).map(|(_, seed)| seed.0).collect();
        assert_eq!(seeds, [11, 12, 13]);
    }
}
