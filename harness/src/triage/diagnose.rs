//! The cause of a finding on posix volumes, and its fix, by experiments on a machine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crashfarm_core::posix::{CallRecording, Flaw, Question, Repair, RepairOutcome, Story};
use crashfarm_core::{Cause, CrashCase, CrashState, Needs, PlanRequest, Recording, signature};

use crate::engine::{Boot, PreparedScenario};
use crate::scenario::Scenario;
use crate::stored::FailingState;
use crate::target::Access;

/// A fix is tried on as many states as the run had, within these bounds.
const FIX_STATES: std::ops::RangeInclusive<u64> = 20..=60;
/// Of several calls that would each have saved a state, this many have their fixes tried.
const SUSPECTS_MAX: usize = 3;

pub struct Diagnosis {
    pub cause: Cause,
    /// `None` if the state is not minimal, so that less may do.
    pub needs: Option<Needs>,
    /// The calls that matter, and the fix.
    pub text: String,
}

/// A failing state, and what is known of it.
pub struct Subject<'a> {
    pub scenario: &'a Scenario,
    /// Any case of its recording.
    pub case: &'a CrashCase,
    pub failing: &'a FailingState,
    pub is_minimal: bool,
    /// Whether the violation has not shown without a fault.
    pub is_due_to_fault: bool,
}

/// `None` for a finding of the block model. Without `prepared`, or after `budget`, this makes no
/// experiment, and claims no more than it knows without one.
pub fn diagnose(
    prepared: Option<&PreparedScenario<'_>>,
    subject: &Subject<'_>,
    budget: Duration,
) -> Option<Diagnosis> {
    let Subject { scenario, case, failing: FailingState { state, violation }, .. } = *subject;
    let (recording, roots) = (case.recording.as_posix()?, scenario.shown_roots());
    let is_command = scenario.workload.access() == Access::Files;
    let ack = if is_command { "the command's exit" } else { "the ack" };
    let story = Story { recording, state, roots: &roots, ack };
    if !subject.is_minimal {
        let text = story.calls(Flaw::Unknown)
            + "The state is not shrunk to its least, so these calls are only suspects.";
        let cause = Cause { kind: recording.kind_of(Flaw::Unknown), path: None, proven: false };
        return Some(Diagnosis { cause, needs: None, text });
    }

    let (began, wanted) = (Instant::now(), signature(&scenario.name, violation));
    let experiment = &mut |recording: &Arc<CallRecording>, state: &CrashState, question| {
        let prepared =
            prepared.filter(|it| began.elapsed() < budget && !it.cancel.is_cancelled())?;
        let mut case = CrashCase {
            recording: Recording::Posix(recording.clone()),
            ..case.with_state(state.clone())
        };
        if let Question::SameViolationWithAcksBefore(cut) = question {
            case.history = Arc::new(case.history.unanswered_after(cut));
        }
        let found = prepared.check_state(&case, Boot::Warm).ok()?.violations;
        Some(found.iter().any(|it| {
            question == Question::AnyViolation || signature(&scenario.name, it) == wanted
        }))
    };
    let needs = recording.needs(state, subject.is_due_to_fault, experiment);
    let flaws = recording.flaws(state, subject.is_due_to_fault, experiment);

    let states = scenario.crash.states.clamp(*FIX_STATES.start(), *FIX_STATES.end());
    let request = PlanRequest::of_workload(&scenario.crash.unflushed, states as usize);
    let mut best: Option<(Flaw, Repair)> = None;
    for &flaw in flaws.iter().take(SUSPECTS_MAX) {
        let Flaw::Unsynced(call) = flaw else { continue };
        let repair = recording.repair((call, state.clone()), request, experiment);
        let is_enough =
            matches!(repair.outcome, RepairOutcome::Safe { .. }) && repair.syncs.len() == 1;
        best = best.filter(|_| !is_enough).or(Some((flaw, repair)));
        if is_enough {
            break;
        }
    }
    let (flaw, repair) = best.map_or((flaws[0], None), |(flaw, repair)| (flaw, Some(repair)));
    let path = flaw.culprit().map(|at| story.known_path(at));
    Some(Diagnosis {
        cause: Cause { kind: recording.kind_of(flaw), proven: path.is_some(), path },
        needs: Some(needs),
        text: story.calls(flaw) + &story.fix(flaw, repair.as_ref()) + strictness(needs),
    })
}

fn strictness(needs: Needs) -> &'static str {
    match needs {
        Needs::StrictPosix => {
            "\nfsync(2) allows this loss. Linux's own filesystems hide it: there, the fsync of a new \
             file also saves its name."
        }
        Needs::Kill | Needs::PowerCut | Needs::Fault => "",
    }
}
