//! From the kernel's events to whole calls: an entry paired with its return, and runs of small
//! writes joined.

use std::collections::BTreeMap;

use crashfarm_core::activity::{Activity, FileCall, Name};

use super::probes::{Edge, Point, Probe};
use super::ring::Record;

const PAGE_BYTES: u64 = 4096;
/// Joining writes blurs their times, and an ack may lie between two that are further apart.
const JOINED_MICROS_MAX: u64 = 500;

/// The kernel's numbers for a volume. On btrfs the two differ.
pub struct Devices {
    pub filesystem: u64,
    pub disk: u64,
}

pub struct Calls {
    probes: Vec<Probe>,
    volumes: Vec<Devices>,
    /// The calls that have begun and not returned, by thread, or for a flush by disk.
    under_way: BTreeMap<(Point, u64), FileCall>,
    pub ended: Vec<FileCall>,
}

impl Calls {
    pub fn new(probes: Vec<Probe>, volumes: Vec<Devices>) -> Calls {
        Calls { probes, volumes, under_way: BTreeMap::new(), ended: Vec::new() }
    }

    /// Processes one event of the kernel. Returns `None` if it is malformed or shows a lost event.
    pub fn take_in(&mut self, micros: u64, event: &[u8]) -> Option<()> {
        let known = self.probes.iter().find_map(|probe| Some((probe, probe.format.read(event)?)));
        let Some((&Probe { point, edge, .. }, record)) = known else { return Some(()) };
        let caller = record.number(if point == Point::Flush { "dev" } else { "common_pid" })?;
        let call = match edge {
            Edge::Entry => {
                let device = record.number("dev")?;
                let is_it = |volume: &Devices| device == volume.filesystem || device == volume.disk;
                let Some(volume) = self.volumes.iter().position(is_it) else { return Some(()) };
                let call =
                    FileCall { during: micros..micros, volume, what: begin(point, &record)? };
                if point.is_followed_to_its_end() {
                    // A call that begins before its thread's last one has ended hides a return.
                    let hidden = self.under_way.insert((point, caller), call);
                    return (hidden.is_none() || point == Point::Flush).then_some(());
                }
                call
            }
            Edge::Return => {
                // Without an entry, it is one that the kernel's filter has left out.
                let Some(mut call) = self.under_way.remove(&(point, caller)) else {
                    return Some(());
                };
                call.during.end = micros;
                let result = || record.number("result").map(|result| result as i32);
                match &mut call.what {
                    Activity::Write { asked, written, .. } => {
                        *written = match result()? {
                            QUEUED => *asked,
                            count => count.try_into().unwrap_or(0),
                        }
                    }
                    Activity::Sync { is_ok, .. } => *is_ok = result()? == 0,
                    Activity::SyncVolume if result()? != 0 => return Some(()),
                    _ => {}
                }
                call
            }
        };
        if !self.ended.last_mut().is_some_and(|last| join(last, &call)) {
            self.ended.push(call);
        }
        Some(())
    }
}

/// EIOCBQUEUED: an asynchronous write that is on its way.
const QUEUED: i32 = -529;

fn begin(point: Point, record: &Record<'_>) -> Option<Activity> {
    let number = |field| record.number(field);
    let name = |dir, name| Some(Name(number(dir)?, record.text(name)?));
    Some(match point {
        Point::Write => {
            let appends = number("mode")? & libc::O_APPEND as u64 != 0;
            let offset = number(if appends { "size" } else { "offset" })?;
            Activity::Write { inode: number("inode")?, offset, asked: number("asked")?, written: 0 }
        }
        Point::MappedWrite => Activity::Write {
            inode: number("inode")?,
            offset: number("page")?.checked_mul(PAGE_BYTES)?,
            asked: PAGE_BYTES,
            written: PAGE_BYTES,
        },
        Point::Sync => Activity::Sync {
            inode: number("inode")?,
            bytes: number("first")?..number("last")?.saturating_add(1),
            is_ok: false,
        },
        Point::SyncVolume => Activity::SyncVolume,
        Point::WriteBack => Activity::WriteBack { inode: number("inode")? },
        Point::Create => Activity::Create { name: name("dir", "name")?, inode: number("inode")? },
        Point::Rename => {
            Activity::Rename { from: name("dir", "name")?, to: name("to_dir", "to_name")? }
        }
        Point::Unlink => Activity::Unlink { name: name("dir", "name")? },
        Point::Flush => Activity::Flush,
    })
}

/// Makes `next` a part of `last`, if it carries straight on from it.
fn join(last: &mut FileCall, next: &FileCall) -> bool {
    let (
        Activity::Write { inode, offset, asked, written },
        &Activity::Write { inode: other, offset: from, asked: more, written: done },
    ) = (&mut last.what, &next.what)
    else {
        return false;
    };
    let joins = (last.volume, *inode) == (next.volume, other)
        && (*written, done) == (*asked, more)
        && offset.checked_add(*written) == Some(from)
        && last.during.end <= next.during.start
        && next.during.end <= last.during.start + JOINED_MICROS_MAX;
    if joins {
        (*asked, *written, last.during.end) = (*asked + more, *written + done, next.during.end);
    }
    joins
}
