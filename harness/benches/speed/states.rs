//! The same crash states checked in a warm guest, in new guests, natively, and by two workers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm::run::Farm;

use crate::lazyfs;
use crate::native::{Native, Tuning};
use crate::subject::{self, Subject};
use crate::tables::{Goal, Tables, median, typical};
use crate::transcript::{self, Transcript};

/// One state of each turn also gets a cold boot, and a native run.
const TURNS: usize = 9;
const WORKER_ROUNDS: usize = 3;

pub struct Engine {
    name: &'static str,
    scenario: &'static str,
    states: usize,
    against_cold: Goal,
    against_lazyfs: Option<Goal>,
}

pub const MINIDB: Engine = Engine {
    name: "minidb",
    scenario: "minidb-safe",
    states: 72,
    against_cold: Goal::AtLeast(25.0),
    against_lazyfs: None,
};

pub const SQLITE: Engine = Engine {
    name: "SQLite",
    scenario: "sqlite-wal-sync",
    states: 72,
    against_cold: Goal::AtLeast(25.0),
    against_lazyfs: Some(Goal::None),
};

pub const POSTGRES: Engine = Engine {
    name: "PostgreSQL",
    scenario: "postgres-safe",
    states: 18,
    against_cold: Goal::AtLeast(8.0),
    against_lazyfs: Some(Goal::AtLeast(0.8)),
};

pub fn measure(farm: &Farm, engine: &Engine, tables: &mut Tables) -> Result<()> {
    let (name, scenario) = (engine.name, subject::load(engine.scenario, &[])?);
    let (subject, work) = transcript::of(|| Subject::record(farm, &scenario, engine.states))?;
    let (_, check) = transcript::of(|| subject.time_warm(&subject.cases[..1]))?;
    let sql = Transcript::new(&work, check);

    // In turns, so that a host whose speed drifts slows all alike.
    let (mut warm, mut cold, mut native) = (Vec::new(), Vec::new(), Vec::new());
    for turn in subject.cases.chunks(engine.states / TURNS) {
        warm.extend(subject.time_warm(turn)?);
        cold.push(subject.time_cold(&turn[0])?);
        native.push(Native::unpack(&scenario, &sql, &turn[0], Tuning::Verifier)?.time_check()?);
    }
    for (way, states) in [("warm", &warm), ("`--cold`", &cold), ("native", &native)] {
        tables.phases(format_args!("{name}, {way}"), states);
    }
    let warm = typical(&warm);
    let row = |what: &str| format!("{name}, {what}");
    tables.ratio(row("warm against `--cold`"), typical(&cold), warm, engine.against_cold);
    tables.ratio(row("native against warm"), warm, typical(&native), Goal::None);
    if let Some(goal) = engine.against_lazyfs {
        lazyfs::compare(&row("states a second against LazyFS"), &subject, &sql, goal, tables)?;
    }

    // The first round warms the second guest.
    time_workers(&subject, 2)?;
    let (mut one, mut two) = (Vec::new(), Vec::new());
    for _ in 0..WORKER_ROUNDS {
        one.push(time_workers(&subject, 1)?);
        two.push(time_workers(&subject, 2)?);
    }
    tables.ratio(row("two workers against one"), median(one), median(two), Goal::AtLeast(1.7));
    Ok(())
}

/// The time that passes for each state.
fn time_workers(subject: &Subject<'_>, workers: usize) -> Result<Duration> {
    let (next, began) = (AtomicUsize::new(0), Instant::now());
    let work = || -> Result<()> {
        while let Some(case) = subject.cases.get(next.fetch_add(1, Ordering::Relaxed)) {
            subject.time_warm(std::slice::from_ref(case))?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..workers).map(|_| scope.spawn(work)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no worker panics"))
    })?;
    Ok(began.elapsed() / subject.cases.len() as u32)
}
