//! What a long recording and a large volume cost.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crashfarm::engine::Engine;
use crashfarm_core::Image;
use tempfile::TempDir;

use crate::subject::{self, Subject};
use crate::tables::{Goal, Tables, median, typical};

const MIB: f64 = (1 << 20) as f64;
const STATES: usize = 40;

/// Each operation replaces one row of 256 KiB, so the database stays small and the recording grows.
const HEAVY_OPS: &str = "workload.requests.send=begin; replace into t values('{key}', '{value}'); \
    create table if not exists heavy(k primary key, v); \
    replace into heavy values(1, randomblob(262144)); commit; select 'ok {key}';";
const OPS_SHORT: u64 = 345;

pub fn long_recording(engine: &Engine, tables: &mut Tables) -> Result<()> {
    let ops = |times: u64| format!("workload.requests.ops={}", OPS_SHORT * times);
    let mut figures = Vec::new();
    for times in [1, 10] {
        let scenario = subject::load("sqlite-wal-sync", &[HEAVY_OPS, &ops(times)])?;
        let subject = Subject::record(engine, &scenario, STATES)?;
        let written = subject.cases[0].recording.store().byte_count() as f64 / MIB;
        let states = subject.time_warm(&subject.cases)?;
        tables.phases(format_args!("SQLite, {written:.0} MiB written"), &states);
        figures.push((written, median(states.iter().map(|times| times.build)), subject.planning));
    }
    let [(_, build_short, plan_short), (written, build_long, plan_long)] = figures[..] else {
        unreachable!("there are two lengths");
    };
    ensure!(written >= 1024.0, "the long recording has only {written:.0} MiB");
    let row = |what: &str| format!("a recording ten times as long: {what}");
    tables.ratio(row("building a state"), build_long, build_short, Goal::AtMost(2.0));
    tables.ratio(row("planning, once a run"), plan_long, plan_short, Goal::None);
    let peak = controller_peak_mib(&[HEAVY_OPS, &ops(10)])?;
    let basis = "peak resident size".to_owned();
    tables.figure(row("the controller's MiB"), peak, basis, Goal::AtMost(200.0));
    Ok(())
}

/// Of a whole `crashfarm run`, reports included.
fn controller_peak_mib(sets: &[&str]) -> Result<f64> {
    let out = TempDir::new()?;
    let mut run = Command::new(crate::BINARY);
    run.args(["run", "sqlite-wal-sync", "--seed", "1", "--accel", "tcg", "--jobs", "1", "--out"]);
    run.arg(out.path().join("results")).args(sets.iter().flat_map(|set| ["--set", set]));
    let mut run = run.stdout(Stdio::null()).spawn()?;
    // What `wait4` tells would include the guests.
    let (status, mut peak_kib) = (format!("/proc/{}/status", run.id()), 0.0);
    while run.try_wait()?.is_none() {
        let text = fs::read_to_string(&status)?;
        let line = text.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
        peak_kib = kib.unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(run.wait()?.success(), "the long run did not pass");
    Ok(peak_kib / 1024.0)
}

pub fn large_volume(engine: &Engine, tables: &mut Tables) -> Result<()> {
    let mut figures = Vec::new();
    for size in ["512MiB", "100GiB"] {
        let scenario = subject::load("sqlite-wal-sync", &[&format!("volumes.data.size={size}")])?;
        // The first recording prepares the volume and boots the guest.
        Subject::record(engine, &scenario, 1)?;
        let began = Instant::now();
        let subject = Subject::record(engine, &scenario, STATES)?;
        let recording = began.elapsed();
        let states = subject.time_warm(&subject.cases)?;
        tables.phases(format_args!("SQLite, on {size}"), &states);
        let disks = subject.cases[0].recording.as_block().context("the volume is not a disk")?;
        let held = held_mib(&disks.final_images()[0]);
        figures.push((recording, typical(&states), held));
    }
    let [small, large] = figures[..] else { unreachable!("there are two sizes") };
    let row = |what: &str| format!("a volume 200 times as large, 100 GiB: {what}");
    tables.ratio(row("recording"), large.0, small.0, Goal::None);
    tables.ratio(row("a state"), large.1, small.1, Goal::None);
    let basis = format!("{:.1} / {:.1} MiB", large.2, small.2);
    tables.figure(row("its image"), large.2 / small.2, basis, Goal::None);
    Ok(())
}

fn held_mib(image: &Image) -> f64 {
    image.occupied(image.all()).iter().map(|part| part.byte_count()).sum::<u64>() as f64 / MIB
}
