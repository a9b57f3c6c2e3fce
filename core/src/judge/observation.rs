//! What a target was seen to do after a crash. A target reports this, and passes no judgement.

use super::violation::{Difference, Violation};
use crate::history::Dump;
use crate::words::Kind;

/// All that was seen of one crash state.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// What the target holds. `None` if it has no way to show that, or failed first.
    pub dump: Option<Dump>,
    /// What its dump printed as errors.
    pub errors: String,
    pub failure: Option<TargetFailure>,
}

/// Something that the target was asked to do, and did not.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.to_violation().to_string().trim_end())]
pub struct TargetFailure {
    pub symptom: Symptom,
    /// One line.
    pub summary: String,
    /// The end of what the target printed.
    pub output: String,
    /// The rows on which the target disagrees with itself.
    pub rows: Vec<Difference>,
}

/// How a target failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// A volume would not mount.
    Unmountable,
    /// The server ended before it was ready.
    ExitedEarly,
    /// There was no answer in time.
    TimedOut,
    /// A command or a query ended with an error.
    Error,
    /// The target answered, and its answers contradict each other.
    Inconsistent,
}

impl TargetFailure {
    pub fn new(symptom: Symptom, summary: impl Into<String>, output: impl Into<String>) -> Self {
        Self { symptom, summary: summary.into(), output: output.into(), rows: Vec::new() }
    }

    /// After a crash that the disks were allowed, a target has no excuse for any failure.
    pub(super) fn to_violation(&self) -> Violation {
        let kind = match self.symptom {
            Symptom::ExitedEarly => Kind::NoStart,
            Symptom::TimedOut => Kind::Hang,
            Symptom::Unmountable | Symptom::Error | Symptom::Inconsistent => Kind::Corrupt,
        };
        Violation::new(kind, &self.summary, &self.output).with_differences(self.rows.clone())
    }
}
