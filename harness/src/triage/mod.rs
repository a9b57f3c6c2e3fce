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
mod rerun;
mod shell;
mod shrink;
mod stored;
mod twin;

pub use describe::{describe_state, title};
pub use disk::describe_disks;
pub use fix::Fix;
pub use inquiry::find_causes;
pub use rerun::{run_command, run_command_elsewhere};
pub use shell::{shell, shell_before_setup};
pub use shrink::{Shrinking, shrink, shrink_budget};
pub use stored::{diagnose, explanation, save};
