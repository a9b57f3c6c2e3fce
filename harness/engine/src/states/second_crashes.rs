//! Second crashes: within a recovery, after a start on existing data, and after a kill.
//!
//! The restart from the first state of each kind is recorded, and the kinds of window that are new in
//! that are checked.

use std::collections::HashSet;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_config::settings::CrashBy;
use crashfarm_core::{CrashCase, Event, Mark, Phase, Reach, Reason, RunEvent, text};

use super::interface::{Draw, Next, Outcome, Outlook, StateSource};
use super::queue::{CaseQueue, Role};
use super::restarts::{Restarts, is_at_end};
use crate::controls::Excuse;
use crate::observe::timed;
use crate::prepared::Boot;
use crate::run::Run;

/// Unasked, they get one turn in this many, once so many states have been given. Asked for, they get all
/// turns but one in this many.
const SHARE: u64 = 4;
const FIRST_TURN: u64 = 32;
/// After this many states, the next restart is recorded, though the last may have kinds left.
const STATES_PER_RESTART: u64 = 6;
/// A restart is recorded with a fresh process, which may cost as much as a hundred quick recoveries. In a
/// run that is limited by time, unasked ones get one part in this many of that.
const TIME_SHARE: u32 = 7;
/// This many crash states wait for their restarts at most.
const CRASHED_MAX: usize = 500;

/// What has come of recording a restart.
struct Restarted {
    is_from_end: bool,
    case: Result<Option<CrashCase>>,
    time: Duration,
}

struct SecondCrashes {
    first: Box<dyn StateSource>,
    queue: CaseQueue,
    restarts: Arc<Restarts>,
    /// The restart that a worker is recording.
    pending: Option<Receiver<Restarted>>,
    /// Whether the last restart has yet to have a turn.
    has_new_restart: bool,
    /// The states whose restarts have yet to be recorded.
    crashed: VecDeque<CrashCase>,
    /// The recordings that have given a state, each by the address of its history.
    recordings: HashSet<usize>,
    is_asked: bool,
    is_given_up: bool,
    given: u64,
    given_since_restart: u64,
    began: Instant,
    recording_time: Duration,
}

/// The same source with second crashes among its states, unless the run is to have none.
pub fn added_to(run: &Run<'_>, first: Box<dyn StateSource>) -> Box<dyn StateSource> {
    let scenario = run.scenario;
    let is_usual = scenario.crash.by == CrashBy::PowerCut
        && !scenario.is_one_command()
        && scenario.member_faults().is_none()
        && scenario.bit_rot().next().is_none();
    let has_kills = is_usual && scenario.is_posix() && scenario.kills_target();
    let wish = run.variation.has_second_crashes.filter(|_| is_usual);
    let is_asked = scenario.recovery_depth() > 0 || has_kills || wish == Some(true);
    if !is_asked && (!is_usual || wish == Some(false)) {
        return first;
    }
    let (queue, restarts, crashed, recordings, is_given_up, given, given_since_restart) =
        Default::default();
    Box::new(SecondCrashes {
        first,
        queue,
        restarts,
        crashed,
        recordings,
        is_asked,
        is_given_up,
        given,
        given_since_restart,
        pending: None,
        has_new_restart: false,
        began: Instant::now(),
        recording_time: Duration::ZERO,
    })
}

/// After an error, only a crash may be a fair restart.
fn follows_error(case: &CrashCase) -> bool {
    let mut earlier = case.recording.events().take(case.state.cut.0);
    earlier.any(|(_, event)| event.is_fault() && *event != Event::Mark(Mark::Killed))
}

impl SecondCrashes {
    /// Notes a state that has been given, and whether its restart is to be recorded.
    fn note(&mut self, run: &Run<'_>, Draw { case, is_of_new_kind, .. }: &Draw) {
        let depth_max = run.scenario.recovery_depth();
        self.given += 1;
        match case.phase {
            Phase::Recovery { depth, .. } if depth < depth_max && self.given_since_restart == 1 => {
                self.crashed.push_front(case.clone());
            }
            Phase::Workload if case.is_second_crash || self.crashed.len() >= CRASHED_MAX => {}
            Phase::Workload if depth_max > 0 => self.crashed.push_back(case.clone()),
            Phase::Workload => {
                let is_first = self.recordings.insert(Arc::as_ptr(&case.history).addr());
                let at_end = is_first.then(|| case.with_state(case.recording.last_state()));
                let own = (*is_of_new_kind && !is_at_end(case)).then(|| case.clone());
                self.crashed.extend(at_end.into_iter().chain(own).filter(|it| !follows_error(it)));
            }
            _ => {}
        }
    }

    /// Whether restarts get a share of the time. Otherwise no state is given while one is recorded, so
    /// that the order does not depend on the workers.
    fn shares_time(&self, run: &Run<'_>) -> bool {
        let has_shortcuts = run.prepared.machines.shortcuts_for(Boot::Quick(None)).is_any();
        has_shortcuts && !self.is_asked && run.scenario.crash.states.is_none()
    }

    fn has_had_its_time(&self, run: &Run<'_>) -> bool {
        self.shares_time(run)
            && self.recording_time * TIME_SHARE > self.began.elapsed() * run.workers() as u32
    }

    fn record(&mut self, crashed: CrashCase) -> Next {
        let ((give, pending), restarts) = (mpsc::channel(), self.restarts.clone());
        self.pending = Some(pending);
        Next::Work(Box::new(move |run| {
            let mut time = Duration::ZERO;
            let case = timed(&mut time, || run.log.with_retries(|| restarts.record(run, &crashed)));
            _ = give.send(Restarted { is_from_end: is_at_end(&crashed), case, time });
        }))
    }

    /// Queues the states of the pending restart, if that has been recorded.
    fn take_in(&mut self, run: &Run<'_>) -> Result<()> {
        let received = self.pending.as_ref().map(Receiver::try_recv);
        self.pending.take_if(|_| !matches!(received, Some(Err(TryRecvError::Empty))));
        let Some(Ok(Restarted { is_from_end, case, time })) = received else { return Ok(()) };
        (self.recording_time, self.given_since_restart) = (self.recording_time + time, 0);
        self.has_new_restart = true;
        match case {
            Ok(Some(case)) => {
                // A recording has one restart from its end, which gets all its states.
                let is_whole = is_from_end && case.phase == Phase::Workload;
                let role = if is_whole { Role::Workload } else { Role::Extra };
                self.queue.add(run, case, role, None)?;
            }
            Ok(None) => {}
            Err(error) if self.is_asked => return Err(error),
            Err(error) => {
                let reason = error.downcast::<Reason>()?.to_string();
                let why = text::first_line(&reason);
                run.log.note(format!("no second crash was tried: {why}"));
                self.is_given_up = true;
            }
        }
        Ok(())
    }

    fn next_second(&mut self, run: &Run<'_>) -> Result<Next> {
        // A flaw that one crash shows would show again, in other places.
        if self.is_given_up || !self.is_asked && !run.log.results().findings.is_empty() {
            return Ok(Next::End);
        }
        let is_free = !std::mem::take(&mut self.has_new_restart) && self.pending.is_none();
        let is_due = !self.queue.has_kinds_left() || self.given_since_restart >= STATES_PER_RESTART;
        if let Some(crashed) = self.crashed.pop_front_if(|_| is_free && is_due) {
            return Ok(self.record(crashed));
        }
        let next = self.queue.next(run)?;
        self.given_since_restart += u64::from(matches!(next, Next::State(_)));
        Ok(match next {
            Next::State(_) => next,
            _ if self.pending.is_some() => Next::Waiting,
            _ if !self.crashed.is_empty() => Next::Later,
            _ => next,
        })
    }
}

impl StateSource for SecondCrashes {
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        self.first.outlook(run)
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        self.take_in(run)?;
        if self.pending.is_some() && !self.shares_time(run) {
            return Ok(Next::Waiting);
        }
        let is_turn = match self.given % SHARE {
            turn if self.is_asked => turn > 0,
            turn => turn == 0 && self.given >= FIRST_TURN && !self.has_had_its_time(run),
        };
        let next = match is_turn.then(|| self.next_second(run)).transpose()? {
            Some(second @ (Next::State(_) | Next::Work(_))) => second,
            _ => match self.first.next(run)? {
                Next::End => self.next_second(run)?,
                first => first,
            },
        };
        if let Next::State(draw) = &next {
            self.note(run, draw);
        }
        Ok(next)
    }

    fn has_kinds_left(&self) -> bool {
        self.first.has_kinds_left()
    }

    fn learn(&mut self, run: &Run<'_>, outcome: &Outcome<'_>) -> Result<()> {
        if !outcome.case.is_second_crash {
            return self.first.learn(run, outcome);
        }
        let own = run.scenario.faults.iter().position(|fault| fault.recovery_depth() > 0);
        own.into_iter().for_each(|fault| run.log.tell(RunEvent::Fired(fault, None)));
        self.is_given_up |= outcome.excuse == Some(Excuse::RunsOnlyOnce);
        self.queue.learn(run, outcome)
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<Reach> {
        self.first.finish(run)
    }
}
