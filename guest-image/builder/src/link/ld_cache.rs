//! Reads and writes glibc's `ld.so.cache`, the table from a library's name to its path.
//!
//! Writing it ourselves spares `ldconfig`, which wants to chroot, and lets each lookup in the guest
//! end after one `open`. The format is a header, entries in falling order, then strings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::arch::LD_CACHE_FLAGS;
use crate::host::{c_string, position, u32_at};

pub const PATH: &str = "/etc/ld.so.cache";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;
const LITTLE_ENDIAN: u8 = 2;

pub type Table = BTreeMap<String, PathBuf>;

/// Leaves out builds for newer CPUs, whose instructions the guest's may lack.
pub fn parse(file: &[u8]) -> Table {
    // An older table may come first.
    let bytes = &file[position(file, MAGIC).unwrap_or(file.len())..];
    let count = u32_at(bytes, MAGIC.len()).unwrap_or(0) as usize;
    let mut table = Table::new();
    for entry in bytes.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(ENTRY_BYTES).take(count)
    {
        let string = |field| c_string(bytes, u32_at(entry, field)? as usize);
        if u32_at(entry, 0) == Some(LD_CACHE_FLAGS)
            && entry[16..] == [0; 8]
            && let (Some(name), Some(path)) = (string(4), string(8))
        {
            table
                .entry(String::from_utf8_lossy(name).into())
                .or_insert_with(|| OsStr::from_bytes(path).into());
        }
    }
    table
}

pub fn encode(table: &Table) -> Vec<u8> {
    let mut libraries: Vec<_> = table.iter().collect();
    libraries.sort_by_cached_key(|(name, _)| sort_key(name));
    let strings_start = HEADER_BYTES + libraries.len() * ENTRY_BYTES;
    let (mut entries, mut strings) = (Vec::new(), Vec::new());
    for (name, path) in libraries.iter().rev() {
        entries.extend(LD_CACHE_FLAGS.to_le_bytes());
        for string in [name.as_bytes(), path.as_os_str().as_bytes()] {
            entries.extend(((strings_start + strings.len()) as u32).to_le_bytes());
            strings.extend(string);
            strings.push(0);
        }
        entries.extend([0; 12]);
    }
    let mut header = MAGIC.to_vec();
    header.extend((libraries.len() as u32).to_le_bytes());
    header.extend((strings.len() as u32).to_le_bytes());
    header.push(LITTLE_ENDIAN);
    header.resize(HEADER_BYTES, 0);
    [header, entries, strings].concat()
}

/// The order of the loader's binary search: a run of digits counts as a number, and comes after
/// any other character.
fn sort_key(name: &str) -> Vec<(bool, i64)> {
    let runs =
        name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit());
    let key =
        runs.map(|run| match str::from_utf8(run).ok().and_then(|digits| digits.parse().ok()) {
            Some(number) => (true, number),
            None => (false, i64::from(run[0] as i8)),
        });
    key.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_the_loader_searches() {
        let rising = ["libc.so", "libc.so.6", "libc.so.10", "libcap.so.2", "libc2.so"];
        assert!(rising.is_sorted_by_key(|name| sort_key(name)));
    }

    #[test]
    fn the_hosts_table_survives_a_round_trip() {
        let table = parse(&std::fs::read(PATH).unwrap());
        assert!(table["libc.so.6"].is_file());
        assert_eq!(parse(&encode(&table)), table);
        assert!(parse(b"not a table").is_empty());
    }
}
