//! Many runs as one piece of work: which comes next, on which shard, and what they add up to.
//!
//! A [`Plan`] alone decides which runs belong to a shard, so shards need no coordinator, and a
//! results folder that holds its plan can be resumed or merged.

mod baseline;
mod memory;
mod merge;
mod plan;
mod queue;
mod runner;

pub use baseline::Baseline;
pub use merge::Shards;
#[cfg(test)]
pub(crate) use plan::tests;
pub use plan::{Plan, Planned, Shard};
pub use runner::{Campaign, Ending};
