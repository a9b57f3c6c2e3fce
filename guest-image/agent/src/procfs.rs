//! Reading /proc, where a process may end at any moment.

use std::ffi::{CStr, OsStr};
use std::fmt::Display;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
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

/// The fields of a process's or a thread's `stat` that follow its name, which may hold anything.
pub fn status(folder: &Path) -> Vec<String> {
    let stat = read(folder.join("stat"));
    stat.rsplit_once(") ").iter().flat_map(|it| it.1.split(' ')).map(str::to_owned).collect()
}

/// A path that a thread gives to a system call: the link to the folder that it starts from, and its text.
pub fn path_argument(thread: impl Display, folder: i32, address: u64) -> Option<[PathBuf; 2]> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length =
        File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let path = OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_bytes());
    let from = if folder == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{folder}") };
    Some([format!("/proc/{thread}/{from}").into(), path.into()])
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
