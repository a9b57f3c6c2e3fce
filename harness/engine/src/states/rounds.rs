//! `crash.by: kill`, `sysrq` and `process`: work, crash for real, recover, check, and again.
//!
//! Each round goes on from what the one before recovered. After a violation the next round starts
//! from the prepared volumes, so that one loss is not counted again and again.

use anyhow::Result;
use crashfarm_config::settings::CrashBy;
use crashfarm_core::{Checks, Conditions, CrashCase, Reach, RunEvent, StateTimes, WorkloadReport};
use crashfarm_machine::Session;
use crashfarm_machine::disk::volume_files;

use super::interface::{Draw, Next, Outlook, StateSource};
use crate::check::Checked;
use crate::controls::{ValueLimits, dry_run, learn_checks};
use crate::prepared::Boot;
use crate::record;
use crate::record::{Purpose, Ready, WorkloadOptions};
use crate::recover::{Mounting, recover_in};
use crate::run::Run;

/// Keeps the serial numbers of different rounds apart.
const SERIALS_PER_ROUND: u64 = 10_000_000;

pub struct Rounds {
    round: u64,
    /// How many operations the dry run had.
    ops_seen: u64,
    checks: Checks,
    limits: ValueLimits,
    /// The target as the last round has recovered it, unless it broke its promise.
    recovered: Option<(Session, Ready)>,
}

impl Rounds {
    pub fn new(run: &Run<'_>) -> Result<Rounds> {
        let dry = dry_run(run, WorkloadOptions::of_dry_run(run.scenario, run.seed))?;
        let (ops_seen, checks) = (dry.ops, learn_checks(run, &[dry]));
        Ok(Rounds { round: 0, ops_seen, checks, limits: ValueLimits::default(), recovered: None })
    }

    fn options(&self, run: &Run<'_>) -> Result<WorkloadOptions<'static>> {
        let (scenario, round, backgrounds) = (run.scenario, self.round, run.scenario.backgrounds());
        let needs_data = scenario.faults.iter().any(|fault| fault.needs_data());
        // Large values stay, and would slow the dump of every later round.
        let is_last = round > 0 && round + 1 == scenario.usual_states();
        let is_large =
            scenario.workload.takes_any_value_size() && (is_last || needs_data && round == 0);
        Ok(WorkloadOptions {
            turn: round,
            first_serial: round * SERIALS_PER_ROUND,
            ops_seen: Some(self.ops_seen),
            conditions: Conditions {
                background: backgrounds[round as usize % backgrounds.len()],
                value_bytes_max: if is_large { self.limits.bytes_max(run)? } else { None },
                ..Conditions::default()
            },
            ..WorkloadOptions::new(run.seed, Purpose::Recording)
        })
    }

    /// Works, crashes, recovers and judges.
    fn play(
        &mut self,
        run: &Run<'_>,
        options: WorkloadOptions<'_>,
    ) -> Result<(WorkloadReport, Checked)> {
        let (prepared, is_recovered) = (run.prepared, self.recovered.is_some());
        let (session, mut ready) =
            self.recovered.take().map_or_else(|| begin(run, &options), Ok)?;
        let recorded = record::record(prepared, &session, &mut ready, options);
        // Once the disks are frozen we kill the guest ourselves, so its death is not the cause.
        let is_gone = session.recorder().counts().frozen;
        let diagnose =
            |error| if is_gone { error } else { session.diagnose("running the workload", error) };
        let mut report = recorded.map_err(diagnose)?.report;
        drop(ready);

        let (case, rng) =
            (&mut report.case, &mut run.seed.rng(format_args!("state {}", self.round)));
        case.state = case.recording.state_at_end(&run.scenario.crash.unflushed, rng);
        (case.checks, case.has_run_again) = (self.checks, case.has_run_again || is_recovered);
        let crashed = match run.scenario.crash.by {
            CrashBy::Process => (session, Mounting::Done),
            _ => (reboot(run, case, self.round + 1)?, Mounting::Due),
        };
        let mut recovery = recover_in(prepared, crashed, case, StateTimes::default())?;
        let mut checked = run.checker.judge(case, &mut recovery);
        let session = recovery.session.expect("the state was recovered in it");
        checked.keep_logs(&session, run.checker)?;
        session.recorder().health()?;
        match recovery.started.running.filter(|_| checked.passes()) {
            Some(running) => {
                let content = checked.seen.dump.take().unwrap_or_default();
                self.recovered = Some((session, Ready { running, content, ..Ready::default() }));
            }
            None => prepared.machines.close(session)?,
        }
        Ok((report, checked))
    }
}

fn begin(run: &Run<'_>, options: &WorkloadOptions<'_>) -> Result<(Session, Ready)> {
    let session = run.prepared.machines.open_sound(&run.base, true)?;
    let ready = record::begin(run.prepared, &session, &WorkloadOptions { turn: 0, ..*options });
    let ready = ready.map_err(|error| session.diagnose("starting the target", error))?;
    Ok((session, ready))
}

/// A new machine with the crashed volumes, which goes on to record the next round.
fn reboot(run: &Run<'_>, case: &CrashCase, next_round: u64) -> Result<Session> {
    let machines = &run.prepared.machines;
    let volumes = volume_files::flatten(case.volumes()?, machines.engine.cache.dir())?;
    let session = machines.open(volumes, Boot::Cold, true)?;
    session.recording.get_or_init(|| (run.seed, next_round));
    session.hold_calls().map(|()| session)
}

impl StateSource for Rounds {
    fn outlook(&self, _: &Run<'_>) -> Outlook {
        Outlook { workers: 1, may_run_ahead: false }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        if self.round == run.scenario.usual_states() || run.is_over() {
            return Ok(Next::End);
        }
        let options = self.options(run)?;
        let (report, checked) = run.log.with_retries(|| self.play(run, options))?;
        let case = report.case.clone();
        self.round += 1;
        self.limits.tell(run);
        run.log.tell(RunEvent::Recorded(report.into()));
        run.log.tell(RunEvent::Shown(case.clone()));
        Ok(Draw { checked: Some(checked), ..case.into() }.into())
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<Reach> {
        let session = self.recovered.take().map(|(session, _)| session);
        session.into_iter().try_for_each(|it| run.prepared.machines.close(it))?;
        Ok(Reach::default())
    }
}
