//! The same crash states checked in a warm guest, in new guests, natively, and by two workers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm::engine::Engine;
use crashfarm_core::StateTimes;

use crate::lazyfs;
use crate::native::{Native, Tuning};
use crate::subject::{self, Subject};
use crate::tables::{Goal, Tables, typical};
use crate::transcript::{self, Transcript};

const TIMED_STATES: usize = 5;
const ROUNDS: usize = 3;

pub struct Store {
    name: &'static str,
    scenario: &'static str,
    states: usize,
    against_cold: Goal,
    against_lazyfs: Option<Goal>,
}

pub const MINIDB: Store = Store {
    name: "minidb",
    scenario: "minidb-safe",
    states: 40,
    against_cold: Goal::AtLeast(25.0),
    against_lazyfs: None,
};

pub const SQLITE: Store = Store {
    name: "SQLite",
    scenario: "sqlite-wal-sync",
    states: 40,
    against_cold: Goal::AtLeast(25.0),
    against_lazyfs: Some(Goal::None),
};

pub const POSTGRES: Store = Store {
    name: "PostgreSQL",
    scenario: "postgres-safe",
    states: 10,
    against_cold: Goal::AtLeast(8.0),
    against_lazyfs: Some(Goal::AtLeast(0.8)),
};

pub fn measure(engine: &Engine, store: &Store, tables: &mut Tables) -> Result<()> {
    let (name, scenario) = (store.name, subject::load(store.scenario, &[])?);
    let (subject, work) = transcript::of(|| Subject::record(engine, &scenario, store.states))?;
    let (_, check) = transcript::of(|| subject.time_warm(&subject.cases[..1]))?;
    let sql = Transcript::new(&work, check);

    // A neighbour on the host can halve the speed for a minute, and more so for a warm guest than
    // for a boot. So the ways take turns, and each state counts with its best round.
    let chosen = Vec::from_iter(subject.cases.iter().step_by(store.states / TIMED_STATES));
    let (mut warm, mut cold, mut native) = (Vec::new(), Vec::new(), Vec::new());
    for case in chosen.iter().cycle().take(chosen.len() * ROUNDS) {
        // Another state first, as in a run.
        let pair = [subject.cases[1].clone(), (*case).clone()];
        warm.push(subject.time_warm(&pair)?[1]);
        cold.push(subject.time_cold(case)?);
        native.push(Native::unpack(&scenario, &sql, case, Tuning::Verifier)?.time_check()?);
    }
    let [warm, cold, native] = [warm, cold, native].map(|times| best_of_each(&times, chosen.len()));
    for (way, states) in [("warm", &warm), ("`--cold`", &cold), ("native", &native)] {
        tables.phases(format_args!("{name}, {way}"), states);
    }
    let warm = typical(&warm);
    let row = |what: &str| format!("{name}, {what}");
    tables.ratio(row("warm against `--cold`"), typical(&cold), warm, store.against_cold);
    tables.ratio(row("native against warm"), warm, typical(&native), Goal::None);
    if let Some(goal) = store.against_lazyfs {
        lazyfs::compare(&row("states a second against LazyFS"), &subject, &sql, goal, tables)?;
    }

    // The first round warms the second guest.
    time_workers(&subject, 2)?;
    let (mut one, mut two) = (Duration::MAX, Duration::MAX);
    for _ in 0..ROUNDS {
        one = one.min(time_workers(&subject, 1)?);
        two = two.min(time_workers(&subject, 2)?);
    }
    tables.ratio(row("two workers against one"), one, two, Goal::AtLeast(1.7));
    Ok(())
}

/// `times` holds round after round of the same `count` states.
fn best_of_each(times: &[StateTimes], count: usize) -> Vec<StateTimes> {
    let rounds_of = |state: usize| times.iter().copied().skip(state).step_by(count);
    (0..count).filter_map(|state| rounds_of(state).min_by_key(StateTimes::total)).collect()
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
