//! The keys of a scenario that do not belong to one target, workload or fault.
//!
//! The doc comments are also the descriptions in the JSON Schema, so they address people who
//! write scenarios.

mod common;
mod crash;
mod guest;
mod host_paths;
mod known;

pub use common::{Common, Step, Timeouts, check_not_blank, is_simple};
pub use crash::{Crash, CrashBy};
pub use guest::{Cpu, Filesystem, Guest, Volume};
pub use host_paths::{check_path, names_in};
pub use known::KnownBug;
