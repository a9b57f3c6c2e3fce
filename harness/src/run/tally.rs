//! Collecting the results of a run from its workers, and deciding what may be believed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::conductor::Performance;
use super::outcome::{INTERRUPTED, OUT_OF_TIME};
use super::{
    Allowance, Boot, Case, Checked, Effect, Examination, FaultReport, Finding, Observer, Outcome,
    Phase, Progress, Rig,
};
use super::{signature, with_retries};
use crate::judge::History;
use crate::scenario::{Expect, Fault, Kind, Scenario};
use crate::seed::Seed;
use crate::vm;

/// After this many states that could not be checked, the rest are not tried.
const LOST_STATES_MAX: u64 = 5;
/// Further causes are counted with the last finding of their kind.
const FINDINGS_A_KIND_MAX: usize = 4;

pub struct Tally<'a> {
    scenario: &'a Scenario,
    fail_fast: bool,
    pub allowance: Allowance,
    observer: Observer<'a>,
    sheet: Mutex<Sheet>,
    /// Held while a cold boot confirms a kind, so that other workers need not.
    confirming: Mutex<()>,
}

#[derive(Default)]
struct Sheet {
    states: Vec<Checked>,
    /// For each history, the most acks that a state was held to.
    acks: Vec<(std::sync::Weak<History>, u64)>,
    findings: Vec<Finding>,
    faults: Vec<FaultReport>,
    doubts: Vec<String>,
    unexplained: Option<String>,
    retries: Vec<String>,
    lost_states: u64,
    recorded: Option<Case>,
    check_time: Duration,
}

impl Sheet {
    fn kinds(&self) -> BTreeSet<Kind> {
        self.findings.iter().map(|finding| finding.violation.kind).collect()
    }
}

impl<'a> Tally<'a> {
    pub fn new(
        scenario: &'a Scenario,
        fail_fast: bool,
        allowance: Allowance,
        observer: Observer<'a>,
    ) -> Tally<'a> {
        Tally {
            scenario,
            fail_fast,
            allowance,
            observer,
            sheet: Mutex::default(),
            confirming: Mutex::default(),
        }
    }

    pub fn observe(&self, progress: Progress<'_>) {
        (self.observer)(progress);
    }

    pub fn doubt(&self, reason: String) {
        let doubts = &mut self.sheet.lock().doubts;
        if !doubts.contains(&reason) {
            doubts.push(reason);
        }
    }

    pub fn retry(&self, error: &anyhow::Error) {
        tracing::warn!("trying again on another guest: {error:#}");
        self.sheet.lock().retries.push(format!("{error:#}"));
    }

    pub fn lose_state(&self, error: &anyhow::Error) {
        self.sheet.lock().lost_states += 1;
        self.doubt(format!("{error:#}"));
    }

    pub fn add_check_time(&self, time: Duration) {
        self.sheet.lock().check_time += time;
    }

    pub fn keep_recording(&self, case: &Case) {
        self.sheet.lock().recorded = Some(case.clone());
    }

    pub fn add_performance(&self, performance: Performance) {
        let mut sheet = self.sheet.lock();
        sheet.unexplained = sheet.unexplained.take().or(performance.unexplained);
        let earlier = std::mem::replace(&mut sheet.faults, performance.faults);
        for (total, earlier) in sheet.faults.iter_mut().zip(earlier) {
            total.fired += earlier.fired;
            total.effect = total.effect.max(earlier.effect);
            total.evidence = earlier.evidence.or(total.evidence.take());
        }
    }

    /// Whether no more states are to be checked. Each further hang would cost a whole timeout.
    pub fn is_over(&self) -> bool {
        if self.allowance.is_spent() {
            self.doubt(OUT_OF_TIME.to_owned());
            return true;
        }
        let sheet = self.sheet.lock();
        let found = sheet.kinds();
        let is_decided = match &self.scenario.expect {
            Expect::Kinds(kinds) => kinds.iter().any(|kind| found.contains(kind)),
            Expect::Pass | Expect::Violation => !found.is_empty(),
        };
        vm::is_interrupted()
            || sheet.lost_states >= LOST_STATES_MAX
            || found.contains(&Kind::Hang)
            || self.fail_fast && is_decided
    }

    /// Counts a state. A kind of violation that is new must first show on a cold boot.
    pub fn admit(
        &self,
        rig: &Rig<'_>,
        case: &Case,
        mut found: Examination,
        boot: Boot,
    ) -> Result<()> {
        let times = found.times;
        tracing::debug!(?times, "checked a state");
        let has_new_kind = |found: &Examination| {
            let known = self.sheet.lock().kinds();
            found.violations.iter().any(|violation| !known.contains(&violation.kind))
        };
        let _turn = has_new_kind(&found).then(|| self.confirming.lock());
        let second_opinion = match boot {
            _ if !has_new_kind(&found) => None,
            _ if found.has(Kind::Hang) => Some(Boot::ColdAndPatient),
            Boot::Warm => Some(Boot::Cold),
            Boot::Cold | Boot::ColdAndPatient | Boot::FullCpu => None,
        };
        // A program may also trap on purpose, when it meets damage.
        if has_new_kind(&found)
            && rig
                .machine
                .may_lack_instruction(&format!("{}{}", found.kernel_log, found.target_log))
            && with_retries(self, || rig.examine(case, Boot::FullCpu))?.violations.is_empty()
        {
            bail!("in a crash state, {}", vm::CPU_ADVICE);
        }
        if let Some(boot) = second_opinion {
            self.observe(Progress::Doing("confirming on a cold boot"));
            let mut again = with_retries(self, || rig.examine(case, boot))?;
            if again.has(Kind::Hang) && boot == Boot::Cold {
                again = with_retries(self, || rig.examine(case, Boot::ColdAndPatient))?;
            }
            if let Some(violation) =
                found.violations.iter().find(|violation| violation.kind != Kind::Hang)
                && again.violations.is_empty()
            {
                bail!(
                    "a cold boot did not confirm this {}: {}",
                    violation.kind,
                    violation.to_string().trim_end()
                );
            }
            found = again;
        }
        let checked = Checked {
            phase: case.phase,
            cut: case.state.cut,
            treatment: case.state.treatment(&case.recording),
            kinds: found.violations.iter().map(|violation| violation.kind).collect(),
            times,
        };
        self.enter(case, checked.clone(), found);
        self.observe(Progress::Checked(&checked));
        Ok(())
    }

    fn enter(&self, case: &Case, checked: Checked, found: Examination) {
        let acks = case.history.acks_before(case.history_cut());
        let mut sheet = self.sheet.lock();
        sheet.states.push(checked);
        match sheet
            .acks
            .iter_mut()
            .find(|(history, _)| history.as_ptr() == Arc::as_ptr(&case.history))
        {
            Some((_, most)) => *most = acks.max(*most),
            None => sheet.acks.push((Arc::downgrade(&case.history), acks)),
        }
        let first_at = sheet.states.len() as u64;
        for violation in found.violations {
            let signature = signature(self.scenario, &violation);
            let mut kin: Vec<&mut Finding> = sheet
                .findings
                .iter_mut()
                .filter(|finding| finding.violation.kind == violation.kind)
                .collect();
            let same = kin.iter().position(|finding| finding.signature == signature);
            match same.or((kin.len() >= FINDINGS_A_KIND_MAX).then(|| kin.len() - 1)) {
                Some(index) => kin[index].count += 1,
                None => sheet.findings.push(Finding {
                    signature,
                    count: 1,
                    first_at,
                    violation,
                    case: case.clone(),
                    target_log: found.target_log.clone(),
                    kernel_log: found.kernel_log.clone(),
                }),
            }
        }
    }

    pub fn into_outcome(self, seed: Seed, total_time: Duration) -> Outcome {
        let Sheet {
            states,
            acks,
            findings,
            mut faults,
            mut doubts,
            unexplained,
            retries,
            recorded,
            check_time,
            ..
        } = self.sheet.into_inner();
        let acks_checked = acks.iter().map(|(_, acks)| acks).sum();
        for (report, fault) in faults.iter_mut().zip(&self.scenario.faults) {
            if let Fault::CrashInRecovery(_) = fault {
                report.fired = states
                    .iter()
                    .filter(|state| matches!(state.phase, Phase::Recovery { .. }))
                    .count() as u64;
            }
            if report.effect.is_some() && !findings.is_empty() {
                report.effect = Some(Effect::LostData);
            }
        }
        if vm::is_interrupted() {
            doubts = vec![INTERRUPTED.to_owned()];
        }
        if findings.is_empty() && doubts.is_empty() {
            let unfired = faults.iter().filter(|report| report.fired == 0);
            doubts.extend(unfired.map(|report| format!("the fault {} never fired", report.fault)));
            doubts.extend(unexplained);
            if acks_checked == 0 {
                doubts.push("no state that was checked had an ack to honour".to_owned());
            }
        }
        let scenario = self.scenario.clone();
        Outcome {
            scenario,
            seed,
            root: Vec::new(),
            machine: None,
            states,
            acks_checked,
            findings,
            faults,
            doubts,
            retries,
            recorded,
            total_time,
            check_time,
        }
    }
}
