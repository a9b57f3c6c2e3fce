//! The settings that `--set` changes. Only `fsync = off` weakens durability.

use std::ops::RangeInclusive;
use std::time::Duration;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// How a commit makes the WAL durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WalSyncMethod {
    Fdatasync,
    Fsync,
    OpenDatasync,
    OpenSync,
}

/// How a table's file grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extend {
    Write,
    Fallocate,
    Ftruncate,
}

/// The engine's settings. The defaults are small, so that a short run exercises every mechanism.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) fsync: bool,
    pub(crate) wal_sync_method: WalSyncMethod,
    pub(crate) extend: Extend,
    pub(crate) extend_chunk_bytes: u64,
    pub(crate) shared_buffers_bytes: u64,
    pub(crate) max_wal_bytes: u64,
    pub(crate) bgwriter_delay: Duration,
    pub(crate) bgwriter_commits: u64,
    pub(crate) bgwriter_flush: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            fsync: true,
            wal_sync_method: WalSyncMethod::Fdatasync,
            extend: Extend::Write,
            extend_chunk_bytes: 8 * KIB,
            shared_buffers_bytes: 512 * KIB,
            max_wal_bytes: 16 * MIB,
            bgwriter_delay: Duration::from_millis(50),
            bgwriter_commits: 8,
            bgwriter_flush: false,
        }
    }
}

impl Settings {
    /// Every key that [`Settings::set`] knows.
    pub const NAMES: &[&str] = &[
        "fsync",
        "wal_sync_method",
        "extend",
        "extend_chunk",
        "shared_buffers",
        "max_wal_size",
        "bgwriter_delay",
        "bgwriter_commits",
        "bgwriter_flush",
    ];

    /// Changes one setting. The error names the key and says what it takes.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let word = value.trim().to_ascii_lowercase();
        let takes = |what: &str| format!("`{key}` takes {what}, not `{value}`");
        let size = |range, what| number(&word, SIZE_UNITS, range).ok_or_else(|| takes(what));
        match key {
            "fsync" => self.fsync = switch(&word).ok_or_else(|| takes("on or off"))?,
            "wal_sync_method" => {
                self.wal_sync_method = match word.as_str() {
                    "fdatasync" => WalSyncMethod::Fdatasync,
                    "fsync" => WalSyncMethod::Fsync,
                    "open_datasync" => WalSyncMethod::OpenDatasync,
                    "open_sync" => WalSyncMethod::OpenSync,
                    _ => return Err(takes("fdatasync, fsync, open_datasync or open_sync")),
                }
            }
            "extend" => {
                self.extend = match word.as_str() {
                    "write" => Extend::Write,
                    "fallocate" => Extend::Fallocate,
                    "ftruncate" => Extend::Ftruncate,
                    _ => return Err(takes("write, fallocate or ftruncate")),
                }
            }
            "extend_chunk" => {
                self.extend_chunk_bytes = size(8 * KIB..=64 * MIB, "a size from 8KiB to 64MiB")?;
            }
            "shared_buffers" => {
                self.shared_buffers_bytes =
                    size(32 * KIB..=1024 * MIB, "a size from 32KiB to 1GiB")?;
            }
            "max_wal_size" => {
                self.max_wal_bytes = size(64 * KIB..=1024 * MIB, "a size from 64KiB to 1GiB")?;
            }
            "bgwriter_delay" => {
                let millis = number(&word, TIME_UNITS, 1..=3_600_000);
                let millis = millis.ok_or_else(|| takes("a time from 1ms to 3600s"))?;
                self.bgwriter_delay = Duration::from_millis(millis);
            }
            "bgwriter_commits" => {
                let count = number(&word, &[("", 1)], 1..=1_000_000);
                self.bgwriter_commits = count.ok_or_else(|| takes("a count from 1 to 1000000"))?;
            }
            "bgwriter_flush" => {
                self.bgwriter_flush = switch(&word).ok_or_else(|| takes("on or off"))?
            }
            _ => {
                let names = Self::NAMES.join(", ");
                return Err(format!("unknown setting `{key}`; choose from {names}"));
            }
        }
        Ok(())
    }
}

const TIME_UNITS: &[(&str, u64)] = &[("", 1), ("ms", 1), ("s", 1000)];

#[rustfmt::skip]
const SIZE_UNITS: &[(&str, u64)] = &[
    ("", 1), ("b", 1),
    ("k", KIB), ("kb", KIB), ("kib", KIB),
    ("m", MIB), ("mb", MIB), ("mib", MIB),
    ("g", 1024 * MIB), ("gb", 1024 * MIB), ("gib", 1024 * MIB),
];

fn switch(word: &str) -> Option<bool> {
    match word {
        "on" | "true" => Some(true),
        "off" | "false" => Some(false),
        _ => None,
    }
}

fn number(word: &str, units: &[(&str, u64)], range: RangeInclusive<u64>) -> Option<u64> {
    let (digits, unit) = word.split_at(word.bytes().take_while(u8::is_ascii_digit).count());
    let (_, scale) = units.iter().find(|(name, _)| *name == unit.trim())?;
    let value = digits.parse::<u64>().ok()?.checked_mul(*scale)?;
    range.contains(&value).then_some(value)
}
