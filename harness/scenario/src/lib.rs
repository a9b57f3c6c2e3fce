//! A scenario, and the three things that it chooses: a target, a workload and faults.

pub mod fault;
mod outcome;
mod scenario;
pub mod target;
pub mod workload;

pub use outcome::RunOutcome;
pub use scenario::*;
