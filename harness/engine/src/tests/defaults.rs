//! What the defaults find, with no fault and no key that aims at the bug.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crashfarm_core::{Background, Effect, Kind, Reason};

use super::fake::{Mishap, Situation};
use super::{after_crash, always, assert_passes, kinds, run_plain, run_with};

const ALL_BACKGROUNDS: &str = "crash.background=null";
const ANY_SIZE: &str = "workload.requests.value_size=null";

#[test]
fn the_states_are_shared_among_several_recordings() {
    for (states, recordings) in [(3, 1), (8, 2), (24, 3)] {
        let results = run_plain(&[ALL_BACKGROUNDS, &format!("crash.states={states}")]);
        assert_passes(&results);
        assert_eq!((results.states.count(), results.operations.tried), (states, 12 * recordings));
        let of_first = results
            .states
            .first
            .iter()
            .filter(|state| state.is_of(results.recorded.as_ref().unwrap()))
            .count();
        assert!(
            recordings == 1 || (1..states).contains(&(of_first as u64)),
            "{of_first} of {states}"
        );
    }
}

#[test]
fn the_size_of_values_falls_back_to_what_the_target_takes_and_says_so() {
    let results = run_plain(&[ANY_SIZE]);
    assert_passes(&results);
    assert!(results.notes[0].starts_with("values were kept to 200 bytes: with 4000 bytes"));
}

#[test]
fn a_target_that_does_not_start_is_not_tried_with_each_size() {
    let tries = Arc::new(AtomicU64::new(0));
    let counted = tries.clone();
    let results = run_with(&[ANY_SIZE], move |now| {
        counted.fetch_add(u64::from(now.action == "dump"), Ordering::SeqCst);
        always("dump", Mishap::Fail("broken"))(now)
    });
    assert!(matches!(results.reasons[..], [Reason::FailsWithoutCrash(_)]));
    assert_eq!(tries.load(Ordering::SeqCst), 1);
}

#[test]
fn a_size_that_is_set_by_hand_is_used_as_it_is() {
    let results = run_plain(&["workload.requests.value_size={min: 300, max: 400}"]);
    assert_passes(&results);
    let history = &results.recorded.as_ref().unwrap().history;
    let mut values = history.ops.iter().flat_map(|op| op.writes.values().flatten());
    assert!(results.notes.is_empty() && values.all(|value| (300..=400).contains(&value.len())));
}

#[test]
fn one_skipped_flush_among_many_is_found_in_a_few_states() {
    let skips = |now: &Situation<'_>| {
        always("write", Mishap::SkipFlush)(now).filter(|_| now.records == 317)
    };
    let results = run_with(&["workload.requests.ops=500", "crash.states=2"], skips);
    assert_eq!(kinds(&results), [Kind::LostAck]);
    assert_eq!(results.findings[0].case.conditions.background, Background::Quiet);
}

#[test]
fn a_target_that_takes_no_writes_after_a_crash_is_caught_unless_that_is_switched_off() {
    let locked = || after_crash("write", Mishap::Print("no: locked"));
    let results = run_with(&[], locked());
    assert_eq!(kinds(&results), [Kind::Corrupt]);
    let finding = &results.findings[0];
    assert!(finding.violation.needs_more_writes && finding.violation.detail.contains("locked"));
    assert!(finding.case.checks.write_after, "a replay must write too");
    assert_passes(&run_with(&["crash.write_after=false"], locked()));
}

#[test]
fn writes_after_a_recovery_must_survive_the_next_start() {
    // Only a disk that was written to after a recovery has more records than the workload wrote.
    let forgets = |now: &Situation<'_>| {
        after_crash("dump", Mishap::Print(""))(now).filter(|_| now.mounted_records > 12)
    };
    let results = run_with(&[], forgets);
    assert_eq!(kinds(&results), [Kind::LostAck]);
    assert!(results.findings[0].violation.needs_more_writes);
}

#[test]
fn a_disk_that_the_workload_cannot_fill_is_filled_from_outside() {
    let results = run_plain(&["faults=[{disk_full: {free: 8MiB}}]"]);
    assert_passes(&results);
    assert_eq!(results.faults[0].fired, 1);
    assert!(results.operations.tried > 12 && results.operations.failed > 0);
}

#[test]
fn a_fault_is_not_blamed_for_a_loss_that_needs_none() {
    let fault = "faults=[{disk_full: {free: 1KiB, then: free}}]";
    let results = run_plain(&[fault, "workload.requests.run=unflushed"]);
    assert_eq!(kinds(&results), [Kind::LostAck]);
    assert_eq!(results.faults[0].effect, Some(Effect::RefusedCleanly));
}
