//! The places in the kernel that are watched, and what is read there.
//!
//! Writes and syncs are probed in the filesystem, where every system call that causes them ends
//! up, and which pipes and sockets never reach. Names are probed in the dentry cache, which hears
//! only of changes that succeeded. A probe that is not switched on costs nothing, so the
//! definitions stay for the guest's next recording.

use anyhow::{Context, Result, bail};

use super::btf::Btf;
use super::ring::Format;
use crate::guest::tracefs;

const GROUP: &str = "crashfarm";
/// How many calls of one function may be under way.
const CALLS_MAX: u32 = 512;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    Write,
    MappedWrite,
    Sync,
    SyncVolume,
    WriteBack,
    Create,
    Rename,
    Unlink,
    Flush,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Entry,
    Return,
}

pub struct Probe {
    pub point: Point,
    pub edge: Edge,
    pub format: Format,
}

impl Point {
    pub fn is_followed_to_its_end(self) -> bool {
        matches!(self, Point::Write | Point::Sync | Point::SyncVolume | Point::Flush)
    }

    /// Returns the fields to read, in the syntax of kprobes, with `{structure.member}` for an
    /// offset.
    fn fields(self) -> String {
        let device = |volume: &str| format!("dev=+{{super_block.s_dev}}({volume}):u32");
        let file = |file: &str| {
            let inode = format!("+{{file.f_inode}}({file})");
            let device = device(&format!("+{{inode.i_sb}}({inode})"));
            format!("{device} inode=+{{inode.i_ino}}({inode}):u64")
        };
        let name = |prefix: &str, dentry: &str| {
            format!(
                "{prefix}dir=+{{inode.i_ino}}(+{{dentry.d_inode}}(+{{dentry.d_parent}}({dentry}))):u64 \
                 {prefix}name=+0(+{{dentry.d_name.name}}({dentry})):string"
            )
        };
        let dentry = format!("{} {}", device("+{dentry.d_sb}($arg1)"), name("", "$arg1"));
        match self {
            Point::Write => {
                file("+{kiocb.ki_filp}($arg1)")
                    + " offset=+{kiocb.ki_pos}($arg1):u64 asked=+{iov_iter.count}($arg2):u64 \
                       mode=+{file.f_flags}(+{kiocb.ki_filp}($arg1)):u32 \
                       size=+{inode.i_size}(+{file.f_inode}(+{kiocb.ki_filp}($arg1))):u64"
            }
            Point::MappedWrite => {
                file("+{vm_area_struct.vm_file}(+{vm_fault.vma}($arg1))")
                    + " page=+{vm_fault.pgoff}($arg1):u64"
            }
            Point::Sync => file("$arg1") + " first=$arg2:u64 last=$arg3:u64",
            Point::SyncVolume => device("$arg1") + " waits=$arg2:u32",
            Point::WriteBack => file("$arg1"),
            Point::Create => dentry + " inode=+{inode.i_ino}($arg2):u64",
            Point::Rename => format!("{dentry} {}", name("to_", "$arg2")),
            Point::Unlink => dentry,
            Point::Flush => unreachable!("flushes have tracepoints"),
        }
    }
}

const COMMON: [(Point, &str); 5] = [
    (Point::Create, "d_instantiate"),
    (Point::Create, "d_instantiate_new"),
    (Point::Rename, "d_move"),
    (Point::Unlink, "d_delete"),
    (Point::WriteBack, "sync_file_range"),
];

fn functions(filesystem: &str) -> Result<&'static [(Point, &'static str)]> {
    Ok(match filesystem {
        "ext4" => &[
            (Point::Write, "ext4_file_write_iter"),
            (Point::MappedWrite, "ext4_page_mkwrite"),
            (Point::Sync, "ext4_sync_file"),
            (Point::SyncVolume, "ext4_sync_fs"),
        ],
        "xfs" => &[
            (Point::Write, "xfs_file_write_iter"),
            (Point::MappedWrite, "xfs_filemap_page_mkwrite"),
            (Point::Sync, "xfs_file_fsync"),
            (Point::Sync, "xfs_dir_fsync"),
            (Point::SyncVolume, "xfs_fs_sync_fs"),
        ],
        "btrfs" => &[
            (Point::Write, "btrfs_file_write_iter"),
            (Point::MappedWrite, "btrfs_page_mkwrite"),
            (Point::Sync, "btrfs_sync_file"),
            (Point::SyncVolume, "btrfs_sync_fs"),
        ],
        other => bail!("there are no probes for {other}"),
    })
}

/// Switches on the probes for these filesystems. `on_volume` is a filter on the field `dev`, and
/// `agent` the name of the threads to leave out.
pub fn switch_on(filesystems: &[&str], on_volume: &str, agent: &str) -> Result<Vec<Probe>> {
    let mut wanted = std::collections::BTreeSet::from(COMMON);
    for filesystem in filesystems {
        wanted.extend(functions(filesystem)?);
    }
    let mut btf = None;
    let mut probes = Vec::new();
    let mut watch = |point, edge, event: &str, filter: Option<&str>| -> Result<()> {
        probes.push(Probe { point, edge, format: Format::of(event)? });
        if let Some(filter) = filter {
            tracefs::set(&format!("events/{event}/filter"), filter)?;
        }
        tracefs::set(&format!("events/{event}/enable"), "1")
    };
    for (point, function) in wanted {
        let (entry, exit) = (format!("{GROUP}/{function}"), format!("{GROUP}/{function}_return"));
        if !tracefs::exists(&format!("events/{entry}")) {
            let btf = match &btf {
                Some(loaded) => loaded,
                None => btf.insert(Btf::load()?),
            };
            define(&format!("p:{entry}"), function, &with_offsets(&point.fields(), btf)?)?;
            if point.is_followed_to_its_end() {
                define(&format!("r{CALLS_MAX}:{exit}"), function, "result=$retval:s32")?;
            }
        }
        let filter = match point {
            // The agent's `sync` counts as anyone's does.
            Point::SyncVolume => format!("({on_volume}) && waits != 0"),
            _ => format!("({on_volume}) && comm != \"{agent}\""),
        };
        // The return first, so that no call is seen to begin and never to end.
        if point.is_followed_to_its_end() {
            watch(point, Edge::Return, &exit, None)?;
        }
        watch(point, Edge::Entry, &entry, Some(&filter))?;
    }
    for (edge, event) in [(Edge::Return, "block_rq_complete"), (Edge::Entry, "block_rq_issue")] {
        watch(Point::Flush, edge, &format!("block/{event}"), Some("rwbs ~ \"FF*\""))?;
    }
    Ok(probes)
}

pub fn switch_off() -> Result<()> {
    // Truncating this list switches off all that is on it.
    Ok(std::fs::write(tracefs::path("set_event"), "")?)
}

fn define(probe: &str, function: &str, fields: &str) -> Result<()> {
    let defined = tracefs::set("kprobe_events", &format!("{probe} {function} {fields}\n"));
    defined.ok().with_context(|| format!("the kernel cannot probe {function}"))
}

fn with_offsets(fields: &str, btf: &Btf) -> Result<String> {
    let mut text = String::new();
    for piece in fields.split('{') {
        match piece.split_once('}') {
            Some((member, rest)) => text += &format!("{}{rest}", btf.offset(member)?),
            None => text += piece,
        }
    }
    Ok(text)
}
