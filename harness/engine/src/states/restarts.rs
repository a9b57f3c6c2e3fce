//! Recording what a target does after a crash, so that it can be crashed again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use crashfarm_core::posix::joined;
use crashfarm_core::{
    Checks, CrashCase, Dump, Event, History, Mark, Observation, Phase, Position, Reason, Recording,
    TargetFailure,
};
use crashfarm_machine::Session;
use crashfarm_scenario::target::Running;
use crashfarm_scenario::workload::Batch;

use crate::check::{MoreWrites, write_more};
use crate::observe;
use crate::prepared::Boot;
use crate::record::Purpose;
use crate::run::Run;

/// What is recorded.
#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    /// The recovery from a power cut.
    Recovery,
    /// A start on the data that the whole workload has left, and more work.
    Reopening,
    /// The recovery from a kill, and more work. What was unsynced stays so.
    AfterKill,
}

/// It records the restarts of one run.
#[derive(Default)]
pub struct Restarts {
    /// Whether a dump has been seen to leave the data as it is.
    is_dump_harmless: AtomicBool,
}

/// A target that has started on a crash state, and has kept its promise.
struct Restarted<'a> {
    run: &'a Run<'a>,
    session: &'a Session,
    crashed: &'a CrashCase,
    running: Running,
    dump: Option<Dump>,
}

/// Whether the work after a restart can be crashed. That of a script cannot: it would repeat what it
/// may be written to do only once, and nothing tells which of its operations had begun at a kill.
fn takes_more_writes(run: &Run<'_>, crashed: &CrashCase) -> bool {
    run.scenario.writes_after_crash() && !crashed.history.reported_by_guest
}

/// Whether a state has all that its recording has written.
pub fn is_at_end(CrashCase { recording, state, .. }: &CrashCase) -> bool {
    *state == recording.last_state()
}

impl Restarts {
    /// The last state of the restart from `crashed`. `None` if that fails, which is for the check of
    /// `crashed` itself to tell.
    pub fn record(&self, run: &Run<'_>, crashed: &CrashCase) -> Result<Option<CrashCase>> {
        let (recording, machines) = (&crashed.recording, &run.prepared.machines);
        let is_kill = crashed.state == recording.keeping_all(crashed.state.cut);
        let sequel = match recording.as_posix() {
            _ if !is_kill || run.scenario.recovery_depth() > 0 => Sequel::Recovery,
            _ if is_at_end(crashed)
                && takes_more_writes(run, crashed)
                && crashed.history.contents.is_none() =>
            {
                Sequel::Reopening
            }
            Some(_) => Sequel::AfterKill,
            None => Sequel::Recovery,
        };
        let mut session = machines.open(crashed.volumes()?, Boot::Warm, true)?;
        session.is_new_boot = sequel != Sequel::AfterKill;
        session.hurries = machines.shortcuts_for(Boot::Quick(None)).hurries;
        let go_on = || {
            if machines.mount(&session)?.is_some() {
                return Ok(None);
            }
            if run.prepared.mixes_stores_and_calls.load(Ordering::SeqCst) {
                session.order_stores()?;
            }
            if !run.variation.forced_syncs.is_empty() {
                session
                    .hold_calls()
                    .and_then(|()| session.force_syncs(run.variation.forced_syncs))?;
            }
            match (self.restart(run, &session, crashed)?, sequel) {
                (None, _) => Ok(None),
                (Some(it), Sequel::Recovery) => Ok(Some(it.recovery(session.end_recording()?))),
                (Some(it), Sequel::Reopening) => it.reopening(),
                (Some(it), Sequel::AfterKill) => it.after_kill().map(Some),
            }
        };
        let recorded = match go_on() {
            Err(error) if error.is::<TargetFailure>() => Ok(None),
            other => other.map_err(|error| session.diagnose("recording a restart", error)),
        };
        machines.close(session).and(recorded)
    }

    /// The user's `check` may write what it likes, so it is crashed only on request.
    fn restart<'a>(
        &self,
        run: &'a Run<'a>,
        session: &'a Session,
        crashed: &'a CrashCase,
    ) -> Result<Option<Restarted<'a>>> {
        let (prepared, sent) = (run.prepared, (&*crashed.history, crashed.history_cut()));
        if run.scenario.workload.is_emptied_by_reading() {
            let running = observe::start_unread(prepared, session)?.running;
            return Ok(running.map(|running| Restarted {
                run,
                session,
                crashed,
                running,
                dump: None,
            }));
        }
        let mut running = prepared.target.start(session)?;
        running.printed = crashed.printed();
        let mut dump = || observe::dump(prepared, session, &mut running, sent);
        let seen = Observation { dump: dump()?, ..Observation::default() };
        if !crashed.judge(run.scenario.promise, &seen).is_empty() {
            return Ok(None);
        }
        if run.scenario.recovery_depth() > 0 {
            prepared.target.check(session, &mut running)?;
        } else if !self.is_dump_harmless.load(Ordering::Relaxed) {
            let why = "a second `dump` shows something else than the first";
            ensure!(
                dump().is_ok_and(|it| it == seen.dump),
                Reason::FailsWithoutCrash(why.to_owned())
            );
            self.is_dump_harmless.store(true, Ordering::Relaxed);
        }
        Ok(Some(Restarted { run, session, crashed, running, dump: seen.dump }))
    }
}

impl Restarted<'_> {
    /// The case of a recording with no operations of its own.
    fn recovery(&self, recording: Recording) -> CrashCase {
        let crashed = self.crashed;
        let depth = if let Phase::Recovery { depth, .. } = crashed.phase { depth + 1 } else { 1 };
        CrashCase {
            phase: Phase::Recovery { depth, workload_cut: crashed.history_cut() },
            state: recording.last_state(),
            recording,
            checks: Checks {
                write_after: false,
                checkpoint_after: false,
                keeps_driver: false,
                ..crashed.checks
            },
            is_second_crash: true,
            ..crashed.clone()
        }
    }

    fn with_work(&self, recording: Recording, history: History) -> CrashCase {
        let history = Arc::new(history);
        CrashCase {
            history,
            phase: Phase::Workload,
            has_run_again: true,
            ..self.recovery(recording)
        }
    }

    /// `None` if the target takes no writes, which is for the check of its state to tell.
    fn write(&mut self, earlier: &History, batch: Batch) -> Result<Option<History>> {
        let (content, what) =
            (self.dump.clone().unwrap_or_default(), (Purpose::WriteAfterCrash, batch));
        let more = write_more(
            self.run.prepared,
            self.session,
            &mut self.running,
            content,
            (earlier, Position::END),
            what,
        )?;
        Ok(if let MoreWrites::Taken(more) = more { Some(more) } else { None })
    }

    fn reopening(mut self) -> Result<Option<CrashCase>> {
        let Some(history) = self.write(&self.crashed.history, Batch::Rewrites)? else {
            return Ok(None);
        };
        let recording = self.session.end_recording()?;
        // The old data is promised during the start too.
        Ok(Some(self.with_work(recording.before(recording.last_cut()), history)))
    }

    fn after_kill(mut self) -> Result<CrashCase> {
        let (scenario, cut) = (self.run.scenario, self.crashed.state.cut);
        let calls_of =
            |recording: &Recording| recording.as_posix().cloned().expect("it is of calls");
        let take = |session: &Session| session.recorder().take().map(|it| calls_of(&it));
        let (before, marks) =
            (calls_of(&self.crashed.recording), [Mark::Killed, Mark::PromiseStarts]);
        let mut calls = joined((&before, cut), marks.map(Event::Mark), &*take(self.session)?, 0)?;
        if !takes_more_writes(self.run, self.crashed) {
            return Ok(self.recovery(calls.into()));
        }
        let (mut history, mut acks) = (self.crashed.history.until(cut), Vec::new());
        let is_read = scenario.kills_target() && scenario.workload.promises_reads();
        for op in self
            .dump
            .iter()
            .filter(|_| is_read)
            .flat_map(|it| history.shown_by(it))
            .collect::<Vec<_>>()
        {
            history.ops[op].read_at = Some(Position(calls.last_cut().0 + acks.len()));
            acks.push(Event::Ack { op });
        }
        let recovery = self.recovery(calls.clone().into());
        for batch in Batch::after_crash(scenario.workload.has_checkpoint_request()) {
            let Some(more) = self.write(&history, batch)? else { return Ok(recovery) };
            let (end, earlier_ops) = (calls.last_cut(), history.ops.len());
            history = history.followed_by(&more, Position(end.0 + acks.len()));
            calls = joined((&calls, end), acks.drain(..), &*take(self.session)?, earlier_ops)?;
        }
        Ok(self.with_work(calls.into(), history))
    }
}
