//! What the controller and the agent say to each other.
//!
//! A frame is a little-endian `u32` length and a postcard value. Both ends are always the same
//! binary, so the protocol has no version.

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use crashfarm_core::posix::ForcedSync;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::listing::Listing;

/// Where programs are looked for, unless a command has a `PATH` of its own.
pub const PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/.crashfarm/bin";

/// The guest's address on QEMU's user network.
pub const GUEST_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(10, 0, 2, 15);

/// The `filesystem` of a [`Mount`] that the controller serves by FUSE.
pub const POSIX: &str = "posix";

/// The `filesystem` of a [`Mount`] that lies in a sandbox's memory, where the controller has put its
/// files. The `options` are its size in bytes.
pub const COPY: &str = "copy";

/// Where a machine whose root is the host's shows the host's files alone. Reading them there is
/// no use of them that a finding needs to carry.
pub const HOST_FILES: &str = "/.crashfarm/host";

/// The name of the serial port on which a guest's agent takes requests.
pub const AGENT_PORT: &str = "agent";

/// The guest's port on which the agent takes the connections for [`Setup::relayed_port`]. It is
/// above those that the kernel hands out.
pub const RELAY_PORT: u16 = 65_533;

/// In place of a server's port: each connection begins with two bytes, the high one first, that name
/// the port which it is for. So one forwarded port reaches every server of a machine.
pub const ANY_PORT: u16 = 65_532;

const FRAME_BYTES_MAX: usize = 64 << 20;

/// The serial number of the disk that holds a layer of the root. Layer 0 is the lowest.
pub fn root_serial(layer: usize) -> String {
    format!("root{layer}")
}

/// The serial number of a volume's disk.
pub fn volume_serial(volume: usize) -> String {
    format!("volume{volume}")
}

/// The first frame that the controller sends. The agent answers `Ready`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The host's folders that are the layers of a sandbox's root, lowest first.
    pub folders: Vec<OsString>,
    /// How many volumes a sandbox keeps room for in its memory.
    pub volumes: usize,
    /// The most memory that one process of a sandbox may hold.
    pub process_bytes_max: Option<u64>,
    /// Whether the host's files lie below the root's layers.
    pub has_host_root: bool,
    /// Whether the files that the scenario names lie between the two.
    pub has_given_files: bool,
    /// The user who owns the files of posix volumes. `None` is root.
    pub user: Option<String>,
    /// The port of a server that the controller reaches only through the agent.
    pub relayed_port: Option<u16>,
    /// Whether a command that has run before may be a fork of a template.
    pub forks: bool,
}

impl Setup {
    /// Whether the controller serves any of the root's files.
    pub fn has_served_files(&self) -> bool {
        self.has_host_root || self.has_given_files
    }
}

/// Matches a reply with its request. The id of a `Spawn` also names the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId(pub u64);

impl CallId {
    /// That of a request which gets no reply.
    pub const UNANSWERED: CallId = CallId(u64::MAX);
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub request: Request,
}

/// Volumes are named by their index in `Open`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Begins a session. Without `flushes` the kernel sends the disks none, which is faster, and
    /// right only while nobody records them; nor do posix volumes hear of `sync`. With
    /// `is_new_boot`, the boot id changes.
    Open {
        mounts: Vec<Mount>,
        flushes: bool,
        is_new_boot: bool,
    },
    /// Holds the processes that start from now on at their file calls, until `Close`. That is
    /// what paces `EarlyWriteback` and `CommitJournal`. It may come before `Open`.
    HoldCalls,
    /// Has the stores to mappings reach posix volumes before each file call of the processes that
    /// start from now on, until `Close`.
    OrderStores,
    /// Kills every process and unmounts the volumes. The groups of `kept` live on, unless they hold a
    /// volume open. While they do, later sessions get the root as it is.
    Close {
        kept: Vec<CallId>,
    },
    Spawn(Spawn),
    /// Writes to a process's input. Fails if the process soon stops reading.
    Input {
        process: CallId,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// The same, but it is answered only once the process has taken the bytes, however long that is.
    Feed {
        process: CallId,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    CloseInput {
        process: CallId,
    },
    /// Gives a process's terminal a new size.
    Resize {
        process: CallId,
        window: Window,
    },
    /// Signals a process's group.
    Signal {
        process: CallId,
        signal: i32,
    },
    /// Signals all processes of the member of a cluster that has this server and this volume.
    SignalMember {
        process: CallId,
        volume: usize,
        signal: i32,
    },
    /// Changes what a path within a volume leads to.
    Change {
        volume: usize,
        path: OsString,
        change: FileChange,
    },
    /// Kills every process. The volumes stay mounted and keep their page cache.
    KillAll,
    /// Asks for the names of the processes that are running.
    Processes,
    /// Asks for the paths outside the volumes that have been written or removed.
    ChangedPaths,
    /// Asks every process to end, and answers when all have, or after the timeout.
    TerminateAll {
        timeout: Duration,
    },
    /// Answered after everything that processes have printed so far has been sent.
    Drain,
    Sync,
    /// Removes a file if it exists.
    Remove {
        path: String,
    },
    Write {
        path: String,
        text: String,
    },
    /// Asks whether a server listens on this port or, with none, whether every process is idle.
    IsSettled {
        port: Option<u16>,
    },
    /// Makes a server that listens on the guest's loopback reachable from the controller.
    Expose {
        port: u16,
    },
    /// Takes all but `free_bytes` of a volume's space, then watches for `OutOfSpace`.
    Fill {
        volume: usize,
        free_bytes: u64,
    },
    /// Takes more of a filled volume's space, if it has more than `free_bytes`.
    FillFurther {
        volume: usize,
        free_bytes: u64,
    },
    /// Gives back all that was taken.
    Unfill {
        volume: usize,
    },
    /// Makes a filesystem as large as its disk. If it already is, this does what `Unfill` does.
    Grow {
        volume: usize,
    },
    /// Starts writeback of random dirty ranges between held calls.
    EarlyWriteback {
        seed: u64,
    },
    /// Commits a volume's journal after held calls that change a name or a size, or after any.
    CommitJournal {
        volume: usize,
        after_any_call: bool,
        seed: u64,
    },
    /// Makes syncs that the programs lack, between their held calls. It must come before they start.
    ForceSyncs(Vec<ForcedSync>),
    /// Commits a volume's journal by the clock.
    CommitJournalEvery {
        volume: usize,
        every: Duration,
    },
    /// Starts sending `Dirty`.
    WatchDirty,
    /// Ends all that the requests from `Expose` to `WatchDirty` began.
    StopFaults,
    /// Asks where the files of a volume lie on its disk.
    Layout {
        volume: usize,
        select: Selection,
    },
    /// Asks for each path within a volume, with a value that stands for its content.
    FileValues {
        with_modes: bool,
        volume: usize,
    },
    /// Asks for the files of every volume, which no process may be using. For each volume,
    /// `skipped` has in order the inodes that are neither looked at nor entered.
    ListFiles {
        skipped: Vec<Vec<u64>>,
        with_content: bool,
    },
    /// Asks of each volume whether it has changed since the last such request.
    Usage,
    /// Asks for the kernel's messages since `Open`.
    KernelLog,
    /// Resets the machine without syncing. Never answered.
    Reset,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileChange {
    /// With all that it holds.
    Remove,
    Folder,
    Link {
        target: Vec<u8>,
    },
    /// Makes a file, or empties one.
    Zeroes {
        size: u64,
    },
    Bytes {
        offset: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Attributes {
        mode: u32,
        modified: SystemTime,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub filesystem: String,
    pub options: String,
}

impl Mount {
    pub fn is_posix(&self) -> bool {
        self.filesystem == POSIX
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// A name or a number. `None` is root.
    pub user: Option<String>,
    /// The working directory. `None` is the root.
    pub dir: Option<String>,
    /// Whether `Input` will follow. Otherwise the input is empty.
    pub input: bool,
    /// Whether standard output is a terminal, so that programs flush each line.
    pub line_buffered: bool,
    /// Runs it as a login would: all three streams are one terminal, which it controls.
    pub terminal: Option<Window>,
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// A glob over guest paths.
    pub glob: Option<String>,
    /// Only files written since `Open`.
    pub written: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Ready,
    Reply {
        id: CallId,
        result: Result<Answer, Refusal>,
    },
    Output {
        process: CallId,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Follows all that the process itself printed.
    Exit {
        process: CallId,
        status: Exit,
    },
    Notice(Notice),
}

/// Something that the agent saw while it watched a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A process was refused space on this volume, or else its last block is gone.
    OutOfSpace { volume: usize, is_refusal: bool },
    /// The size of the guest's dirty page cache.
    Dirty { kib: u64 },
    /// The agent has committed a journal, after the call with this number or by the clock.
    JournalCommitted { volume: usize, after_call: Option<u32> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    IsSettled(bool),
    Text(String),
    Names(Vec<String>),
    Usage(Vec<VolumeUsage>),
    /// One for each volume, or why some file cannot be listed as it is.
    Listings(Result<Vec<Listing>, String>),
    Layout(Vec<FileLayout>),
    FileValues(Vec<(String, String)>),
}

/// What has become of a volume's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum VolumeUsage {
    Empty,
    Unchanged,
    Changed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// The kernel would not mount a volume.
    Mount {
        volume: usize,
        cause: String,
    },
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub fn is_success(self) -> bool {
        self == Exit::Code(0)
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "exited with status {code}"),
            Exit::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileLayout {
    pub path: String,
    pub inode: u64,
    pub extents: Vec<FileExtent>,
    /// Whether those are all its bytes. Others are compressed, or packed with metadata.
    pub is_complete: bool,
}

/// A run of a file's bytes that are next to each other on the disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileExtent {
    pub file_offset: u64,
    pub disk_bytes: Range<u64>,
}

/// One frame, ready to be written in one piece.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).expect("a Vec takes any message");
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Waits for one frame.
pub fn decode<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > FRAME_BYTES_MAX {
        return Err(io::Error::other(format!("a frame of {length} bytes")));
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
