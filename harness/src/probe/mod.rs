//! `crashfarm probe`: what each way to sync a file costs, and whether it keeps its word.
//!
//! A rate and a survival come from separate recordings. Nothing disturbs the timed one: it prints
//! no acks, no call is traced, and no flush is held back. The other is crashed, recovered and
//! judged as that of any scenario is. No answer is ever deduced from another.

mod survival;
pub mod table;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::probe::NAME;
use crashfarm_agent::protocol::Request;
use crashfarm_image::RootImage;
use serde_json::json;

use crate::disk::{Event, Image};
use crate::run::{Farm, Rig};
use crate::scenario::{self, CacheMode, Filesystem, Scenario};
use crate::target::Shell;
use crate::text;
use crate::vm::Session;
pub use survival::Survival;

/// The writes in a recording that is crashed.
const OPS: u64 = 6;
/// For the program in the guest, beyond the time that it is asked to take.
const PATIENCE: Duration = Duration::from_secs(300);

/// A method and a pattern, by the names that the program in the guest knows.
#[derive(Clone, Copy)]
pub struct Trial {
    pub method: &'static str,
    pub pattern: &'static str,
}

pub struct Rate {
    pub ops_a_second: f64,
    pub flushes_an_op: f64,
}

/// When a write into the space that a file has grown by is refused on a full disk.
#[derive(Clone, Copy)]
pub enum Refused {
    AtOnce,
    WhenRewritten,
    Never,
}

pub struct Probe<'a> {
    farm: &'a Farm,
    fs: Filesystem,
    cache: CacheMode,
    root: Vec<RootImage>,
    /// Every measurement starts from these.
    base: Vec<Image>,
    judge: survival::Judge,
}

impl<'a> Probe<'a> {
    pub fn new(farm: &'a Farm, fs: Filesystem, cache: CacheMode) -> Result<Probe<'a>> {
        let scenario = scenario(farm, fs, cache, Trial { method: "none", pattern: "1x8k" })?;
        let rig = Rig::new(farm, &scenario)?;
        let (root, base) = (rig.root.clone(), rig.base_volumes()?);
        Ok(Probe { farm, fs, cache, root, base, judge: survival::Judge::default() })
    }

    pub fn measure(&mut self, trial: Trial, length: Duration) -> Result<(Rate, Survival)> {
        let scenario = scenario(self.farm, self.fs, self.cache, trial)?;
        let rig = Rig::with_root(self.farm, &scenario, self.root.clone())?;
        // Crashes first, so that the guest has translated the code by the time that it is timed.
        let survival = self.judge.survival(&rig, &self.base)?;
        let rate = rig.with_session("timing the writes", &self.base, true, |session| {
            time(session, trial, length)
        })?;
        Ok((rate, survival))
    }

    pub fn on_full_disk(&self, pattern: &'static str) -> Result<Refused> {
        let scenario =
            scenario(self.farm, self.fs, self.cache, Trial { method: "fsync", pattern })?;
        let rig = Rig::with_root(self.farm, &scenario, self.root.clone())?;
        let passes = rig.with_session("writing on a full disk", &self.base, false, |session| {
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

fn scenario(farm: &Farm, fs: Filesystem, cache: CacheMode, trial: Trial) -> Result<Scenario> {
    let scenario = serde_json::from_value(json!({
        "name": "probe",
        "guest": {"files": {program(): farm.options().binary}},
        "volumes": {"data": {"fs": fs, "cache": cache}},
        "target": {"command": {"setup": format!("{NAME} prepare"), "dump": format!("exec {NAME} dump")}},
        "workload": {"requests": {
            "run": format!("exec {NAME} serve {} {}", trial.method, trial.pattern),
            "send": "{key} {value}",
            "ack": "ok",
            "ops": OPS,
            "clients": 1,
        }},
    }))?;
    Ok(scenario::amend(&scenario, &[])?)
}

fn program() -> String {
    format!("/usr/local/bin/{NAME}")
}

fn time(session: &Session, trial: Trial, length: Duration) -> Result<Rate> {
    session.call("ending the trace", Request::Trace { on: false })?;
    // What mounting wrote and flushed is not the method's doing.
    session.call("syncing", Request::Sync)?;
    session.recorder().take()?;
    let micros = length.as_micros().to_string();
    let answer = ask(session, &["time", trial.method, trial.pattern, &micros], length)?;
    let recording = session.recorder().take()?;
    let [ops, micros] = answer[..] else { bail!("{NAME} answered {answer:?}") };
    ensure!(ops > 0 && micros > 0, "{NAME} timed nothing");
    let flushes = recording.events().filter(|(_, event)| matches!(event, Event::Flush { .. }));
    Ok(Rate {
        ops_a_second: ops as f64 * 1e6 / micros as f64,
        flushes_an_op: flushes.count() as f64 / ops as f64,
    })
}

/// Runs the program in the guest, for about `length`, and returns the numbers that it prints.
fn ask(session: &Session, arguments: &[&str], length: Duration) -> Result<Vec<u64>> {
    let program = program();
    let spawn = Shell::root().program([&[program.as_str()], arguments].concat());
    let finished = session.must_run(NAME, spawn, length + PATIENCE)?;
    let answer = text::decode(&finished.stdout);
    let numbers: Result<_, _> = answer.split_whitespace().map(str::parse).collect();
    numbers.with_context(|| format!("{NAME} answered {:?}", text::excerpt(&answer)))
}
