//! A store with one log of `KEY VALUE` lines. It is correct unless `$BUG` names one of its bugs.
//!
//! `store setup` creates it, `store dump` prints it, and `store serve` takes a pair from each line.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Result, Write, stdin};

const LOG: &str = "/data/log";
const HEADER: &str = "/data/header";
const LOCK: &str = "/data/lock";
const MAGIC: &str = "a store\n";
const BUFFER_BYTES: usize = 32 << 10;

fn has(bug: &str) -> bool {
    std::env::var("BUG").is_ok_and(|it| it == bug)
}

fn main() -> Result<()> {
    let command = std::env::args().nth(1).unwrap();
    if command == "setup" {
        return create();
    }
    assert_eq!(fs::read_to_string(HEADER)?, MAGIC, "bad header");
    if has("boot-id") {
        forget_earlier_boots()?;
    }
    if command == "serve" {
        return serve();
    }
    let log = fs::read_to_string(LOG)?;
    let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let pairs: BTreeMap<_, _> = lines.filter_map(|line| line.split_once(' ')).collect();
    pairs.iter().for_each(|(key, value)| println!("{key} {value}"));
    Ok(())
}

fn sync_names() -> Result<()> {
    File::open("/data")?.sync_all()
}

fn write_synced(path: &str, text: &str) -> Result<()> {
    fs::write(path, text)?;
    File::open(path)?.sync_all()
}

fn create() -> Result<()> {
    if fs::exists(HEADER)? {
        return Ok(());
    }
    write_synced(LOG, "")?;
    if has("header-in-place") {
        write_synced(HEADER, MAGIC)?;
    } else if has("header-not-synced") {
        fs::write("/data/next", MAGIC)?;
        fs::rename("/data/next", HEADER)?;
    } else {
        write_synced("/data/next", MAGIC)?;
        fs::rename("/data/next", HEADER)?;
    }
    sync_names()
}

fn forget_earlier_boots() -> Result<()> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    match fs::read_to_string("/data/boot") {
        Ok(earlier) if !earlier.is_empty() && earlier != boot => write_synced(LOG, ""),
        Ok(_) => Ok(()),
        Err(_) => write_synced("/data/boot", &boot),
    }
}

fn serve() -> Result<()> {
    let has_crashed = fs::exists(LOCK)?;
    assert!(!(has_crashed && has("stale-lock")), "the store is locked");
    write_synced(LOCK, "")?;
    // It stands for sequence numbers that start again, so that older records win over new ones.
    let winners =
        if has_crashed && has("old-wins") { fs::read_to_string(LOG)? } else { String::new() };
    let mut log = File::options().append(true).open(LOG)?;
    let mut text = fs::read_to_string(LOG)?;
    text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
    if !has("torn-tail") {
        log.set_len(text.len() as u64)?;
    }
    for (number, line) in stdin().lines().enumerate() {
        let record = line? + "\n";
        text += &record;
        let key = record.split_inclusive(' ').next().unwrap();
        let winner = winners.split_inclusive('\n').rfind(|line| line.starts_with(key));
        let record = winner.unwrap_or(&record);
        let skips_sync = has("one-skipped-fsync") && number == 137
            || has("large-not-synced") && record.len() > BUFFER_BYTES;
        if has("overwrite") {
            write_synced(LOG, &text)?;
        } else if skips_sync {
            log.write_all(record.as_bytes())?;
        } else {
            // Two syncs, so that a crash can leave half a record.
            for half in record.as_bytes().chunks(record.len().div_ceil(2)) {
                log.write_all(half)?;
                log.sync_data()?;
            }
        }
        println!("ok");
    }
    fs::remove_file(LOCK)
}
