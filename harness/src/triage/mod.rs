//! Working on findings with machines: finding their causes, shrinking them, trying a fix, opening a
//! shell.
//!
//! A cause is proven by experiment, or it is a suspect and is called one.

mod calls;
mod describe;
mod disk;
mod fix;
mod inquiry;
mod real_filesystem;
mod shell;
mod shrink;
mod stored;
mod twin;

pub use describe::{describe_state, run_command, title};
pub use disk::describe_disks;
pub use fix::Fix;
pub use inquiry::find_causes;
pub use shell::shell;
pub use shrink::{Shrinking, shrink, shrink_budget};
pub use stored::{diagnose, explanation, save};
