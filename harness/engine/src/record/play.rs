//! Playing a schedule of faults on the members of a running cluster, move by move.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crashfarm_core::posix::Outage;
use crashfarm_core::{
    Event, Losing, Mark, MemberChange, Move, Reason, Recording, Schedule, Symptom, TargetFailure,
};
use crashfarm_machine::{Deadline, LiveMember, Session};
use crashfarm_scenario::target::Running;
use crashfarm_scenario::workload::{HistoryRecorder, OpScheduler};

use crate::prepared::PreparedScenario;

/// The clients' work ends with this many acks.
const ACKS: u64 = 15;
/// A member has caught up once it has made no file call for this long.
const CALM: Duration = Duration::from_millis(400);

/// A schedule that is to be played.
pub struct Staging<'a> {
    pub schedule: &'a Schedule,
    /// Says that it no longer matters how it ends.
    pub is_moot: &'a (dyn Fn() -> bool + Sync),
}

/// What has happened in a schedule.
#[derive(Clone, Default)]
pub struct Played {
    pub outages: Vec<Outage>,
    pub pauses: u64,
    /// How many acks came while a member was away.
    pub acks_meanwhile: u64,
    /// A member has died by itself, or the healed cluster has taken no writes.
    pub failure: Option<TargetFailure>,
    pub is_given_up: bool,
}

/// A move that takes time, and how things stood when it began.
struct Wait {
    deadline: Deadline,
    acks: u64,
    first_calls: u64,
    /// The latest count of its member's calls, and when that was first seen.
    calls: (u64, Instant),
}

pub struct Play<'a> {
    prepared: &'a PreparedScenario<'a>,
    session: &'a Session,
    staging: &'a Staging<'a>,
    history: Arc<HistoryRecorder>,
    scheduler: Arc<OpScheduler>,
    members: Vec<LiveMember<'a>>,
    moves: VecDeque<Move>,
    wait: Option<Wait>,
    off: BTreeSet<usize>,
    paused: BTreeSet<usize>,
    /// Those that have started again, and have not been waited for.
    starting: BTreeSet<usize>,
    acks_seen: u64,
    played: Played,
}

impl<'a> Play<'a> {
    pub fn new(
        (prepared, session, running): (&'a PreparedScenario<'a>, &'a Session, &Running),
        staging: &'a Staging<'a>,
        (history, scheduler): (Arc<HistoryRecorder>, Arc<OpScheduler>),
    ) -> Play<'a> {
        let member = |(index, server)| LiveMember {
            session,
            volume: prepared.scenario.volume_of_member(index),
            server,
        };
        let members = running.servers.iter().cloned().enumerate().map(member).collect();
        let (moves, (wait, off, paused, starting, acks_seen, played)) =
            (staging.schedule.moves().collect(), Default::default());
        history.set_target_killed(true);
        Play {
            prepared,
            session,
            staging,
            history,
            scheduler,
            members,
            moves,
            wait,
            off,
            paused,
            starting,
            acks_seen,
            played,
        }
    }

    /// Makes the moves that are due. After the last, it stops the clients.
    pub fn tick(&mut self) -> Result<()> {
        if self.moves.is_empty() {
            return Ok(());
        }
        self.played.is_given_up = (self.staging.is_moot)();
        match self.advance().map_err(anyhow::Error::downcast::<TargetFailure>) {
            Ok(()) if !self.played.is_given_up && !self.moves.is_empty() => return Ok(()),
            Ok(()) => {}
            Err(Ok(failure)) if self.played.outages.is_empty() && self.played.pauses == 0 => {
                bail!(Reason::FailsWithoutCrash(failure.to_string()))
            }
            Err(failure) => self.played.failure = Some(failure?),
        }
        self.moves.clear();
        self.scheduler.set_remaining(0);
        self.paused.iter().try_for_each(|&it| self.members[it].resume())
    }

    /// Hands the servers back, as they are now.
    pub fn finish(self, running: &mut Running) -> Played {
        running.servers = self.members.into_iter().map(|it| it.server).collect();
        self.played
    }

    fn advance(&mut self) -> Result<()> {
        let acks = self.history.ack_count();
        if self.off.len() + self.paused.len() > 0 {
            self.played.acks_meanwhile += acks - self.acks_seen;
        }
        self.acks_seen = acks;
        for (index, member) in
            self.members.iter().enumerate().filter(|it| !self.off.contains(&it.0))
        {
            if let Some(exit) = member.server.wait(Duration::ZERO)?.filter(|it| !it.is_success()) {
                let summary = format!("member {}: the server {exit}", index + 1);
                bail!(TargetFailure::new(Symptom::ExitedEarly, summary, self.session.log_tail()));
            }
        }
        while let Some(&next) = self.moves.front()
            && self.make(next)?
        {
            (_, self.wait) = (self.moves.pop_front(), None);
        }
        Ok(())
    }

    /// Makes a move, or goes on with it. Returns whether it is over.
    fn make(&mut self, next: Move) -> Result<bool> {
        let (session, target) = (self.session, &self.prepared.target);
        let note = |member, change| {
            _ = session.recorder().note(Event::Mark(Mark::Member { member, change }))
        };
        match next {
            Move::Work | Move::Heal | Move::AwaitCalls(..) | Move::AwaitCalm(_) => {
                return self.has_waited(next);
            }
            Move::Cut(member) => {
                self.members[member].kill()?;
                self.scheduler.set_held(true);
                note(member, MemberChange::Cut);
                self.off.insert(member);
                self.lose(member)?;
            }
            Move::Failover(member) => target.fail_over(session, member)?,
            Move::Start(member) => {
                note(member, MemberChange::Started);
                self.members[member].server = target.start_member(session, member)?;
                self.off.remove(&member);
                self.starting.insert(member);
            }
            Move::Pause(member) => {
                self.members[member].pause()?;
                note(member, MemberChange::Paused);
                self.played.pauses += u64::from(self.paused.insert(member));
            }
            Move::Resume(member) => {
                note(member, MemberChange::Resumed);
                self.members[member].resume()?;
                self.paused.remove(&member);
            }
        }
        Ok(true)
    }

    /// Takes the volume of a dead member back to a crash state.
    fn lose(&mut self, member: usize) -> Result<()> {
        let (Schedule { seed, losing, .. }, member) =
            (self.staging.schedule, &self.members[member]);
        let rng = &mut seed.rng(format_args!("outage {}", self.played.outages.len()));
        let (recorder, allowed) =
            (self.session.recorder(), &self.prepared.scenario.crash.unflushed);
        let drawn = Outage::draw(recorder.so_far()?.into(), member.volume, allowed, rng)?;
        let outage = match losing {
            Losing::Drawn => drawn,
            Losing::Only(own) => drawn.narrowed(|it| it == own),
            Losing::Nothing => drawn.narrowed(|_| false),
        };
        let trees =
            Recording::Posix(outage.recording.clone()).volumes_in(&outage.state)?.into_trees();
        member.restore(&trees[member.volume])?;
        // No crash state may lie within that.
        recorder.note(Event::Mark(Mark::PromiseStarts));
        self.played.outages.push(outage);
        Ok(())
    }

    fn has_waited(&mut self, next: Move) -> Result<bool> {
        let (session, scenario) = (self.session, self.prepared.scenario);
        self.scheduler.set_held(matches!(next, Move::AwaitCalm(_)));
        if next == Move::Heal {
            while let Some(member) = self.starting.pop_first() {
                self.scheduler.set_held(true);
                self.prepared.target.await_member(session, member, &self.members[member].server)?;
            }
        }
        let (acks, calls) = match next {
            Move::AwaitCalls(member, _) | Move::AwaitCalm(member) => {
                (0, self.members[member].calls()?)
            }
            _ => (self.history.ack_count(), 0),
        };
        let wait = self.wait.get_or_insert_with(|| {
            let away = scenario.member_fault_keys().into_iter().flatten().map(|it| it.away.0).max();
            let time = away.filter(|_| next != Move::Heal).unwrap_or(session.timeouts.start.0);
            Wait {
                deadline: session.deadline(time),
                acks,
                first_calls: calls,
                calls: (calls, Instant::now()),
            }
        });
        if wait.calls.0 != calls {
            wait.calls = (calls, Instant::now());
        }
        let is_done = match next {
            Move::AwaitCalls(_, count) => calls >= wait.first_calls + count,
            Move::AwaitCalm(_) => calls > wait.first_calls && wait.calls.1.elapsed() > CALM,
            _ => acks >= wait.acks + ACKS,
        };
        if next == Move::Heal && acks == wait.acks && wait.deadline.has_passed() {
            let summary = format!(
                "with all its members back, the cluster took no write within {}",
                session.timeouts.start
            );
            bail!(TargetFailure::new(Symptom::TimedOut, summary, session.log_tail()));
        }
        Ok(is_done || wait.deadline.has_passed())
    }
}
