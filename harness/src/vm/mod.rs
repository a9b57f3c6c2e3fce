//! QEMU guests: booting them, talking to their agent, and ending them.
//!
//! A guest reaches the host only through socket pairs and one forwarded port on 127.0.0.1, so it
//! needs no file, and it dies with the controller. Every wait on a guest has a deadline.

mod accel;
mod agent;
mod arguments;
mod cpu;
mod deadline;
mod guest;
pub mod installation;
mod qemu;
mod qmp;
mod session;

use std::path::PathBuf;

use crate::scenario::Cpu;

pub use accel::{Accel, why_not_kvm};
pub use agent::Process;
pub use arguments::bare as bare_arguments;
pub use cpu::CPU_ADVICE;
pub use deadline::{Deadline, Starvation};
pub use guest::Guest;
pub use installation::QEMU;
pub use qemu::{GuestTrouble, interrupt, is_interrupted};
pub use session::{Finished, Session, Unmountable};

/// Everything that is fixed when a guest boots. Guests of equal machines can stand in for each
/// other.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub accel: Accel,
    pub cpu: Cpu,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    /// The layers of the read-only root, lowest first.
    pub root: Vec<PathBuf>,
    pub memory_bytes: u64,
    pub volume_bytes: Vec<u64>,
    /// The guest's port that the controller can connect to.
    pub port: Option<u16>,
}
