//! One seeded life of an engine: queries, faults, kills and power cuts, checked against a model.
//!
//! A crash during a query may leave the contents from before it or after it. Once the client has
//! its answer, or has read the contents after a restart, only those are legal.

use std::cell::Cell;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::memory_fs::{Chances, Machine, MemoryFs};
use super::{Answer, Contents, disk, dump, initialized, workload};
use crate::engine::{Engine, background, checkpoint};
use crate::error::Code;
use crate::sql::Session;
use crate::{Bug, Settings};

const STEPS: usize = 80;

#[derive(Clone, Default)]
pub struct Plan {
    pub bug: Bug,
    pub settings: Settings,
    pub chances: Chances,
    pub disk_fills: bool,
    /// The chance that life goes on from a snapshot, and not just checks it.
    pub restart: f64,
}

/// Proof that the run did what it was meant to.
#[derive(Debug, Default)]
pub struct Tally {
    pub states: usize,
    pub states_in_recovery: usize,
    pub restarts: usize,
    pub full_disks: usize,
    pub io_errors: usize,
    pub stops: usize,
}

struct Simulation<'a> {
    plan: &'a Plan,
    tally: &'a mut Tally,
    rng: ChaCha8Rng,
}

/// Where a life ended, and what it may have left.
type Ending = (Machine, Vec<Contents>);

/// An error is a finding.
pub fn run(plan: &Plan, seed: u64, tally: &mut Tally) -> Result<(), String> {
    let mut simulation = Simulation { plan, tally, rng: ChaCha8Rng::seed_from_u64(seed) };
    let empty = ["postgres", "template1"].map(|name| (name.to_owned(), Default::default()));
    let mut ending = (initialized().world().machine.clone(), vec![empty.into()]);
    let mut steps = 0..STEPS;
    while !steps.is_empty() {
        ending = simulation
            .live(ending, &mut steps)
            .map_err(|finding| format!("seed {seed}, step {}: {finding}", steps.start))?;
    }
    simulation.check(&ending.0, &ending.1, 0)
}

impl Simulation<'_> {
    fn live(
        &mut self,
        (machine, legal): Ending,
        steps: &mut std::ops::Range<usize>,
    ) -> Result<Ending, String> {
        let machine = self.interrupted_start(machine);
        let (fs, engine, mut contents) = self.recover(machine, &legal, 1)?;
        fs.world().chances = self.plan.chances;
        for _ in steps {
            self.fill_or_free(&fs);
            let step = workload::next(&contents, &mut self.rng);
            let (outcome, answered_at) = self.execute(&fs, &engine, &step);
            let either = vec![contents.clone(), step.after.clone()];
            match outcome {
                None => contents = step.after,
                Some(Code::DiskFull) if fs.world().free_blocks.is_some() => {
                    self.tally.full_disks += 1
                }
                Some(Code::Io) if self.plan.chances.failed_write > 0.0 => self.tally.io_errors += 1,
                Some(Code::Stopped) => {
                    self.tally.stops += 1;
                    return Ok((fs.world().machine.clone(), either));
                }
                Some(code) => return Err(format!("{code:?} from {:.80}", step.sql)),
            }
            let snapshots = std::mem::take(&mut fs.world().snapshots);
            for (n, snapshot) in snapshots.into_iter().enumerate() {
                let legal = if n < answered_at { either.clone() } else { vec![contents.clone()] };
                if self.rng.random_bool(self.plan.restart) {
                    self.tally.restarts += 1;
                    let killed = self.rng.random();
                    return Ok((
                        if killed { snapshot } else { snapshot.after_power_cut(&mut self.rng) },
                        legal,
                    ));
                }
                self.check(&snapshot, &legal, 1)?;
            }
        }
        Ok((fs.world().machine.clone(), vec![contents]))
    }

    /// Sometimes a recovery comes first that meets faults, or is killed on the way.
    fn interrupted_start(&mut self, machine: Machine) -> Machine {
        if self.rng.random() {
            return machine;
        }
        let fs = MemoryFs::new(machine, self.plan.chances, self.rng.random());
        self.fill_or_free(&fs);
        let _may_fail = Engine::recover(disk(&fs, &self.plan.settings, self.plan.bug));
        let world = &mut *fs.world();
        world.snapshots.pop().unwrap_or_else(|| world.machine.clone())
    }

    /// Returns how the query failed, and the number of snapshots taken before the client heard.
    fn execute(
        &mut self,
        fs: &MemoryFs,
        engine: &Engine,
        step: &workload::Step,
    ) -> (Option<Code>, usize) {
        let (answered_at, stopped) = (Cell::new(0), Cell::new(false));
        let roll = self.rng.random_range(0..100);
        let before_sync = || {
            let result = match roll {
                0..40 => background::round(engine),
                40..43 => checkpoint::make(engine),
                _ => Ok(()),
            };
            stopped.set(result.is_err_and(|error| error.code == Code::Stopped));
        };
        let snapshot_answer = self.rng.random_bool(self.plan.chances.snapshot);
        let on_send = || {
            let world = &mut *fs.world();
            answered_at.set(world.snapshots.len());
            world.snapshots.extend(snapshot_answer.then(|| world.machine.clone()));
        };
        let mut answer = Answer {
            before_sync: Some(&before_sync),
            on_send: Some(&on_send),
            ..Answer::default()
        };
        let result = Session::new(engine, &step.database)
            .and_then(|mut session| session.query(&step.sql, &mut answer));
        let code = result.err().or(answer.error).map(|error| error.code);
        (if stopped.get() { Some(Code::Stopped) } else { code }, answered_at.get())
    }

    fn fill_or_free(&mut self, fs: &MemoryFs) {
        if self.plan.disk_fills && self.rng.random_bool(0.1) {
            let volume = if self.rng.random() { "/wal" } else { "/data" };
            let filling = (volume, self.rng.random_range(0..8));
            fs.world().free_blocks = self.rng.random_bool(0.7).then_some(filling);
        }
    }

    fn check(&mut self, machine: &Machine, legal: &[Contents], depth: usize) -> Result<(), String> {
        self.tally.states += 1;
        let crashed = machine.after_power_cut(&mut self.rng);
        self.recover(crashed, legal, depth).map(drop)
    }

    /// With `depth` left, it also crashes the recovery itself.
    fn recover(
        &mut self,
        machine: Machine,
        legal: &[Contents],
        depth: usize,
    ) -> Result<(MemoryFs, Engine, Contents), String> {
        let snapshot = if depth > 0 { self.plan.chances.snapshot / 4.0 } else { 0.0 };
        let fs =
            MemoryFs::new(machine, Chances { snapshot, ..Chances::default() }, self.rng.random());
        let engine = Engine::recover(disk(&fs, &self.plan.settings, self.plan.bug));
        let engine = engine.map_err(|error| format!("recovery failed: {error}"))?;
        let contents = dump(&engine).map_err(|error| format!("reading failed: {error}"))?;
        if !legal.contains(&contents) {
            return Err("the contents are wrong".to_owned());
        }
        let snapshots = std::mem::take(&mut fs.world().snapshots);
        for snapshot in snapshots {
            self.tally.states_in_recovery += 1;
            self.check(&snapshot, legal, depth - 1)?;
        }
        Ok((fs, engine, contents))
    }
}
