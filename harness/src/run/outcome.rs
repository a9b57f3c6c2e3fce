//! What a run found, and what that means.

use std::time::Duration;

use crashfarm_image::RootImage;
use serde::{Deserialize, Serialize};

use super::{Case, FaultReport, Phase, Times};
use crate::disk::Position;
use crate::judge::Violation;
use crate::scenario::{Expect, Kind, Scenario, Treatment};
use crate::seed::Seed;
use crate::vm::Accel;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Pass,
    Violation,
    Inconclusive,
}

/// The doubts about a run that was ended from outside.
pub(super) const INTERRUPTED: &str = "interrupted";
pub(super) const OUT_OF_TIME: &str = "the budget ran out";

pub struct Outcome {
    pub scenario: Scenario,
    pub seed: Seed,
    /// The layers of the guest's root, lowest first. Empty if they could not be built.
    pub root: Vec<RootImage>,
    /// `None` if no guest was needed before the run ended.
    pub machine: Option<Accel>,
    /// In the order in which they were judged.
    pub states: Vec<Checked>,
    /// The acks that at least one state had to honour.
    pub acks_checked: u64,
    pub findings: Vec<Finding>,
    pub faults: Vec<FaultReport>,
    /// Why the run proves less than it should. With any, it is not a pass.
    pub doubts: Vec<String>,
    /// Failures of guests that another guest made good.
    pub retries: Vec<String>,
    /// A case of the workload, for its recording and history: of the last round, if there were many.
    pub recorded: Option<Case>,
    pub total_time: Duration,
    pub check_time: Duration,
}

/// One crash state that a guest recovered.
#[derive(Clone, Debug)]
pub struct Checked {
    pub phase: Phase,
    pub cut: Position,
    /// `None` if nothing was unflushed at the cut.
    pub treatment: Option<Treatment>,
    /// Empty if it passed.
    pub kinds: Vec<Kind>,
    pub times: Times,
}

/// The violations that seem to have one cause, shown by one of them.
pub struct Finding {
    pub signature: String,
    /// In how many states.
    pub count: u64,
    /// How many states had been checked when it first showed.
    pub first_at: u64,
    pub violation: Violation,
    pub case: Case,
    pub target_log: String,
    pub kernel_log: String,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        if !self.findings.is_empty() {
            Verdict::Violation
        } else if self.doubts.is_empty() {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        }
    }

    pub fn is_cut_short(&self) -> bool {
        self.doubts.iter().any(|doubt| doubt == INTERRUPTED || doubt == OUT_OF_TIME)
    }

    pub fn is_as_expected(&self) -> bool {
        match &self.scenario.expect {
            Expect::Pass => self.verdict() == Verdict::Pass,
            Expect::Violation => self.verdict() == Verdict::Violation,
            Expect::Kinds(kinds) => {
                self.findings.iter().any(|finding| kinds.contains(&finding.violation.kind))
            }
        }
    }
}

/// The same for the same cause on another night: it leaves out every word of the summary that
/// could hold a number, a name or a path.
pub fn signature(scenario: &Scenario, violation: &Violation) -> String {
    let is_plain = |word: &&str| {
        word.trim_end_matches([':', ','])
            .chars()
            .all(|letter| letter.is_alphabetic() || letter == '`')
    };
    let cause: Vec<&str> = match violation.kind {
        Kind::LostAck | Kind::Partial | Kind::Phantom => Vec::new(),
        Kind::Corrupt | Kind::NoStart | Kind::Hang => {
            violation.summary.split_whitespace().filter(is_plain).collect()
        }
    };
    let text = format!("{}\n{}\n{}", scenario.name, violation.kind, cause.join(" "));
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}
