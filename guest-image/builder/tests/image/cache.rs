//! The cache: one build for many callers, nothing half-built, and a `clean` that takes only ours.

use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, thread};

use anyhow::bail;
use crashfarm_image::{Cache, Kernel, Key, RootForm, build_root, initramfs};

use crate::kernel::package;
use crate::support::{Bench, assert_has, message, spec};

fn key(name: &str) -> Key {
    Key::new().with(name)
}

fn names_in(dir: &Path) -> Vec<String> {
    let children = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> =
        children.map(|child| child.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_bounds_between_parts_count() {
    assert_ne!(key("ab").with("c").hex(), key("a").with("bc").hex());
    assert_ne!(key("a").hex(), key("a").with("").hex());
}

/// Asks for one entry from eight threads at once, and returns it with the number of builds.
fn race_for_entry(bench: &Bench) -> (PathBuf, usize) {
    let (builds, start) = (AtomicUsize::new(0), Barrier::new(8));
    let ask = || {
        // Opened separately, as by another process.
        let cache = Cache::at(bench.cache.dir()).unwrap();
        start.wait();
        let entry = cache.entry("kind", &key("a"), |dir| {
            builds.fetch_add(1, Ordering::SeqCst);
            cache.entry("kind", &key("inner"), |_| Ok(()))?;
            fs::create_dir_all(dir.join("sub/empty"))?;
            fs::write(dir.join("sub/odd name\n"), "")?;
            Ok(fs::write(dir.join("file"), "whole")?)
        });
        let entry = entry.unwrap();
        assert_eq!(fs::read(entry.join("file")).unwrap(), b"whole");
        assert!(entry.join("sub/empty").is_dir() && entry.join("sub/odd name\n").is_file());
        entry
    };
    let mut entries = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(ask)).map(|caller| caller.join().unwrap()).to_vec()
    });
    entries.dedup();
    assert_eq!(entries.len(), 1);
    (entries.remove(0), builds.into_inner())
}

#[test]
fn of_many_callers_one_builds() {
    let bench = Bench::new();
    assert_eq!(race_for_entry(&bench).1, 1);
    assert_eq!(race_for_entry(&bench).1, 0);
}

#[test]
fn a_damaged_entry_is_built_again_once() {
    let bench = Bench::new();
    let (entry, _) = race_for_entry(&bench);
    let record = entry.with_extension("files");
    let first_item =
        || fs::read(&record).unwrap().split_inclusive(|&byte| byte == 0).next().unwrap().to_vec();
    let damages: [(&str, &dyn Fn() -> io::Result<()>); 7] = [
        ("a file is gone", &|| fs::remove_file(entry.join("file"))),
        ("a file is cut short", &|| fs::write(entry.join("file"), "who")),
        ("an empty file in a folder is gone", &|| fs::remove_file(entry.join("sub/odd name\n"))),
        ("an empty folder is gone", &|| fs::remove_dir(entry.join("sub/empty"))),
        ("only the record is left", &|| fs::remove_dir_all(&entry)),
        ("there is no record", &|| fs::remove_file(&record)),
        ("the record is cut short", &|| fs::write(&record, first_item())),
    ];
    for (what, damage) in damages {
        damage().unwrap();
        assert_eq!(race_for_entry(&bench), (entry.clone(), 1), "{what}");
    }
    // Callers pack and copy whatever an entry holds, so nothing of the cache's own may be in it.
    assert_eq!(names_in(&entry), ["file", "sub"]);
    let names = names_in(entry.parent().unwrap());
    assert!(!names.iter().any(|name| name.contains("staging")), "{names:?}");
}

#[test]
fn a_purged_kernel_initramfs_or_root_is_built_again() {
    let bench = Bench::new();
    let (vmlinuz, init) = (package(&bench, ""), bench.compile("init", "int main() {}", &[]));
    let files = || {
        let kernel = Kernel::find(&bench.cache, Some(&vmlinuz)).unwrap();
        [
            kernel.image(),
            kernel.dir.join("xfs.ko"),
            kernel.dir.join("manifest"),
            initramfs(&bench.cache, &kernel, &init, &["xfs"]).unwrap(),
            build_root(&bench.cache, &spec(&[], &[]), RootForm::Image).unwrap().path,
        ]
        .map(|path| (fs::metadata(&path).unwrap().len(), path))
    };
    let whole = files();
    for (_, path) in &whole {
        fs::remove_file(path).unwrap();
        assert_eq!(files(), whole);
        fs::write(path, "cut").unwrap();
        assert_eq!(files(), whole);
    }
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
    let fill = |dir: &Path| {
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
