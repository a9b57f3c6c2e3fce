//! The filesystems that the controller serves by FUSE: how they are mounted, and how their
//! requests reach it.
//!
//! A sandbox hands the controller the FUSE device itself. A guest cannot, so it relays each
//! request and answer over a serial port of that filesystem's own.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crashfarm_core::SyncScope;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};
use serde::{Deserialize, Serialize};

use crate::caller::Snapshot;

/// The most that one request or answer carries in a sandbox, which is the most that FUSE allows.
pub const DIRECT_BYTES_MAX: u32 = 1 << 20;
/// The same in a guest. It fits a socket's usual buffer, with its header.
pub const RELAYED_BYTES_MAX: u32 = 128 << 10;
/// Room for a relayed request or answer, with its header.
pub const RELAYED_MESSAGE_BYTES_MAX: usize = RELAYED_BYTES_MAX as usize + 4096;

/// Where the agent mounts [`Served::Host`]. Two of its folders show the host's files.
pub(crate) const HOST_MOUNT: &str = "/host";
/// The folder in which the controller notes what is used.
pub const HOST_NOTED: &str = "noted";
pub const HOST_UNNOTED: &str = "unnoted";
/// The folder with the files that the scenario names. Their use is noted too.
pub const HOST_GIVEN: &str = "given";

/// The kernel closes the files of an io_uring some time after its process has ended.
const BUSY_WAIT: Duration = Duration::from_secs(10);

/// A filesystem that the controller serves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Served {
    Host,
    Volume(usize),
}

/// What a guest sends on a filesystem's serial port.
#[derive(Serialize, Deserialize)]
pub enum FromGuest {
    /// It comes with the user and the group that own a volume's files.
    Mounted {
        owner: (u32, u32),
    },
    Request {
        /// The thread that waits for the answer, if this changes or syncs a recorded volume.
        caller: Option<(u32, Snapshot)>,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Unmounted,
}

/// What the controller sends on a filesystem's serial port.
#[derive(Serialize, Deserialize)]
pub enum ToGuest {
    Answer(#[serde(with = "serde_bytes")] Vec<u8>),
    /// It follows `Unmounted`, so that no late answer can reach the next mount.
    End,
}

impl Served {
    /// The name of its serial port in a guest.
    pub fn port_name(self) -> String {
        match self {
            Served::Host => "host".to_owned(),
            Served::Volume(volume) => format!("volume{volume}"),
        }
    }

    /// Mounts it at `path`. Its requests then arrive on `device`, which is a new /dev/fuse.
    pub(crate) fn mount(self, device: &File, path: &str, transfer_bytes_max: u32) -> Result<()> {
        let (flags, checks) = match self {
            // The overlay above it checks permissions, and so does the host.
            Served::Host => (MountFlags::RDONLY, ""),
            Served::Volume(_) => (MountFlags::empty(), ",default_permissions"),
        };
        let options = CString::new(format!(
            "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,\
             max_read={transfer_bytes_max}{checks}",
            device.as_raw_fd()
        ))?;
        let flags = flags | MountFlags::NODEV | MountFlags::NOSUID;
        rustix::mount::mount("crashfarm", path, "fuse", flags, options.as_c_str())
            .with_context(|| format!("mounting FUSE on {path}"))
    }
}

/// Whether a process holds anything of the mount at `path`. Unmount it before asking again.
pub(crate) fn is_busy(path: &str) -> bool {
    rustix::mount::unmount(path, UnmountFlags::EXPIRE) == Err(Errno::BUSY)
}

pub(crate) fn unmount(path: &str) -> Result<()> {
    let began = Instant::now();
    loop {
        match rustix::mount::unmount(path, UnmountFlags::empty()) {
            Err(Errno::BUSY) if began.elapsed() < BUSY_WAIT => {
                std::thread::sleep(Duration::from_millis(1))
            }
            result => return result.with_context(|| format!("unmounting {path}")),
        }
    }
}

/// A sync that the agent asks for in a program's place, by an ioctl on the root of a posix volume.
///
/// FUSE is told of no `sync`, and of no range of an `msync`. And it locks a file for the whole of an
/// `fsync`, so that no write could overtake one. An ioctl takes no lock.
#[derive(Debug, PartialEq)]
pub struct SyncRequest {
    pub thread: u32,
    pub has_other_threads: bool,
    /// As `stat` gives it.
    pub inode_number: u64,
    pub scope: SyncScope,
}

/// A [`SyncRequest`] as the ioctl carries it. The thread comes first.
type SyncWords = [[u8; 8]; 6];

impl SyncRequest {
    pub const IOCTL: u32 = rustix::ioctl::opcode::write::<SyncWords>(b'c', 0xf5);

    pub fn send(&self, root: &File) -> Result<(), Errno> {
        let (kind, start, end) = match &self.scope {
            SyncScope::Inode => (0, 0, 0),
            SyncScope::Data => (1, 0, 0),
            SyncScope::Bytes(bytes) | SyncScope::BytesAndAttributes(bytes) => {
                (2, bytes.start, bytes.end)
            }
            SyncScope::Volume => (3, 0, 0),
        };
        let words: SyncWords = [
            self.thread.into(),
            self.has_other_threads.into(),
            self.inode_number,
            kind,
            start,
            end,
        ]
        .map(u64::to_le_bytes);
        // SAFETY: the opcode says that the kernel reads this type, and writes nothing.
        unsafe {
            rustix::ioctl::ioctl(root, rustix::ioctl::Setter::<{ Self::IOCTL }, _>::new(words))
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<SyncRequest> {
        let words = SyncWords::try_from(bytes.as_chunks().0).ok()?;
        let [thread, others, inode_number, kind, start, end] = words.map(u64::from_le_bytes);
        let scopes =
            [SyncScope::Inode, SyncScope::Data, SyncScope::Bytes(start..end), SyncScope::Volume];
        let scope = scopes.into_iter().nth(kind as usize)?;
        Some(SyncRequest {
            thread: thread as u32,
            has_other_threads: others != 0,
            inode_number,
            scope,
        })
    }
}
