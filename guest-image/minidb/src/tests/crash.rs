//! The correct engine survives every simulated crash, and each planted bug does not.
//!
//! `MINIDB_SEEDS=N` runs the correct engine on more seeds.

use super::memory_fs::{Chances, MemoryFs};
use super::simulation::{self, Plan, Tally};
use super::*;
use crate::engine::background;
use crate::error::Code;

const SYNC_METHODS: [&str; 4] = ["fdatasync", "fsync", "open_datasync", "open_sync"];
const EXTEND_METHODS: [&str; 3] = ["write", "fallocate", "ftruncate"];

fn crashes() -> Plan {
    Plan {
        chances: Chances { snapshot: 0.03, ..Chances::default() },
        restart: 0.2,
        ..Plan::default()
    }
}

fn full_disks() -> Plan {
    Plan { disk_fills: true, ..crashes() }
}

fn failing_disks() -> Plan {
    let chances =
        Chances { failed_read: 0.03, failed_write: 0.01, failed_sync: 0.03, ..crashes().chances };
    Plan { chances, ..crashes() }
}

/// Twelve seeds in a row cover every pair of sync method and extension method.
fn survive(plan: Plan) -> Tally {
    let count = std::env::var("MINIDB_SEEDS").map_or(12, |count| count.parse().unwrap());
    let mut tally = Tally::default();
    for seed in 0..count {
        let settings = settings(&[
            ("wal_sync_method", SYNC_METHODS[seed % 4]),
            ("extend", EXTEND_METHODS[seed % 3]),
            ("extend_chunk", ["8K", "20K"][seed % 5 % 2]),
            ("shared_buffers", ["32K", "512K"][seed % 7 % 2]),
            ("max_wal_size", "64K"),
        ]);
        let result = simulation::run(&Plan { settings, ..plan.clone() }, seed as u64, &mut tally);
        assert_eq!(result, Ok(()));
    }
    println!("{tally:?}");
    tally
}

#[test]
fn survives_power_cuts_kills_and_crashes_in_recovery() {
    let tally = survive(crashes());
    assert!(tally.states > 50 && tally.states_in_recovery > 0 && tally.restarts > 0);
}

#[test]
fn survives_full_disks() {
    assert!(survive(full_disks()).full_disks > 0);
}

#[test]
fn survives_failed_reads_writes_and_syncs() {
    let tally = survive(failing_disks());
    assert!(tally.io_errors > 0 && tally.stops > 0);
}

#[test]
fn no_crash_shows_that_page_checksums_are_ignored() {
    assert!(survive(Plan { bug: Bug::NoPageChecksum, ..crashes() }).states > 0);
}

#[test]
fn every_planted_bug_is_caught() {
    for &bug in &Bug::ALL[1..] {
        let plan = match bug {
            // No crash shows it. `bit_rot` does, in the tests of the harness.
            Bug::NoPageChecksum => continue,
            Bug::IgnoreShortWrite => full_disks(),
            Bug::RetryFailedFsync => failing_disks(),
            _ => crashes(),
        };
        let (plan, mut tally) = (Plan { bug, ..plan }, Tally::default());
        let finding = (0..40).find_map(|seed| simulation::run(&plan, seed, &mut tally).err());
        println!("{bug}, after {} states: {finding:?}", tally.states);
        assert!(finding.is_some(), "{bug} escaped");
    }
}

#[test]
fn a_commit_whose_sync_failed_is_durable_once_a_restart_has_shown_it() {
    let fs = initialized();
    let engine = start(&fs, &[]).unwrap();
    let session = &mut Session::new(&engine, "postgres").unwrap();
    query(session, "CREATE TABLE t (id int PRIMARY KEY, v text)").unwrap();
    fs.world().chances.failed_sync = 1.0;
    let rows: Vec<_> = (0..9).map(|id| format!("({id}, '{}')", "x".repeat(7000))).collect();
    let insert = format!("INSERT INTO t VALUES {}", rows.join(","));
    assert_eq!(query(session, &insert).err().unwrap().code, Code::Stopped);
    fs.world().chances.failed_sync = 0.0;
    assert_eq!(query(session, "CHECKPOINT").err().unwrap().code, Code::Stopped);

    // The record is in the page cache only, and recovery writes pages that depend on it.
    let chances = Chances { snapshot: 1.0, ..Chances::default() };
    let restarted = MemoryFs::new(fs.world().machine.clone(), chances, 0);
    assert_eq!(dump(&start(&restarted, &[]).unwrap()).unwrap()["postgres"]["t"].len(), 9);
    let mut rng = rand::SeedableRng::seed_from_u64(0);
    let sizes: Vec<usize> = (restarted.world().snapshots.iter())
        .map(|snapshot| {
            let fs = MemoryFs::new(snapshot.after_power_cut(&mut rng), Chances::default(), 0);
            dump(&start(&fs, &[]).unwrap()).unwrap()["postgres"]["t"].len()
        })
        .collect();
    assert!(sizes.iter().all(|size| [0, 9].contains(size)) && sizes.ends_with(&[9]), "{sizes:?}");
}

#[test]
fn switching_fsync_on_covers_what_was_written_while_it_was_off() {
    for method in SYNC_METHODS {
        let fs = initialized();
        let engine = start(&fs, &[("wal_sync_method", method)]).unwrap();
        let session = &mut Session::new(&engine, "postgres").unwrap();
        let mut after = |sql| {
            query(session, sql).unwrap();
            let machine = fs.world().machine.clone();
            let survives = |seed| {
                let crashed = machine.after_power_cut(&mut rand::SeedableRng::seed_from_u64(seed));
                let found = start(&MemoryFs::new(crashed, Chances::default(), 0), &[])
                    .and_then(|it| dump(&it));
                found.ok() == dump(&engine).ok()
            };
            (0..6).all(survives)
        };
        assert!(after("ALTER SYSTEM SET fsync = off"));
        assert!(!after(
            "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"
        ));
        assert!(!after("CHECKPOINT"));
        assert!(after("ALTER SYSTEM SET fsync = on"));
        assert!(after("INSERT INTO t VALUES (2, 'b')"));
    }
}

#[test]
fn a_full_disk_refuses_commits_until_space_returns() {
    for volume in ["/wal", "/data"] {
        let fs = initialized();
        let engine = start(&fs, &[]).unwrap();
        let session = &mut Session::new(&engine, "postgres").unwrap();
        query(session, "CREATE TABLE t (id int PRIMARY KEY, v text)").unwrap();
        fs.world().free_blocks = Some((volume, 11));
        let mut insert =
            |id| query(session, &format!("INSERT INTO t VALUES ({id}, '{}')", "x".repeat(7000)));
        let (refused, error) = (0..100).find_map(|id| Some((id, insert(id).err()?))).unwrap();
        assert_eq!(error.code, Code::DiskFull);
        assert!(
            error.message.contains(volume) && error.message.contains("No space left on device")
        );
        assert_eq!(dump(&engine).unwrap()["postgres"]["t"].len(), refused);

        fs.world().free_blocks = None;
        insert(refused).unwrap();
        assert_eq!(dump(&start(&fs, &[]).unwrap()).unwrap()["postgres"]["t"].len(), refused + 1);
    }
}

#[test]
fn automatic_checkpoints_recycle_the_wal() {
    let fs = initialized();
    let engine = start(&fs, &[("max_wal_size", "128K")]).unwrap();
    let session = &mut Session::new(&engine, "postgres").unwrap();
    query(session, "CREATE TABLE t (id int PRIMARY KEY, v text)").unwrap();
    for id in 0..120 {
        if id == 50 {
            fs.world().free_blocks = Some(("/wal", 0));
        }
        query(session, &format!("INSERT INTO t VALUES ({id}, '{}')", "x".repeat(7000))).unwrap();
        background::round(&engine).unwrap();
    }
    assert_eq!(dump(&start(&fs, &[]).unwrap()).unwrap()["postgres"]["t"].len(), 120);
}
