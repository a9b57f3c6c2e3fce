//! The results of one run, added up state by state.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::fault::{Effect, FaultReport};
use super::finding::{Finding, Logs, signature};
use super::reason::Reason;
use crate::case::{CrashCase, Phase};
use crate::history::History;
use crate::judge::Violation;
use crate::timeline::Position;
use crate::word_enum;
use crate::words::{Expect, Kind, UnflushedPolicy};

/// After this many states that could not be checked, the rest are not tried.
const UNCHECKED_STATES_MAX: u64 = 5;
/// Further signatures are counted with the last finding of their kind.
const FINDINGS_PER_KIND_MAX: usize = 4;

word_enum! {
    /// How a run ended.
    pub enum Verdict {
        /// Every state that was checked kept the promise, and nothing gives cause for doubt.
        Pass = "pass",
        /// A state broke the promise.
        Violation = "violation",
        /// The run proves nothing.
        Inconclusive = "inconclusive",
    }
}

/// One crash state that was recovered and judged.
#[derive(Clone, Debug)]
pub struct CheckedState {
    pub phase: Phase,
    pub cut: Position,
    /// `None` if nothing was unflushed at the cut.
    pub treatment: Option<UnflushedPolicy>,
    /// The kinds of its violations; none if it passed.
    pub kinds: Vec<Kind>,
    pub times: StateTimes,
}

/// Where the time of one state went.
#[derive(Clone, Copy, Debug, Default)]
pub struct StateTimes {
    pub build: Duration,
    /// Next to nothing in a warm guest.
    pub boot: Duration,
    pub mount: Duration,
    pub recover: Duration,
    /// The dump, and the target's own checks.
    pub dump: Duration,
    pub judge: Duration,
    pub clean_up: Duration,
}

impl StateTimes {
    pub fn total(&self) -> Duration {
        self.build + self.boot + self.mount + self.recover + self.dump + self.judge + self.clean_up
    }
}

/// What one scenario has shown with one seed.
#[derive(Default)]
pub struct RunResults {
    scenario_name: String,
    expect: Expect,
    /// In the order in which they were judged.
    pub states: Vec<CheckedState>,
    pub findings: Vec<Finding>,
    /// One for each of the scenario's faults, once a workload has run.
    pub faults: Vec<FaultReport>,
    pub reasons: Vec<Reason>,
    /// How often work was begun again because a machine failed.
    pub retries: u64,
    /// A case of the workload, for its recording: that of the last round, if there were many.
    pub recorded: Option<CrashCase>,
    pub check_time: Duration,
    /// For each history, the most acks that a state had to honour.
    acks: Vec<(Weak<History>, u64)>,
    /// What went wrong after a fault. It counts only if no crash state shows a violation.
    unexplained: Option<Reason>,
    unchecked_states: u64,
}

impl RunResults {
    pub fn new(scenario_name: &str, expect: Expect) -> RunResults {
        RunResults { scenario_name: scenario_name.to_owned(), expect, ..RunResults::default() }
    }

    pub fn add_reason(&mut self, reason: Reason) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    pub fn add_unchecked_state(&mut self, reason: Reason) {
        self.unchecked_states += 1;
        self.add_reason(reason);
    }

    /// Adds what the faults did in one recording, and what was left unexplained there.
    pub fn add_faults(&mut self, reports: Vec<FaultReport>, unexplained: Option<Reason>) {
        self.unexplained = self.unexplained.take().or(unexplained);
        let earlier = std::mem::replace(&mut self.faults, reports);
        for (total, earlier) in self.faults.iter_mut().zip(earlier) {
            total.fired += earlier.fired;
            total.effect = total.effect.max(earlier.effect);
            total.evidence = earlier.evidence.or(total.evidence.take());
        }
    }

    /// Adds a state. A violation of a kind that is new must have been confirmed.
    pub fn add_state(
        &mut self,
        case: &CrashCase,
        violations: Vec<Violation>,
        logs: &Logs,
        times: StateTimes,
    ) {
        self.states.push(CheckedState {
            phase: case.phase,
            cut: case.state.cut,
            treatment: case.state.treatment(&case.recording),
            kinds: violations.iter().map(|violation| violation.kind).collect(),
            times,
        });
        let (history, acks) = (&case.history, case.history.acks_before(case.history_cut()));
        match self.acks.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(history)) {
            Some((_, most)) => *most = acks.max(*most),
            None => self.acks.push((Arc::downgrade(history), acks)),
        }
        for violation in violations {
            self.add_violation(case, violation, logs);
        }
    }

    fn add_violation(&mut self, case: &CrashCase, violation: Violation, logs: &Logs) {
        let signature = signature(&self.scenario_name, &violation);
        let of_kind = self.findings.iter_mut().filter(|it| it.violation.kind == violation.kind);
        let mut of_kind: Vec<&mut Finding> = of_kind.collect();
        let same = of_kind.iter().position(|finding| finding.signature == signature);
        match same.or((of_kind.len() >= FINDINGS_PER_KIND_MAX).then(|| of_kind.len() - 1)) {
            Some(index) => of_kind[index].count += 1,
            None => self.findings.push(Finding {
                signature,
                count: 1,
                first_at: self.states.len() as u64,
                violation,
                case: case.clone(),
                logs: logs.clone(),
            }),
        }
    }

    pub fn has_found(&self, kind: Kind) -> bool {
        self.findings.iter().any(|finding| finding.violation.kind == kind)
    }

    /// Whether no further state could change how the run ends.
    pub fn is_decided(&self) -> bool {
        match &self.expect {
            Expect::Kinds(kinds) => kinds.iter().any(|&kind| self.has_found(kind)),
            Expect::Pass | Expect::Violation => !self.findings.is_empty(),
        }
    }

    /// Whether further states are not worth their time. Each hang would cost a whole timeout.
    pub fn must_stop(&self) -> bool {
        self.unchecked_states >= UNCHECKED_STATES_MAX || self.has_found(Kind::Hang)
    }

    /// Ends the run, and makes sure that a pass is not an empty one.
    pub fn finish(&mut self) {
        for report in self.faults.iter_mut().filter(|_| !self.findings.is_empty()) {
            report.effect = report.effect.and(Some(Effect::LostData));
        }
        if self.findings.is_empty() && self.reasons.is_empty() {
            let unfired = self.faults.iter().filter(|report| report.fired == 0);
            self.reasons.extend(unfired.map(|report| Reason::FaultNeverFired(report.fault)));
            self.reasons.extend(self.unexplained.take());
            self.reasons.extend((self.acks_checked() == 0).then_some(Reason::NoAckChecked));
        }
    }

    /// How many acks at least one state had to honour.
    pub fn acks_checked(&self) -> u64 {
        self.acks.iter().map(|(_, acks)| acks).sum()
    }

    pub fn verdict(&self) -> Verdict {
        match (self.findings.is_empty(), self.reasons.is_empty()) {
            (false, _) => Verdict::Violation,
            (true, true) => Verdict::Pass,
            (true, false) => Verdict::Inconclusive,
        }
    }

    /// Whether the run was ended from outside.
    pub fn is_cut_short(&self) -> bool {
        self.reasons.iter().any(|reason| matches!(reason, Reason::Interrupted | Reason::OutOfTime))
    }

    pub fn is_as_expected(&self) -> bool {
        match self.expect {
            Expect::Pass => self.verdict() == Verdict::Pass,
            Expect::Violation | Expect::Kinds(_) => self.is_decided(),
        }
    }
}
