//! The verdict of a run: what its crash states add up to, and whether that may be believed.

mod fault;
mod finding;
mod reason;
mod results;
#[cfg(test)]
mod tests;

pub use fault::{Effect, FaultReport};
pub use finding::{Finding, Logs, signature};
pub use reason::Reason;
pub use results::{CheckedState, RunResults, StateTimes, Verdict};
