//! Reading /proc, where a process may end at any moment.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The id and the folder of each process but the agent.
pub fn others() -> impl Iterator<Item = (i32, PathBuf)> {
    let with_id = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
    children("/proc".as_ref()).filter_map(with_id).filter(|&(pid, _)| pid != 1)
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// What has ended meanwhile reads as empty.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// A line of /proc/PID/maps.
pub struct Mapping<'a> {
    pub addresses: Range<u64>,
    pub permissions: &'a str,
    pub offset: u64,
    pub device: u64,
    pub inode_number: u64,
    pub path: &'a str,
}

impl Mapping<'_> {
    pub fn parse(line: &str) -> Option<Mapping<'_>> {
        let mut fields = line.splitn(6, ' ');
        let pair =
            |text: &str, between| text.split_once(between).and_then(|(a, b)| hex(a).zip(hex(b)));
        Some(Mapping {
            addresses: pair(fields.next()?, '-').map(|(start, end)| start..end)?,
            permissions: fields.next()?,
            offset: hex(fields.next()?)?,
            device: pair(fields.next()?, ':')
                .map(|(major, minor)| libc::makedev(major as u32, minor as u32))?,
            inode_number: fields.next()?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start(),
        })
    }
}

pub fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
