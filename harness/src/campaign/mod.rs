//! Doing the many runs of a plan: which comes next, and entering each in the results as it ends.

mod memory;
mod queue;
mod runner;

pub use runner::{Campaign, Ending};
