//! The cache: one build for many callers, nothing half-built, and a `clean` that takes only ours.

use std::fs;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::bail;
use crashfarm_image::{Cache, Key};

use crate::support::{Bench, assert_has, message};

fn key(name: &str) -> Key {
    Key::new().with(name)
}

#[test]
fn the_bounds_between_parts_count() {
    assert_ne!(key("ab").with("c").hex(), key("a").with("bc").hex());
    assert_ne!(key("a").hex(), key("a").with("").hex());
}

#[test]
fn of_many_callers_one_builds() {
    let bench = Bench::new();
    let (builds, start) = (AtomicUsize::new(0), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                // Opened separately, as by another process.
                let cache = Cache::at(bench.cache.dir()).unwrap();
                start.wait();
                let entry = cache.entry("kind", &key("a"), |dir| {
                    builds.fetch_add(1, Ordering::SeqCst);
                    cache.entry("kind", &key("inner"), |_| Ok(()))?;
                    Ok(fs::write(dir.join("file"), "whole")?)
                });
                assert_eq!(fs::read(entry.unwrap().join("file")).unwrap(), b"whole");
            });
        }
    });
    assert_eq!(builds.into_inner(), 1);
}

#[test]
fn failed_and_dead_builds_leave_nothing() {
    let bench = Bench::new();
    let mut staging = None;
    let failed = bench.cache.entry("kind", &key("a"), |dir| {
        staging = Some(dir.to_owned());
        bail!("no luck")
    });
    assert_has(&message(failed), "no luck");
    let staging = staging.unwrap();
    assert!(!staging.exists());
    assert!(!staging.with_extension("").exists());

    let dead =
        staging.with_file_name(key("dead").hex()).with_extension(staging.extension().unwrap());
    fs::create_dir_all(dead.join("half")).unwrap();
    bench.cache.entry("kind", &key("b"), |_| Ok(())).unwrap();
    assert!(!dead.exists());
}

#[test]
fn clean_waits_its_turn_and_takes_only_ours() {
    let bench = Bench::new();
    let fill = |dir: &std::path::Path| {
        assert_has(&message(bench.cache.clean()), "being written");
        Ok(fs::write(dir.join("file"), [1; 100_000])?)
    };
    let entry = bench.cache.entry("kind", &key("a"), fill).unwrap();
    let theirs = ["cache?/kind/notes".to_owned(), format!("cache?/other/{}", key("a").hex())];
    let theirs = theirs.map(|name| bench.write(&name, "mine", 0o600));

    let other = Cache::at(bench.cache.dir()).unwrap();
    assert_has(&message(bench.cache.clean()), "another crashfarm");
    assert_has(&message(other.clean()), "another crashfarm");
    assert!(entry.exists());
    drop(other);

    assert!(bench.cache.clean().unwrap() > 0);
    assert!(!entry.exists());
    assert!(theirs.iter().all(|path| path.exists()));
}
