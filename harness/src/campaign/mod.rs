//! Doing the runs of a plan: choosing the next one, and storing each in the results as it ends.

mod memory;
mod new_run;
mod runner;

pub use runner::{Campaign, Ending};
