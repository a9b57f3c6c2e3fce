//! `crashfarm probe`: what each way to sync a file costs, and whether it is durable.
//!
//! A rate and a survival come from separate recordings. Nothing disturbs the timed one: it prints
//! no acks, and no flush is held back. The other is crashed, recovered and
//! judged as that of any scenario is. No answer is ever deduced from another.

mod survival;
pub mod table;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::probe::NAME;
use crashfarm_agent::protocol::Request;
use crashfarm_core::{CacheMode, Event, Volumes, text};
use crashfarm_image::RootImage;
use serde_json::json;
pub use survival::Survival;
use survival::SurvivalCheck;

use crate::cancel::Cancel;
use crate::engine::{Engine, PreparedScenario};
use crate::machine::{Session, Shell};
use crate::scenario::Scenario;
use crate::settings::Filesystem;

/// The writes in a recording that is crashed.
const OPS: u64 = 6;
/// How much longer than it was asked to take the program in the guest may run.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A method and a pattern, by the names that the program in the guest knows.
#[derive(Clone, Copy)]
pub struct SyncCase {
    pub method: &'static str,
    pub pattern: &'static str,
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
    engine: &'a Engine,
    cancel: &'a Cancel,
    fs: Filesystem,
    cache: CacheMode,
    root: Vec<RootImage>,
    /// The prepared volumes, from which every measurement starts.
    base: Volumes,
    check: SurvivalCheck,
}

impl<'a> Probe<'a> {
    pub fn new(
        engine: &'a Engine,
        cancel: &'a Cancel,
        fs: Filesystem,
        cache: CacheMode,
    ) -> Result<Probe<'a>> {
        let scenario = scenario(engine, fs, cache, SyncCase { method: "none", pattern: "1x8k" })?;
        let root = vec![engine.root_of(&scenario)?];
        let base = PreparedScenario::new(engine, &scenario, root.clone(), cancel).base_volumes()?;
        Ok(Probe { engine, cancel, fs, cache, root, base, check: SurvivalCheck::default() })
    }

    pub fn measure(&mut self, sync_case: SyncCase, length: Duration) -> Result<(Rate, Survival)> {
        let scenario = scenario(self.engine, self.fs, self.cache, sync_case)?;
        let prepared =
            PreparedScenario::new(self.engine, &scenario, self.root.clone(), self.cancel);
        // Crashes first, so that the guest has translated the code by the time that it is timed.
        let survival = self.check.survival(&prepared, &self.base)?;
        let rate = prepared.with_session("timing the writes", &self.base, true, |session| {
            time(session, sync_case, length)
        })?;
        Ok((rate, survival))
    }

    pub fn on_full_disk(&self, pattern: &'static str) -> Result<Refused> {
        let scenario =
            scenario(self.engine, self.fs, self.cache, SyncCase { method: "fsync", pattern })?;
        let prepared =
            PreparedScenario::new(self.engine, &scenario, self.root.clone(), self.cancel);
        let passes =
            prepared.with_session("writing on a full disk", &self.base, false, |session| {
                ask(session, &["crowd", pattern], Duration::ZERO)
            })?;
        Ok(match passes[..] {
            [0] => Refused::AtOnce,
            [1] => Refused::WhenRewritten,
            [2] => Refused::Never,
            _ => bail!("{NAME} answered {passes:?}"),
        })
    }
}

fn scenario(
    engine: &Engine,
    fs: Filesystem,
    cache: CacheMode,
    sync_case: SyncCase,
) -> Result<Scenario> {
    let scenario = serde_json::from_value(json!({
        "name": "probe",
        "guest": {"files": {program(): engine.options.binary}},
        "volumes": {"data": {"fs": fs, "cache": cache}},
        "target": {"command": {"setup": format!("{NAME} prepare"), "dump": format!("exec {NAME} dump")}},
        "workload": {"requests": {
            "run": format!("exec {NAME} serve {} {}", sync_case.method, sync_case.pattern),
            "send": "{key} {value}",
            "ack": "ok",
            "ops": OPS,
            "clients": 1,
        }},
    }))?;
    Ok(crate::scenario::amend(&scenario, &[])?)
}

fn program() -> String {
    format!("/usr/local/bin/{NAME}")
}

fn time(session: &Session, sync_case: SyncCase, length: Duration) -> Result<Rate> {
    // The writes and flushes of mounting must not count towards the method.
    session.call("syncing", Request::Sync)?;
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
