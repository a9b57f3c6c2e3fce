//! Shrinking a finding on real machines.
//!
//! A smaller state counts only if it shows a violation with the finding's signature, and is kept
//! only once a cold boot has shown that too.

use std::time::{Duration, Instant};

use crashfarm_config::settings::CrashBy;
use crashfarm_core::{
    CrashState, Diagnosis, FailingCase, Kind, Needs, Phase, ShrinkLimits, Shrinking, Violation,
    signature, text,
};

use crate::Boot;
use crate::check::{Checked, Checker};

/// Shrinks a failing state, whose cause may be known. After `budget` no state is
/// begun, other than the cold boot that confirms the result.
pub fn shrink(
    checker: &Checker<'_>,
    start: &FailingCase,
    diagnosis: Option<&Diagnosis>,
    budget: Duration,
) -> Shrinking {
    let (mut shrinking, prepared, case) = (Shrinking::default(), &checker.prepared, &start.case);
    if case.state.rot.is_some() {
        return shrinking;
    }
    if start.violation.kind == Kind::Hang {
        shrinking.stop_reason =
            Some("checking each state for a hang would take a whole timeout".to_owned());
        return shrinking;
    }
    let wanted = signature(&prepared.scenario.name, &start.violation);
    // The violation and its cause must stay about one file.
    let names = |violation: &Violation| {
        let path = diagnosis.and_then(|it| it.cause.path.as_ref());
        path.is_some_and(|it| text::names_file(&violation.to_string(), it))
    };
    let is_same = |violation: &&Violation| {
        signature(&prepared.scenario.name, violation) == wanted
            && (names(violation) || !names(&start.violation))
    };

    // Before the fault, the same violation would be that of another bug.
    let needs = diagnosis.and_then(|it| it.needs);
    let fault = case.recording.first_fault().filter(|&at| at < case.state.cut);
    let floor = fault.filter(|_| needs.is_none_or(|needs| needs == Needs::Fault));

    let began = Instant::now();
    let mut shows = |state: &CrashState| {
        if Some(state.cut) <= floor {
            return Some(false);
        }
        let is_cancelled = prepared.machines.cancel.is_cancelled();
        if began.elapsed() >= budget || is_cancelled {
            let why = if is_cancelled { "it was interrupted" } else { "the time ran out" };
            shrinking.stop_reason = Some(why.to_owned());
            return None;
        }
        shrinking.states_tried += 1;
        let found = checker.check(&case.with_state(state.clone()), Boot::Quick(None));
        let found = found.unwrap_or_else(|error| {
            shrinking.stop_reason = Some(format!("a state could not be checked: {error:#}"));
            Checked::default()
        });
        Some(found.violations().iter().any(|violation| is_same(&violation)))
    };
    let limits = ShrinkLimits {
        // A crash that really happened keeps its moment. Earlier in a `process` round, a cut
        // would be a power cut, which that scenario promises nothing about.
        may_move_cut: prepared.scenario.crash.by == CrashBy::PowerCut
            || case.phase != Phase::Workload,
        treatments: &prepared.scenario.crash.unflushed,
    };
    let state = case.recording.shrink(limits, case.state.clone(), &mut shows);

    if state != case.state {
        match checker.confirm(&case.with_state(state.clone()), &[]) {
            Ok(found) => match found.violations().iter().find(is_same).cloned() {
                Some(violation) => shrinking.smaller = Some((state, violation, found.judged.logs)),
                None => {
                    shrinking.stop_reason =
                        Some("a cold boot did not confirm the smaller state".into())
                }
            },
            Err(error) => shrinking.stop_reason = Some(format!("the cold boot failed: {error:#}")),
        }
    }
    shrinking
}
