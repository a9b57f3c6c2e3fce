//! What a target may make of a damaged file.

use super::{example, pairs};
use crate::RotOutcome::{self, Detected, Hung, Right, SilentlyLost, SilentlyWrong};
use crate::{Observation, Promise, Symptom, TargetFailure, judge_rot};

const IN_TURN: &str = "A try a=1, A ack, A try b=2, A ack, A try c=3, A ack";

fn outcome(events: &str, dump: Option<&str>, failure: Option<(Symptom, &str)>) -> RotOutcome {
    let history = example(Promise::Durable, "", events).history;
    let seen = Observation {
        errors: String::new(),
        dump: dump.map(|text| pairs(text).collect()),
        failure: failure.map(|(symptom, output)| TargetFailure::new(symptom, "it failed", output)),
    };
    RotOutcome::of(
        &seen,
        &judge_rot(&history, Promise::Durable, history.within_last_write(), &seen),
    )
}

#[test]
fn only_the_last_write_may_be_missing() {
    let dumps = ["a=1 b=2 c=3", "a=1 b=2", "a=1", "b=2 c=3", "a=1 b=9 c=3", "a=1 b=2 c=9"];
    assert_eq!(
        dumps.map(|dump| outcome(IN_TURN, Some(dump), None)),
        [Right, Right, SilentlyLost, SilentlyLost, SilentlyWrong, SilentlyWrong]
    );
}

#[test]
fn either_of_two_overlapping_writes_may_be_the_last() {
    let events = "A try a=1, A ack, A try b=2, B try c=3, A ack, B ack";
    assert_eq!(["a=1 b=2", "a=1 c=3"].map(|dump| outcome(events, Some(dump), None)), [Right; 2]);
}

#[test]
fn the_target_must_be_the_one_to_complain() {
    assert_eq!(outcome(IN_TURN, None, Some((Symptom::ExitedEarly, ""))), Detected);
    assert_eq!(outcome(IN_TURN, Some("a=9"), Some((Symptom::Error, ""))), Detected);
    assert_eq!(outcome(IN_TURN, None, Some((Symptom::TimedOut, "FATAL: bad page"))), Hung);
    assert_eq!(outcome(IN_TURN, None, Some((Symptom::TimedOut, "starting"))), Hung);
    assert_eq!(outcome(IN_TURN, None, Some((Symptom::Inconsistent, ""))), SilentlyWrong);
}
