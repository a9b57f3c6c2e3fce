//! The results of one run, added up state by state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::acks::TestedAcks;
use super::coverage::{AuditedSync, Coverage};
use super::event::{JudgedState, RunEvent, WorkloadReport};
use super::fault::{Effect, FaultReport};
use super::finding::{Finding, cause_signature, signature};
use super::operations::Operations;
use super::reason::Reason;
use super::tally::StateTally;
use crate::case::{Checks, CrashCase, FailingCase};
use crate::cause::CauseKind;
use crate::harm::Rot;
use crate::judge::{Logs, Violation};
use crate::text::pattern;
use crate::words::{Expect, Kind, Promise};
use crate::{text, word_enum};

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

/// What one scenario has shown with one seed.
#[derive(Default)]
pub struct RunResults {
    scenario_name: String,
    promise: Promise,
    expect: Expect,
    pub states: StateTally,
    pub findings: Vec<Finding>,
    /// One for each of the scenario's faults, once a workload has run.
    pub faults: Vec<FaultReport>,
    /// Whether one that never fires gets a note, and is no reason against a pass.
    pub are_faults_optional: bool,
    pub reasons: Vec<Reason>,
    /// What a reader should know, though it does not change the verdict.
    pub notes: Vec<String>,
    pub operations: Operations,
    /// What the workload printed in the first recording, if it is one that keeps that.
    pub workload_output: Vec<u8>,
    pub acks: TestedAcks,
    /// `None` if it never came to check states.
    pub coverage: Option<Coverage>,
    /// A case of each recording whose states were explored.
    pub explored: Vec<CrashCase>,
    /// `None` unless they were audited.
    pub syncs: Option<Vec<AuditedSync>>,
    /// How often work was begun again because a machine failed.
    pub retries: u64,
    /// A case of the workload, for its recording: the first, or that of the last round.
    pub recorded: Option<CrashCase>,
    pub check_time: Duration,
    /// Whether `--fail-fast` left states unchecked.
    pub has_failed_fast: bool,

    /// Whether some state of a disk was recovered in the sandbox, and not in a guest.
    pub has_left_guest: bool,
    /// The kinds of violation that have shown. One finding may stand for several.
    kinds: BTreeSet<Kind>,

    /// Whether something has shown that no finding of this run could be believed.
    is_abandoned: bool,
    /// What went wrong after a fault. It counts only if no crash state shows a violation.
    unexplained: Option<Reason>,
    unchecked_states: u64,
}

impl RunResults {
    pub fn new(scenario_name: &str, promise: Promise, expect: Expect) -> RunResults {
        RunResults {
            scenario_name: scenario_name.to_owned(),
            promise,
            expect,
            ..RunResults::default()
        }
    }

    /// Takes in what has happened.
    pub fn apply(&mut self, event: RunEvent) {
        match event {
            RunEvent::Doing(_) | RunEvent::Planned(_) => {}
            RunEvent::Recorded(report) => self.add_recording(*report),
            RunEvent::Shown(case) => self.recorded = Some(case),
            RunEvent::Checked(case, judged) => self.add_state(&case, *judged),
            RunEvent::Unchecked(reason) => {
                self.unchecked_states += 1;
                self.add_reason(reason);
            }
            RunEvent::Fired(fault, None) => self.faults[fault].fired += 1,
            RunEvent::Fired(fault, Some((path, outcome))) => {
                self.faults[fault].add_rot(&path, outcome)
            }
            RunEvent::Exploring(case) => self.explored.push(case),
            RunEvent::Searched { time, reach, limit } => {
                self.check_time = time;
                self.coverage = Some(Coverage {
                    recoveries: self.states.count_of(|it| !it.is_second_crash && !it.is_inferred),
                    second_crashes: self.states.count_of(|it| it.is_second_crash),
                    ..Coverage::of(reach, limit)
                });
            }
            RunEvent::Audited(syncs) => self.syncs = Some(syncs),
            RunEvent::Blamed(fault) => self.faults[fault].effect = Some(Effect::LostData),
            RunEvent::Explained(findings) => self.findings = findings,
            RunEvent::Doubted(reason) => self.add_reason(reason),
            RunEvent::Abandoned(reason) => {
                self.is_abandoned = true;
                self.add_reason(reason);
            }
            RunEvent::Interrupted => self.reasons = vec![Reason::Interrupted],
            RunEvent::FailedFast => self.has_failed_fast = true,
            RunEvent::StartedOver => {
                let empty = RunResults::new(&self.scenario_name, self.promise, self.expect.clone());
                *self = RunResults { are_faults_optional: self.are_faults_optional, ..empty };
            }
            RunEvent::Retried => self.retries += 1,
            RunEvent::Noted(note) => self.add_note(note),
        }
    }

    fn add_reason(&mut self, reason: Reason) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    fn add_note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// How many failing states have no cause that an experiment has shown.
    pub fn untraced_states(&self) -> u64 {
        self.findings.iter().map(Finding::untraced_states).sum()
    }

    /// A round goes on from the one before, so the firings of rounds add up. Of other recordings the
    /// most count.
    fn add_recording(&mut self, report: WorkloadReport) {
        let WorkloadReport { case, is_round, faults, unexplained, first_refusal, output, notes } =
            report;
        notes.into_iter().for_each(|note| self.add_note(note));
        if self.workload_output.is_empty() {
            self.workload_output = output;
        }
        self.operations.add(&case.recording, &case.history, is_round);
        self.operations.first_refusal = self.operations.first_refusal.take().or(first_refusal);
        self.unexplained = self.unexplained.take().or(unexplained);
        let earlier = std::mem::replace(&mut self.faults, faults);
        for (total, earlier) in self.faults.iter_mut().zip(earlier) {
            total.fired =
                if is_round { total.fired + earlier.fired } else { total.fired.max(earlier.fired) };
            total.effect = total.effect.max(earlier.effect);
            total.evidence = earlier.evidence.or(total.evidence.take());
        }
    }

    fn add_state(&mut self, case: &CrashCase, judged: JudgedState) {
        self.states.add(case, &judged);
        let JudgedState { violations, stakes, logs, has_left_guest, is_confirmed, .. } = judged;
        let awaits_guest = has_left_guest && !is_confirmed;
        // The acks of a second crash are mostly those of the first, and would count again.
        if !case.is_second_crash {
            self.acks.add(case, stakes);
        }
        self.has_left_guest |= has_left_guest;
        let known = self.findings.len();
        for violation in violations {
            self.add_violation(case, violation, &logs);
        }
        self.findings[known..].iter_mut().for_each(|finding| finding.awaits_guest = awaits_guest);
    }

    fn add_violation(&mut self, case: &CrashCase, violation: Violation, logs: &Logs) {
        let (signature, known) =
            (signature(&self.scenario_name, &violation), self.finding_for(case, &violation));
        // A replay must not go on to writes that the run never tried on this state.
        let checks = Checks { write_after: violation.needs_more_writes, ..case.checks };
        let (kind, number) = (violation.kind, self.states.count());
        let failing = FailingCase { case: CrashCase { checks, ..case.clone() }, violation };
        let index = known.unwrap_or_else(|| {
            let mut finding = Finding::new(signature, failing.clone(), logs.clone());
            if let Some(rot) = &case.state.rot {
                finding.signature = self.signature_of_rot(rot);
                (finding.diagnosis, finding.is_minimal) = (Some(rot.diagnosis(kind)), true);
            }
            self.findings.push(finding);
            self.findings.len() - 1
        });
        let finding = &mut self.findings[index];
        finding.states.insert(number);
        if finding.has_room_for_example() {
            finding.examples.push((number, failing));
        }
        self.kinds.insert(kind);
    }

    /// The index of the finding with which a violation would be counted, if there is one.
    pub fn finding_for(&self, case: &CrashCase, violation: &Violation) -> Option<usize> {
        if let Some(rot) = &case.state.rot {
            return self.finding_of_rot(rot);
        }
        let signature = signature(&self.scenario_name, violation);
        let findings = self.findings.iter().enumerate();
        let mut of_kind = findings.filter(|(_, it)| it.violation.kind == violation.kind);
        let same = of_kind.clone().find(|(_, it)| it.signature == signature);
        same.or_else(|| of_kind.nth(FINDINGS_PER_KIND_MAX - 1)).map(|(index, _)| index)
    }

    /// Damage to files of like names is one finding.
    fn signature_of_rot(&self, rot: &Rot) -> String {
        cause_signature(&self.scenario_name, CauseKind::DamageUnnoticed, &pattern(&rot.block.path))
    }

    fn finding_of_rot(&self, rot: &Rot) -> Option<usize> {
        let signature = self.signature_of_rot(rot);
        self.findings.iter().position(|finding| finding.signature == signature)
    }

    /// Whether this violation of a case must be confirmed before it is added.
    pub fn is_new(&self, case: &CrashCase, violation: &Violation) -> bool {
        let is_new_file =
            case.state.rot.as_ref().is_some_and(|it| self.finding_of_rot(it).is_none());
        is_new_file || !self.has_found(violation.kind)
    }

    pub fn has_found(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind)
    }

    /// Whether a fault has been given the blame for lost data.
    pub fn blames_fault(&self) -> bool {
        self.faults.iter().any(|it| it.effect == Some(Effect::LostData))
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
        self.is_abandoned
            || self.unchecked_states >= UNCHECKED_STATES_MAX
            || self.has_found(Kind::Hang)
    }

    /// Ends the run, and makes sure that a pass is not an empty one.
    pub fn finish(&mut self) {
        if self.are_faults_optional {
            let unfired = self.faults.iter().filter(|it| it.fired == 0);
            let notes =
                Vec::from_iter(unfired.map(|it| format!("`{}` could not fire here", it.fault)));
            notes.into_iter().for_each(|note| self.add_note(note));
        }
        let Operations { tried, failed, unanswered, ref first_refusal, .. } = self.operations;
        if failed + unanswered > 0 {
            let example = first_refusal.as_ref().map(|line| format!("; the first error: {line}"));
            self.add_note(format!(
                "of {}, {failed} failed and {unanswered} got no answer{}",
                text::count(tried, "operation"),
                example.unwrap_or_default()
            ));
        }
        if self.findings.is_empty() {
            self.reasons = self.doubts();
        }
    }

    /// Why the run would be no pass, if its findings did not count.
    pub fn doubts(&self) -> Vec<Reason> {
        let mut doubts = self.reasons.clone();
        doubts.extend(self.has_failed_fast.then_some(Reason::FailedFast));
        doubts
            .extend(Some(self.untraced_states()).filter(|&it| it > 0).map(Reason::StatesUntraced));
        doubts.extend(self.has_found(Kind::Hang).then_some(Reason::EndedAtHang));
        if doubts.is_empty() {
            let unfired =
                self.faults.iter().filter(|it| it.fired == 0 && !self.are_faults_optional);
            doubts.extend(unfired.map(|report| Reason::FaultNeverFired(report.fault)));
            // A finding that a fault caused explains what went wrong after that fault.
            let is_explained = self.blames_fault();
            doubts.extend(
                self.unexplained.clone().filter(|_| self.findings.is_empty() || !is_explained),
            );
            doubts.extend(self.operations.doubts(self.promise));
            doubts.extend(self.acks.doubt(self.promise));
        }
        doubts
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

    /// Whether to store the run. One that was cut short proves no pass, nor that the kind of violation
    /// that it expects would not have come.
    pub fn is_worth_keeping(&self) -> bool {
        !self.is_cut_short() || self.is_decided()
    }

    pub fn is_as_expected(&self) -> bool {
        match self.expect {
            Expect::Pass => self.verdict() == Verdict::Pass,
            Expect::Violation | Expect::Kinds(_) => self.is_decided(),
        }
    }
}
