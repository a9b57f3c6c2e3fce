//! The verdict of a run: what its crash states add up to, and whether that may be believed.

mod acks;
mod coverage;
mod event;
mod fault;
mod finding;
mod operations;
mod reason;
mod regroup;
mod results;
mod tally;
#[cfg(test)]
mod tests;

pub use acks::TestedAcks;
pub use coverage::{AuditedSync, Coverage, Level, Limit};
pub use event::{Activity, JudgedState, RunEvent, StateTimes, WorkloadReport};
pub use fault::{Effect, FaultReport, RotTable};
pub use finding::{Finding, Shrinking, cause_signature, signature};
pub use operations::Operations;
pub use reason::Reason;
pub use regroup::{Explained, StateOfFinding, regroup};
pub use results::{RunResults, Verdict};
pub use tally::{CheckedState, StateSort, StateTally};
