//! A results folder: which runs it is meant to hold, and what has come of them.
//!
//! The types that are written to summary.json and the journal are results format 1. Their fields
//! are only ever added to, and each new one has a default.

mod attachments;
mod baseline;
pub mod detail;
mod folder;
mod gate;
pub mod journal;
mod layout;
mod locate;
mod merge;
pub(crate) mod plan;
pub mod queue;
mod quota;
mod revise;
pub(crate) mod summary;
mod tidy;

pub use attachments::Attachments;
pub use baseline::Baseline;
pub use folder::{ResultsFolder, RunFiles};
pub use gate::{FailOn, Gate};
pub use layout::{DEFAULT_PARENT, JOURNAL, REPORTS, SUMMARY};
pub use locate::locate_finding;
pub use merge::Shards;
pub use plan::{PlannedScenario, RunPlan, Shard};
pub use revise::revise_finding;
pub use summary::{
    CatchRate, FaultEntry, FindingEntry, GoneBug, GoneFinding, Novelty, RunEntry, Summary,
};
pub use tidy::tidy;
