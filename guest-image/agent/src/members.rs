//! What is done to one member of a cluster: signalling its processes, and taking its files back to what
//! its power cut has left.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::procfs::{self, status};
use crate::protocol::FileChange;

const KILL_WAIT: Duration = Duration::from_secs(30);

/// The processes of a group, those that use a folder, and all that descend from them. A server's children
/// may have groups of their own, and a daemon has no parent.
fn processes_of(group: Option<Pid>, folder: &Path) -> BTreeSet<i32> {
    let (mut found, mut parents) = (BTreeSet::new(), Vec::new());
    for (id, process) in procfs::others() {
        let status = status(&process);
        let [parent, own_group] =
            [1, 2].map(|field| status.get(field).and_then(|it| it.parse().ok()));
        let mut links = procfs::children(&process.join("fd")).chain([process.join("cwd")]);
        if group.is_some_and(|it| own_group == Some(it.as_raw_pid()))
            || links.any(|it| fs::read_link(it).is_ok_and(|file| file.starts_with(folder)))
        {
            found.insert(id);
        }
        parents.extend(parent.map(|it| (id, it)));
    }
    while let Some(&(child, _)) =
        parents.iter().find(|it| found.contains(&it.1) && !found.contains(&it.0))
    {
        found.insert(child);
    }
    found
}

/// Signals the processes of a member. If that kills them, none sees another die, and it returns when all
/// have let go of their files.
pub fn signal(group: Option<Pid>, volume: &Path, signal: Signal) -> Result<()> {
    let send = |ids: &BTreeSet<i32>, signal| {
        ids.iter().filter_map(|&it| Pid::from_raw(it)).for_each(|it| _ = kill_process(it, signal))
    };
    let (is_kill, mut known) = (signal == Signal::KILL, BTreeSet::new());
    while let new = &processes_of(group, volume) - &known
        && !new.is_empty()
    {
        send(&new, if is_kill { Signal::STOP } else { signal });
        known.extend(new);
    }
    if is_kill {
        send(&known, signal);
        let threads =
            || known.iter().flat_map(|it| procfs::children(format!("/proc/{it}/task").as_ref()));
        let began = Instant::now();
        while threads().any(|it| status(&it).first().is_some_and(|state| state != "Z")) {
            ensure!(began.elapsed() < KILL_WAIT, "a process survives SIGKILL");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

/// Going through the mount keeps what the kernel has cached of it right.
pub fn change(path: &Path, change: FileChange) -> io::Result<()> {
    match change {
        FileChange::Remove if path.symlink_metadata()?.is_dir() => fs::remove_dir_all(path),
        FileChange::Remove => fs::remove_file(path),
        FileChange::Folder => fs::create_dir(path),
        FileChange::Link { target } => symlink(OsStr::from_bytes(&target), path),
        FileChange::Zeroes { size } => File::create(path)?.set_len(size),
        FileChange::Bytes { offset, bytes } => {
            File::options().write(true).open(path)?.write_all_at(&bytes, offset)
        }
        FileChange::Attributes { mode, modified } => {
            File::open(path)?.set_modified(modified)?;
            fs::set_permissions(path, Permissions::from_mode(mode))
        }
    }
}
