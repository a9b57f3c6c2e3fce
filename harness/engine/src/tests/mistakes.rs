//! A mistake in the scenario is not blamed on the target.

use crashfarm_core::Reason;

use super::fake::{Mishap, Situation};
use super::{always, assert_passes, reason, run_with};

/// A script in which one action goes wrong on any disk that had records when it was mounted.
fn after_any_restart(
    action: &'static str,
    mishap: Mishap,
) -> impl Fn(&Situation<'_>) -> Option<Mishap> {
    move |now| always(action, mishap)(now).filter(|_| now.mounted_records > 0)
}

#[test]
fn what_also_fails_after_a_restart_with_nothing_lost_is_no_finding() {
    let results = run_with(&[], after_any_restart("check", Mishap::Fail("not up yet")));
    assert!(results.states.count() == 0);
    assert!(
        matches!(reason(results), Reason::FailsAfterRestart(text) if text.contains("not up yet"))
    );
}

#[test]
fn a_workload_that_cannot_run_twice_is_not_run_after_recoveries() {
    let results = run_with(&[], after_any_restart("write", Mishap::Fail("")));
    assert_passes(&results);
    assert!(results.notes[0].starts_with("nothing was written after recoveries"));
}

#[test]
fn rounds_of_a_workload_that_breaks_its_own_dump_when_run_twice_are_no_finding() {
    let repeats = |now: &Situation<'_>| {
        always("dump", Mishap::Print("a 1\na 1"))(now).filter(|_| now.records > 12)
    };
    let results = run_with(&["crash={by: kill, states: 6}"], repeats);
    assert!(matches!(reason(results), Reason::FailsWhenRunAgain(text) if text.contains("repeats")));
}

#[test]
fn a_surplus_ack_is_counted_and_ends_the_run() {
    let twice = |now: &Situation<'_>| {
        always("write", Mishap::Print("ok\nok"))(now).filter(|_| now.records == 3)
    };
    assert!(
        matches!(reason(run_with(&[], twice)), Reason::WrongAnswers(text) if text.contains("1 surplus line"))
    );
}

#[test]
fn a_dump_that_does_not_match_is_shown() {
    let garbled = |now: &Situation<'_>| {
        always("dump", Mishap::Print("KEY VALUE"))(now).filter(|_| now.records > 0)
    };
    assert!(reason(run_with(&[], garbled)).to_string().contains("it begins:\n  KEY VALUE"));
}
