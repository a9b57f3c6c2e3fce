//! `crashfarm probe`: what each way to sync a file costs, and whether it is durable.
//!
//! A rate and a survival come from separate recordings. Nothing disturbs the timed one: it prints
//! no acks, and no flush is held back. The other is an ordinary run of a scenario.
//! No answer is ever deduced from another.

pub mod table;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::probe::NAME;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Crash, Filesystem, Volume};
use crashfarm_config::yaml::{Size, SizeRange};
use crashfarm_core::{Background, CacheMode, Event, Kind, Seed, text};
use crashfarm_engine::{Engine, PreparedScenario, RunLimits, base_volumes};
use crashfarm_machine::{Session, Shell};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::TargetChoice;
use crashfarm_scenario::target::command::CommandConfig;
use crashfarm_scenario::workload::{Requests, WorkloadChoice};

/// The writes in a recording that is crashed.
const OPS: u64 = 6;
const STATES: u64 = 10;
const VALUE_SIZE: Size = Size(16);
/// How much longer than it was asked to take the program in the guest may run.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A method and a pattern, by the names that the program in the guest knows.
#[derive(Clone, Copy)]
pub struct SyncCase {
    pub method: &'static str,
    pub pattern: &'static str,
}

#[derive(Clone, Copy)]
pub enum Survival {
    /// The writes survived in each of this many distinct crash states.
    Survived(usize),
    /// A crash state showed this kind of violation.
    Failed(Kind),
}

pub struct Rate {
    pub ops_per_second: f64,
    pub flushes_per_op: f64,
}

/// When a write into the space that a file has grown by is refused on a full disk.
#[derive(Clone, Copy)]
pub enum Refused {
    AtOnce,
    WhenRewritten,
    Never,
}

/// Measures ways to sync on one kind of filesystem and disk cache.
pub struct Probe<'a> {
    /// Its runs should end at their first finding, and look for no cause.
    pub engine: &'a Engine,
    pub cancel: &'a Cancel,
    pub fs: Filesystem,
    pub cache: CacheMode,
}

impl Probe<'_> {
    pub fn measure(&self, sync_case: SyncCase, length: Duration) -> Result<(Rate, Survival)> {
        let scenario = scenario(self, sync_case)?;
        // Crashes first, so that the guest has translated the code by the time that it is timed.
        let limits = RunLimits { cancel: self.cancel.clone(), ..RunLimits::default() };
        let results =
            crashfarm_engine::run(self.engine, &scenario, Seed(1), &limits, &|_| {}).results;
        let survival =
            match (results.findings.first().map(|it| &it.violation), results.reasons.first()) {
                (Some(violation), _) if violation.kind == Kind::Hang => {
                    bail!("the guest is too slow: {violation}")
                }
                (Some(violation), _) => Survival::Failed(violation.kind),
                (None, Some(reason)) => bail!("{reason}"),
                (None, None) => Survival::Survived(results.states.count() as usize),
            };
        Ok((
            self.on_new_volume(&scenario, true, |session| time(session, sync_case, length))?,
            survival,
        ))
    }

    fn on_new_volume<T>(
        &self,
        scenario: &Scenario,
        is_recorded: bool,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let root = vec![self.engine.root_of(scenario)?];
        let prepared = PreparedScenario::new(self.engine, scenario, root, self.cancel);
        prepared.machines.with_session("probing", &base_volumes(&prepared)?, is_recorded, work)
    }

    pub fn on_full_disk(&self, pattern: &'static str) -> Result<Refused> {
        let scenario = scenario(self, SyncCase { method: "fsync", pattern })?;
        let passes = self
            .on_new_volume(&scenario, false, |it| ask(it, &["crowd", pattern], Duration::ZERO))?;
        Ok(match passes[..] {
            [0] => Refused::AtOnce,
            [1] => Refused::WhenRewritten,
            [2] => Refused::Never,
            _ => bail!("{NAME} answered {passes:?}"),
        })
    }
}

fn scenario(probe: &Probe<'_>, SyncCase { method, pattern }: SyncCase) -> Result<Scenario> {
    let target = CommandConfig {
        setup: Some(format!("{NAME} prepare")),
        dump: Some(format!("exec {NAME} dump")),
        ..CommandConfig::default()
    };
    let serve = format!("exec {NAME} serve {method} {pattern}");
    let requests = Requests {
        ops: Some(OPS),
        value_size: Some(SizeRange { min: VALUE_SIZE, max: VALUE_SIZE }),
        ..Requests::to_command(serve, "{key} {value}", "ok")
    };
    let mut scenario =
        Scenario::new("probe", TargetChoice::Command(target), WorkloadChoice::Requests(requests));
    scenario.guest.files.insert(program().into(), probe.engine.options.binary.clone());
    scenario.volumes.insert(
        "data".to_owned(),
        Volume { fs: probe.fs, cache: probe.cache, ..Volume::default() },
    );
    scenario.crash = Crash {
        states: Some(STATES),
        background: vec![Background::Quiet],
        write_after: false,
        during_setup: Some(false),
        ..Crash::default()
    };
    Ok(scenario.validated()?)
}

fn program() -> String {
    format!("/usr/local/bin/{NAME}")
}

fn time(session: &Session, sync_case: SyncCase, length: Duration) -> Result<Rate> {
    // The writes and flushes of mounting must not count towards the method.
    session.sync()?;
    session.recorder().take()?;
    let micros = length.as_micros().to_string();
    let answer = ask(session, &["time", sync_case.method, sync_case.pattern, &micros], length)?;
    let recording = session.recorder().take()?;
    let [ops, micros] = answer[..] else { bail!("{NAME} answered {answer:?}") };
    ensure!(ops > 0 && micros > 0, "{NAME} timed nothing");
    let flushes = recording.events().filter(|(_, event)| matches!(event, Event::Flush { .. }));
    Ok(Rate {
        ops_per_second: ops as f64 * 1e6 / micros as f64,
        flushes_per_op: flushes.count() as f64 / ops as f64,
    })
}

/// Runs the program in the guest, for about `length`, and returns the numbers that it prints.
fn ask(session: &Session, arguments: &[&str], length: Duration) -> Result<Vec<u64>> {
    let program = program();
    let spawn = Shell::root().program([&[program.as_str()], arguments].concat());
    let finished = session.must_run(NAME, spawn, length + TIMEOUT)?;
    let answer = text::decode(&finished.stdout);
    let numbers: Result<_, _> = answer.split_whitespace().map(str::parse).collect();
    numbers.with_context(|| format!("{NAME} answered {:?}", text::excerpt(&answer)))
}
