//! Exit codes. They are a contract: scripts branch on them.

use std::io::Write;

use crashfarm_core::{Verdict, text};
use crashfarm_results::Summary;

pub const HELP: &str = "Exit codes:
  0  every scenario ended as it expects
  1  an unexpected violation, or an expected one not found
  2  wrong usage or a wrong scenario
  3  inconclusive, or crashfarm itself failed";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    AsExpected = 0,
    Unexpected = 1,
    Usage = 2,
    Inconclusive = 3,
}

impl Status {
    /// One unexpected result outranks any number of inconclusive ones. A seed that missed a
    /// violation which another seed caught is neither.
    pub fn of(summary: &Summary) -> Status {
        let unexpected = || summary.scenarios.iter().filter(|entry| !entry.is_acceptable());
        if unexpected().any(|entry| entry.verdict != Verdict::Inconclusive) {
            Status::Unexpected
        } else if unexpected().next().is_some() || !summary.finished || !summary.gaps.is_empty() {
            Status::Inconclusive
        } else {
            Status::AsExpected
        }
    }
}

/// Why a command could not do its work.
pub enum Failure {
    Usage(anyhow::Error),
    Harness(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        Failure::Harness(error)
    }
}

impl From<crashfarm_config::yaml::Error> for Failure {
    fn from(error: crashfarm_config::yaml::Error) -> Failure {
        Failure::Usage(error.into())
    }
}

impl Failure {
    pub fn report(self) -> Status {
        let (error, status) = match self {
            Failure::Usage(error) => (error, Status::Usage),
            Failure::Harness(error) => (error, Status::Inconclusive),
        };
        let message =
            text::printable(crashfarm_config::secrets::mask(&format!("{error:#}")).trim_end());
        // If standard error is closed, the exit code still reports the failure.
        let _ = writeln!(std::io::stderr(), "error: {message}");
        status
    }
}
