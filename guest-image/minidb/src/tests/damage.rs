//! Damaged files give an error, never a panic or a wrong answer.

use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::memory_fs::Machine;
use super::*;
use crate::error::Code;
use crate::storage::{PAGE_BYTES, Page};

const FILES: [&str; 4] =
    ["/data/control", "/data/catalog", "/data/base/2/1.heap", "/data/base/2/1.index"];
const FIRST_SEGMENT: &str = "/wal/00000000.wal";

fn filled(last: &str) -> Machine {
    let fs = initialized();
    let engine = start(&fs, &[]).unwrap();
    let session = &mut Session::new(&engine, "postgres").unwrap();
    query(session, "CREATE TABLE t (id int PRIMARY KEY, v text)").unwrap();
    for id in 0..12 {
        query(session, &format!("INSERT INTO t VALUES ({id}, '{}')", "x".repeat(1500))).unwrap();
    }
    query(session, last).unwrap();
    fs.world().machine.clone()
}

fn damaged(machine: &Machine, path: &str, damage: impl FnOnce(&mut Vec<u8>)) -> MemoryFs {
    let mut machine = machine.clone();
    damage(machine.bytes_mut(Path::new(path)));
    MemoryFs::new(machine, Chances::default(), 0)
}

#[track_caller]
fn assert_corrupt(fs: &MemoryFs, path: &str) {
    let error = start(fs, &[]).and_then(|engine| dump(&engine)).expect_err(path);
    let name = path.trim_start_matches("/data/");
    assert!(error.message.contains("corrupt") && error.message.contains(name), "{error}");
}

#[test]
fn flipped_zeroed_shortened_and_missing_files_are_named_as_corrupt() {
    let (machine, mut rng) = (filled("CHECKPOINT"), ChaCha8Rng::seed_from_u64(0));
    assert_eq!(machine.files().len(), FILES.len() + 1);
    for path in FILES {
        for _ in 0..5 {
            let at = rng.random::<u32>() as usize;
            let flip = |bytes: &mut Vec<u8>| {
                let at = at % bytes.len();
                bytes[at] ^= 1;
            };
            assert_corrupt(&damaged(&machine, path, flip), path);
            assert_corrupt(
                &damaged(&machine, path, |bytes| bytes.truncate(at % bytes.len())),
                path,
            );
        }
        let zero_last_page =
            |bytes: &mut Vec<u8>| bytes.rchunks_mut(PAGE_BYTES).next().unwrap().fill(0);
        assert_corrupt(&damaged(&machine, path, zero_last_page), path);
    }
    for path in FILES.into_iter().chain([FIRST_SEGMENT]) {
        let fs = damaged(&machine, path, |_| {});
        crate::io::Fs::remove(&fs, Path::new(path)).unwrap();
        assert_corrupt(&fs, path);
    }
}

#[test]
fn a_page_at_the_wrong_block_is_corrupt() {
    let swap = |bytes: &mut Vec<u8>| bytes.rotate_left(PAGE_BYTES);
    assert_corrupt(&damaged(&filled("CHECKPOINT"), FILES[2], swap), FILES[2]);
}

#[test]
fn damage_in_the_middle_of_the_wal_is_not_taken_for_its_end() {
    let machine = filled("SELECT 1");
    for at in [8, 30, 2000, 9000] {
        assert_corrupt(&damaged(&machine, FIRST_SEGMENT, |bytes| bytes[at] ^= 1), FIRST_SEGMENT);
    }
}

#[test]
fn a_heap_scan_does_not_touch_the_index_and_a_lookup_does() {
    let engine = start(&damaged(&filled("CHECKPOINT"), FILES[3], Vec::clear), &[]).unwrap();
    let session = &mut Session::new(&engine, "postgres").unwrap();
    assert_eq!(query(session, "SELECT * FROM t").unwrap().rows.len(), 12);
    for sql in ["SELECT id FROM t ORDER BY id", "SELECT id FROM t WHERE id = 5"] {
        assert_eq!(query(session, sql).err().unwrap().code.sqlstate(), "XX001");
    }
}

/// What `no-wal-checksum` can produce.
#[test]
fn nonsense_under_a_valid_checksum_never_panics() {
    let (machine, mut rng) = (filled("CHECKPOINT"), ChaCha8Rng::seed_from_u64(0));
    let mut corrupt = 0;
    for round in 0..120 {
        let fs = damaged(&machine, FILES[1 + round % 3], |bytes| {
            let mut page = Page(*bytes.first_chunk().unwrap());
            // Headers and slots are at the front of a body, and rows at the back.
            let (body, near) = (page.body_mut(), rng.random_range(0..48));
            body[if rng.random() { near } else { body.len() - 1 - near * 3 }] = rng.random();
            bytes[..PAGE_BYTES].copy_from_slice(&page.sealed(0).0);
        });
        let result = start(&fs, &[]).and_then(|engine| {
            let session = &mut Session::new(&engine, "postgres")?;
            let update = format!("UPDATE t SET v = '{}'", "y".repeat(1550));
            let all = [
                "SELECT * FROM t ORDER BY id",
                &update,
                "INSERT INTO t VALUES (99)",
                "DELETE FROM t",
            ];
            all.map(|sql| query(session, sql).map(drop)).into_iter().collect::<Result<()>>()
        });
        corrupt += usize::from(result.is_err_and(|error| error.code == Code::Corrupt));
    }
    assert!(corrupt > 20, "only {corrupt} were noticed");
}
