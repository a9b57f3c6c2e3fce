//! A source of states as the workers of a run share it, within the run's allowance.

use anyhow::Result;
use crashfarm_core::{Limit, Reach, RunEvent};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::run::Run;
use crate::states::{Allowance, Draw, Next, Outcome, Spent, StateSource};

pub struct Feed {
    allowance: Allowance,
    shared: Mutex<Shared>,
    /// It is told whenever a state is no longer open.
    closed: Condvar,
}

struct Shared {
    source: Box<dyn StateSource>,
    taken: u64,
    /// How many of those are still being checked, and how much work of the source is under way.
    open: u64,
    limit: Option<Limit>,
    /// Why the source can give no more states.
    failure: Option<anyhow::Error>,
}

/// It lasts while a state is being checked.
pub struct Open<'a>(&'a Feed);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.shared.lock().open -= 1;
        self.0.closed.notify_all();
    }
}

impl Feed {
    /// Tells the run that the checking of states begins.
    pub fn new(run: &Run<'_>, source: Box<dyn StateSource>) -> Feed {
        let allowance = Allowance::new(run);
        run.log.tell(RunEvent::Planned(run.scenario.crash.states));
        let shared = Shared { source, taken: 0, open: 0, limit: None, failure: None };
        Feed { allowance, shared: shared.into(), closed: Condvar::new() }
    }

    /// The next state, for which it may wait. `None` if no more are to be checked.
    pub fn next(&self, run: &Run<'_>) -> Option<(Draw, Open<'_>)> {
        let mut shared = self.shared.lock();
        while shared.failure.is_none() {
            match self.allowance.spent(run, shared.taken, shared.source.has_kinds_left()) {
                Some(Spent::Limit(limit)) => shared.limit = Some(limit),
                Some(Spent::Decided) => {}
                None => match shared.source.next(run) {
                    Ok(Next::State(draw)) if draw.checked.is_some() || !run.is_over() => {
                        (shared.taken, shared.open) = (shared.taken + 1, shared.open + 1);
                        return Some((*draw, Open(self)));
                    }
                    Ok(Next::Slow(make)) if !run.is_over() => {
                        (shared.taken, shared.open) = (shared.taken + 1, shared.open + 1);
                        let made = MutexGuard::unlocked(&mut shared, || {
                            let open = Open(self);
                            make(run).map(|draw| draw.map(|it| (it, open)))
                        });
                        match made {
                            Ok(None) => continue,
                            Ok(state) => return state,
                            Err(error) => shared.failure = Some(error),
                        }
                    }
                    Ok(Next::Later) if !run.is_over() => continue,
                    Ok(Next::Work(work)) if !run.is_over() => {
                        shared.open += 1;
                        MutexGuard::unlocked(&mut shared, || {
                            let _open = Open(self);
                            work(run);
                        });
                        continue;
                    }
                    Ok(Next::Waiting) if shared.open > 0 && !run.is_stopped() => {
                        self.closed.wait(&mut shared);
                        continue;
                    }
                    Ok(_) => {}
                    Err(error) => shared.failure = Some(error),
                },
            }
            break;
        }
        None
    }

    pub fn learn(&self, run: &Run<'_>, outcome: &Outcome<'_>) -> Result<()> {
        self.shared.lock().source.learn(run, outcome)
    }

    /// Ends the source. Returns what has ended the checking early, and how far that has gone.
    pub fn finish(self, run: &Run<'_>) -> (Option<Limit>, Result<Reach>) {
        let Shared { mut source, limit, failure, .. } = self.shared.into_inner();
        let reach = source.finish(run);
        (limit, failure.map_or(reach, Err))
    }
}
