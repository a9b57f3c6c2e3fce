//! Tracing what programs do to the files of the volumes, so that a finding can be explained.
//!
//! A trace is complete, or says that it is not: an error here never fails a session. Once begun it
//! touches no volume, since the controller may freeze them.

mod btf;
mod calls;
mod probes;
mod ring;

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crashfarm_core::activity::{Activity, Batch, FileCall, Name};
use rustix::fs::{Dir, FileType, major, minor};
use rustix::time::{ClockId, clock_gettime};

use crate::background::Task;
use crate::files;
use crate::guest::tracefs;
use crate::link::Link;
use crate::protocol::{Message, Mount, Notice};
use calls::{Calls, Devices};

/// The name of the agent's threads. Programs get their own, so the kernel can tell them apart.
const AGENT: &CStr = c"crashfarm-agent";
const PAUSE: Duration = Duration::from_millis(50);
const BUFFER_KIB: usize = 1024;
const NAMES_MAX: usize = 100_000;

/// A running trace, which ends when this is dropped.
pub struct Trace {
    _forwarder: Task,
    reader: Arc<Mutex<Reader>>,
}

struct Reader {
    link: Link,
    pipe: File,
    calls: Calls,
}

impl Trace {
    /// Starts to trace the mounted volumes, each given with its disk. A failure is sent as a hole.
    pub fn begin(link: &Link, mounted: &[(String, Mount)]) -> Option<Trace> {
        let reader = Reader::open(link, mounted).inspect_err(|error| {
            let _ = probes::switch_off();
            send(link, vec![hole(format!("{error:#}"))]);
        });
        let reader = Arc::new(Mutex::new(reader.ok()?));
        let shared = reader.clone();
        let forwarder = Task::repeat(move || {
            shared.lock().unwrap_or_else(PoisonError::into_inner).forward();
            PAUSE
        });
        Some(Trace { _forwarder: forwarder, reader })
    }

    /// Sends every call that has ended.
    pub fn drain(&self) {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner).forward();
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ = probes::switch_off();
    }
}

impl Reader {
    fn open(link: &Link, mounted: &[(String, Mount)]) -> Result<Reader> {
        let asked = now();
        rustix::thread::set_name(AGENT)?;
        tracefs::mount()?;
        // An instance of our own would cost more to make than all the rest.
        tracefs::set("buffer_size_kb", &BUFFER_KIB.to_string())?;
        tracefs::set("options/record-cmd", "0")?;
        tracefs::set("trace_clock", "mono")?;
        fs::write(tracefs::path("trace"), "").context("emptying the trace buffer")?;
        let pipe = tracefs::open_pipe("per_cpu/cpu0/trace_pipe_raw")?;

        let volumes = mounted.iter().map(|(disk, mount)| devices(disk, &mount.path));
        let volumes: Vec<Devices> = volumes.collect::<Result<_>>()?;
        let tests: Vec<_> = volumes.iter().map(|of| format!("dev == {}", of.filesystem)).collect();
        let filesystems: Vec<&str> = mounted.iter().map(|(_, mount)| &*mount.filesystem).collect();
        let probes = probes::switch_on(&filesystems, &tests.join(" || "), AGENT.to_str()?)?;
        let mut calls = Calls::new(probes, volumes);
        for (volume, (_, mount)) in mounted.iter().enumerate() {
            calls.ended.push(FileCall { during: asked..now(), volume, what: list(&mount.path)? });
        }
        Ok(Reader { link: link.clone(), pipe, calls })
    }

    fn forward(&mut self) {
        let mut page = [0; ring::PAGE_BYTES];
        // Twice the buffer: all that it held, and yet an end if programs keep filling it.
        for _ in 0..2 * (BUFFER_KIB << 10) / ring::PAGE_BYTES {
            let is_whole = match self.pipe.read(&mut page) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) => break,
                read => read.ok().and_then(|length| self.take_in(&page[..length])).is_some(),
            };
            if !is_whole {
                self.calls.ended.push(hole("the kernel lost some of its events".to_owned()));
            }
        }
        if !self.calls.ended.is_empty() {
            send(&self.link, std::mem::take(&mut self.calls.ended));
        }
    }

    fn take_in(&mut self, page: &[u8]) -> Option<()> {
        let mut events = ring::events(page)?.into_iter();
        events.try_for_each(|(nanos, event)| self.calls.take_in(nanos / 1000, event))
    }
}

fn send(link: &Link, calls: Vec<FileCall>) {
    link.send(&Message::Notice(Notice::Files(Batch { sent: now(), calls })));
}

fn hole(reason: String) -> FileCall {
    FileCall { during: 0..now(), volume: 0, what: Activity::Incomplete(reason) }
}

fn now() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

fn devices(disk: &str, path: &str) -> Result<Devices> {
    let inside_kernel = |major: u32, minor: u32| u64::from(major) << 20 | u64::from(minor);
    // On btrfs, `stat` gives the number of the subvolume instead.
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let filesystem = mounts.lines().find_map(|line| {
        let mut fields = line.split(' ');
        let (major, minor) = fields.nth(2)?.split_once(':')?;
        (fields.nth(1)? == path).then_some(inside_kernel(major.parse().ok()?, minor.parse().ok()?))
    });
    let disk = fs::metadata(format!("/dev/{disk}"))?.rdev();
    Ok(Devices {
        filesystem: filesystem.with_context(|| format!("{path} is not mounted"))?,
        disk: inside_kernel(major(disk), minor(disk)),
    })
}

/// Lists a volume. It reads only directories: a `stat` of each file is slow, and warms caches.
fn list(root: &str) -> Result<Activity> {
    let top = fs::metadata(root)?;
    let (mut names, mut pending) = (Vec::new(), vec![PathBuf::from(root)]);
    while let Some(path) = pending.pop() {
        let dir = files::open_quietly(&path)?;
        let own = dir.metadata()?;
        ensure!(own.dev() == top.dev(), "{} has inode numbers of its own", path.display());
        for entry in Dir::new(dir)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if entry.file_type() == FileType::Directory {
                pending.push(path.join(name));
            }
            names.push((Name(own.ino(), name.to_string_lossy().into_owned()), entry.ino()));
        }
        ensure!(names.len() <= NAMES_MAX, "{root} holds more than {NAMES_MAX} files");
    }
    Ok(Activity::Found { root: top.ino(), names })
}
