//! A log of pairs that is synced in the way that its first argument names, rightly or wrongly.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

const LOG: &str = "/data/log";
const NEXT: &str = "/data/next";
const O_DSYNC: i32 = 0o10000;
const O_DIRECT: i32 = 0o40000;
const WAIT_WRITE_WAIT: u32 = 7;

unsafe extern "C" {
    fn sync_file_range(fd: i32, offset: i64, length: i64, flags: u32) -> i32;
}

#[repr(align(4096))]
struct Block([u8; 4096]);

fn main() {
    let way = std::env::args().nth(1).unwrap();
    let flags = match way.as_str() {
        "o-direct" => O_DIRECT,
        "o-dsync" => O_DSYNC,
        _ => 0,
    };
    let log = File::options().write(true).custom_flags(flags).open(LOG).unwrap();
    if way == "ignore-short-write" {
        return append_carelessly(log);
    }
    // A later round must keep the pairs of an earlier one.
    let mut text = fs::read_to_string(LOG).unwrap().trim_start().to_owned();
    for number in 0..12 {
        let pair = format!("key{number} value{number}\n");
        let mut block = Block([b'\n'; 4096]);
        block.0[..pair.len()].copy_from_slice(pair.as_bytes());
        if !text.contains(&pair) {
            text += &pair;
        }
        print!("@try {pair}");
        if way.starts_with("rename") {
            replace(&way, &text);
        } else {
            // The setup has filled the log with blank lines, so that no write changes metadata.
            log.write_all_at(&block.0, number * 4096).unwrap();
        }
        match way.as_str() {
            "fsync" => log.sync_all().unwrap(),
            "fdatasync" => log.sync_data().unwrap(),
            "sync-file-range" => assert_eq!(unsafe { sync_file_range(log.as_raw_fd(), 0, 0, WAIT_WRITE_WAIT) }, 0),
            _ => {}
        }
        println!("@ack");
        if way == "ack-then-fdatasync" {
            log.sync_data().unwrap();
        }
    }
}

fn replace(way: &str, text: &str) {
    let mut next = File::create(NEXT).unwrap();
    next.write_all(text.as_bytes()).unwrap();
    if way != "rename-no-file-fsync" {
        next.sync_all().unwrap();
    }
    fs::rename(NEXT, LOG).unwrap();
    if way != "rename-no-dir-fsync" {
        File::open("/data").unwrap().sync_all().unwrap();
    }
}

/// Takes any write that returns no error for a whole one. The pair is at the end of its record.
fn append_carelessly(mut log: File) {
    log.set_len(0).unwrap();
    for number in 0..40 {
        println!("@try key{number} value{number}");
        let record = format!("{}key{number} value{number}\n", "\n".repeat(50_000));
        let written = log.write(record.as_bytes()).and_then(|_| log.sync_data());
        println!("{}", if written.is_ok() { "@ack" } else { "@fail" });
    }
}
