//! The places where programs run, and how the controller works with one.
//!
//! A [`Backend`] starts machines. Each [`Machine`] runs the agent, which does what a [`Session`]
//! asks of it. Every wait on a machine has a deadline.

mod agent;
mod deadline;
mod drivers;
mod fuse_servers;
mod host_files;
mod members;
mod operations;
mod pool;
mod server_port;
mod session;
mod shell;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

pub use agent::{Agent, Process};
use anyhow::Result;
use crashfarm_agent::protocol::Setup;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Cpu, Filesystem, Volume};
use crashfarm_core::posix::Tree;
use crashfarm_core::{Inode, word_enum};
use crashfarm_image::{HostView, Kernel, Key, Layer, RootImage, RootSpec};
pub use deadline::{Deadline, Starvation};
pub use drivers::{Driver, DriverSlot};
pub use fuse_servers::FuseServers;
pub use host_files::Owners;
pub use members::LiveMember;
pub use operations::Listings;
pub use pool::Pool;
pub use server_port::ServerPort;
pub use session::{Finished, Session, Unmountable};
pub use shell::Shell;

use crate::disk::Recorder;

word_enum! {
    /// The kind of machine that crash states are checked on.
    pub enum MachineKind {
        /// A guest under hardware virtualisation.
        Kvm = "kvm",
        /// A guest under QEMU's software emulation.
        Tcg = "tcg",
        /// Namespaces on the host's own kernel.
        Sandbox = "sandbox",
    }
}

/// Everything that is fixed when a machine starts. Two with equal specs can stand in for each other.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineSpec {
    /// The layers of the read-only root, lowest first.
    pub root: Vec<RootImage>,
    /// The filesystem and the size in bytes of each volume.
    pub volumes: Vec<(Filesystem, u64)>,
    pub memory_bytes: u64,
    pub cpu: Cpu,
    /// The machine's port that the controller can connect to.
    pub port: Option<u16>,
    /// The user who owns the files of posix volumes. `None` is root.
    pub user: Option<String>,
    pub shortcuts: Shortcuts,
    /// The one core of the host that it has been started on, if it has not got all.
    pub core: Option<usize>,
}

/// The ways in which a sandbox's sessions may differ from those with fresh processes, to save time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Shortcuts {
    /// Whether a command may be a fork of an earlier start of it.
    pub forks: bool,
    /// Whether reads are sent without waiting for each answer, and nobody waits for surplus answers.
    pub hurries: bool,
    /// Whether a driver closes its store at the end of a session, and opens it in the next.
    pub reopens: bool,
    /// Processes outlive their sessions, so each run has machines of its own. This tells which run.
    pub owner: u64,
}

impl Shortcuts {
    pub fn is_any(self) -> bool {
        self.forks || self.hurries || self.reopens
    }
}

impl MachineSpec {
    pub fn has_posix_volumes(&self) -> bool {
        self.volumes.iter().any(|&(filesystem, _)| filesystem == Filesystem::Posix)
    }

    /// The files below its root that the controller serves, if there are any.
    pub fn host_view(&self) -> Option<Arc<HostView>> {
        self.root.iter().find_map(|layer| layer.served.clone())
    }

    /// What the agent of any such machine is told first.
    pub fn setup(&self) -> Setup {
        Setup {
            folders: Vec::new(),
            volumes: self.volumes.len(),
            process_bytes_max: None,
            has_host_root: self.host_view().is_some_and(|it| it.has(Layer::Host)),
            has_given_files: self.host_view().is_some_and(|it| it.has(Layer::Given)),
            user: self.user.clone(),
            forks: self.shortcuts.forks,
            // The agent must see each answer of a server, to send the stores to mappings first.
            relayed_port: self.port.filter(|_| self.has_posix_volumes()),
        }
    }
}

/// A source of machines, and of the images that they start from.
pub trait Backend: Send + Sync {
    /// The kind of its machines. `None` until it has had to decide.
    fn kind(&self) -> Option<MachineKind>;

    /// The kernel that its machines boot, if they have their own.
    fn kernel(&self) -> Option<&Kernel> {
        None
    }

    fn build_root(&self, spec: &RootSpec) -> Result<RootImage>;

    /// Makes an empty filesystem in a new file.
    fn format(&self, volume: &Volume, path: &Path) -> Result<()>;

    /// Adds to a cache key all that this backend does to the bytes of such a volume.
    fn add_to_key(&self, key: Key, volume: &Volume) -> Result<Key>;

    /// Starts a new machine, and returns when its agent is ready.
    fn start(&self, spec: &MachineSpec, cancel: &Cancel) -> Result<Arc<dyn Machine>>;
}

/// A machine that has started. Dropping it ends it.
pub trait Machine: Send + Sync {
    fn agent(&self) -> &Arc<Agent>;

    /// Swaps the disks that its volumes show. Between sessions there are none.
    fn attach(&self, disks: Option<Arc<Recorder>>);

    /// Puts a copy of each volume's files in its memory, for the next sessions to mount. Returns
    /// whether it could. No session may have anything mounted meanwhile.
    fn copy_in(&self, _: &[Tree]) -> bool {
        false
    }

    /// For each tree of the last `copy_in`, the files that programs have opened since. `None` if
    /// that is not known.
    fn opened_files(&self) -> Option<Vec<Vec<Inode>>> {
        None
    }

    /// Where the controller reaches the port of its spec.
    fn address(&self) -> Option<SocketAddr>;

    /// Ends it from outside, at once.
    fn kill(&self);

    /// Has it reset itself without syncing, and returns once it has.
    fn reset(&self) -> Result<()>;

    /// What it last printed, and how it ended, as lines to add to an error.
    fn diagnostics(&self) -> String;

    /// Whether `log` may tell of a program that would run on a fuller processor than this one.
    fn may_lack_instruction(&self, log: &str) -> bool;
}

/// An error of a machine, and not of what runs in it. Another machine may do better.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MachineFailure(pub String);
