//! A finding: the violations of a run that have one cause, or until that is known, that look alike.

use std::collections::BTreeSet;

use crate::Site;
use crate::case::{CrashCase, FailingCase};
use crate::cause::{CauseKind, Diagnosis};
use crate::judge::{Logs, Violation};
use crate::state::CrashState;
use crate::words::Kind;

/// A finding keeps its failing states, so that each can be traced to its cause, until there are this
/// many or they list this many lost calls, which take about 30 MiB.
const EXAMPLES_MAX: usize = 10_000;
const EXAMPLE_CALLS_MAX: usize = 300_000;

#[derive(Clone)]
pub struct Finding {
    /// Its name on any night: that of its cause if that is proven, and else of its violation.
    pub signature: String,
    /// The [`signature`] of each violation that it stands for.
    pub symptoms: Vec<String>,
    /// The states that showed it, numbered from 1 in the order in which they were judged.
    pub states: BTreeSet<u64>,
    pub violation: Violation,
    pub case: CrashCase,
    /// The logs of its smallest state.
    pub logs: Logs,
    /// The first states that showed it, each after its number.
    pub examples: Vec<(u64, FailingCase)>,
    /// A smaller state of the same recording, and what that showed.
    pub shrunk: Option<(CrashState, Violation)>,
    /// Whether shrinking has run to its end, with or without a gain.
    pub is_minimal: bool,
    pub diagnosis: Option<Diagnosis>,
    /// The calls that have the flaw of its proven cause.
    pub sites: Vec<Site>,
    /// The files, besides that of its proven cause, that have the same flaw.
    pub other_paths: Vec<String>,
    /// How many of its states no experiment has put down to that cause.
    pub untraced: u64,
    /// Whether only the sandbox has shown this state of a disk, so that a guest has yet to.
    pub awaits_guest: bool,
}

impl Finding {
    pub(super) fn has_room_for_example(&self) -> bool {
        let calls = self.examples.iter().map(|(_, failing)| failing.case.state.lost_calls().len());
        self.examples.len() < EXAMPLES_MAX && calls.sum::<usize>() < EXAMPLE_CALLS_MAX
    }

    /// A finding that has yet to be given its states.
    pub fn new(signature: String, failing: FailingCase, logs: Logs) -> Finding {
        Finding {
            symptoms: vec![signature.clone()],
            signature,
            states: BTreeSet::new(),
            violation: failing.violation,
            case: failing.case,
            logs,
            examples: Vec::new(),
            shrunk: None,
            is_minimal: false,
            diagnosis: None,
            sites: Vec::new(),
            other_paths: Vec::new(),
            untraced: 0,
            awaits_guest: false,
        }
    }

    /// In how many states it showed.
    pub fn count(&self) -> u64 {
        self.states.len() as u64
    }

    /// How many states had been checked when it first showed.
    pub fn first_at(&self) -> u64 {
        self.states.first().copied().unwrap_or(0)
    }

    /// The violation of its smallest state.
    pub fn least_violation(&self) -> &Violation {
        self.shrunk.as_ref().map_or(&self.violation, |(_, violation)| violation)
    }

    /// The line in which the target says what went wrong in that state.
    pub fn error(&self) -> Option<String> {
        self.logs.error(self.least_violation())
    }

    pub fn is_proven(&self) -> bool {
        self.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.cause.proven)
    }

    /// How many of its states have no cause that an experiment has shown.
    pub fn untraced_states(&self) -> u64 {
        if self.is_proven() { self.untraced } else { self.count() }
    }

    /// Makes it stand for these states too, which showed these symptoms.
    pub fn take_in(&mut self, symptoms: &[String], states: impl IntoIterator<Item = u64>) {
        self.states.extend(states);
        self.symptoms.extend_from_slice(symptoms);
        self.symptoms.sort_unstable();
        self.symptoms.dedup();
    }
}

/// The result of one attempt to shrink a finding.
#[derive(Default)]
pub struct Shrinking {
    pub states_tried: u64,
    /// Why it stopped before the state was minimal.
    pub stop_reason: Option<String>,
    /// A smaller state and what it shows, with the logs of the cold boot that confirmed it.
    pub smaller: Option<(CrashState, Violation, Logs)>,
}

/// A name for a violation that is the same on another night. All lost, all partial and all phantom
/// rows of a scenario have one signature each. For the other kinds it takes in the summary, less
/// every word that could hold a number, a name or a path.
pub fn signature(scenario_name: &str, violation: &Violation) -> String {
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
    hash(&format!("{scenario_name}\n{}\n{}", violation.kind, cause.join(" ")))
}

/// A name for a proven cause that is the same on another night. `family` stands for its file.
pub fn cause_signature(scenario_name: &str, kind: CauseKind, family: &str) -> String {
    hash(&format!("{scenario_name}\n{kind}\n{family}"))
}

fn hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}
