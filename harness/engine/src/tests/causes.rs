//! Posix volumes, and the search for causes under both models.

use crashfarm_core::{Activity, CauseKind, Kind, Reason, RunEvent, RunResults, Seed, Verdict};

use super::fake::{Mishap, Situation};
use super::{UNFLUSHED, assert_passes, kinds, prepare, run_plain};
use crate::RunLimits;

const POSIX: &str = "volumes.data.fs=posix";

/// A run that looks for causes. `on_event` hears its events, and may cancel it.
fn run_to_causes(
    sets: &[&str],
    script: impl Fn(&Situation<'_>) -> Option<Mishap> + Send + Sync + 'static,
    on_event: impl Fn(&RunEvent, &RunLimits) + Sync,
) -> RunResults {
    let (scenario, mut engine, _dir) = prepare(sets, script);
    engine.options.shrink = None;
    let limits = RunLimits::default();
    crate::run(&engine, &scenario, Seed(1), &limits, &|it| on_event(it, &limits)).results
}

fn causes(results: &RunResults) -> Vec<(CauseKind, Option<&str>)> {
    let causes = results.findings.iter().map(|it| &it.diagnosis.as_ref().unwrap().cause);
    causes.map(|cause| (cause.kind, cause.path.as_deref())).collect()
}

#[test]
fn on_posix_volumes_a_store_that_syncs_passes_and_one_that_does_not_loses_acks() {
    assert_passes(&run_plain(&[POSIX]));
    assert_eq!(kinds(&run_plain(&[POSIX, UNFLUSHED])), [Kind::LostAck]);
}

#[test]
fn a_missing_sync_is_proven_under_both_models_before_the_verdict() {
    for fs in [POSIX, "volumes.data.fs=ext4"] {
        let results = run_to_causes(&[fs, UNFLUSHED], |_| None, |_, _| ());
        assert_eq!(causes(&results), [(CauseKind::NotSynced, Some("/data/log"))], "{fs}");
        assert_eq!(results.doubts(), [], "{fs}");
    }
}

#[test]
fn a_loss_on_disks_that_posix_volumes_do_not_show_gets_no_cause() {
    let script =
        |now: &Situation<'_>| (now.action == "write" && !now.is_posix).then_some(Mishap::SkipFlush);
    let results = run_to_causes(&[], script, |_, _| ());
    assert_eq!(causes(&results), [(CauseKind::Unknown, None)]);
}

#[test]
fn a_loss_on_disks_that_stays_with_the_missing_sync_is_not_put_down_to_it() {
    // On disks it also forgets what it has flushed.
    let script = |now: &Situation<'_>| {
        (now.action == "dump" && now.is_after_crash && !now.is_posix).then_some(Mishap::Print(""))
    };
    let results = run_to_causes(&[UNFLUSHED], script, |_, _| ());
    assert!(
        matches!(results.doubts()[..], [Reason::StatesUntraced(1..)]),
        "{:?}",
        results.doubts()
    );
}

#[test]
fn a_finding_whose_search_is_cut_short_cannot_be_excused() {
    let cancel = |event: &RunEvent, limits: &RunLimits| {
        if let RunEvent::Doing(Activity::FindingCauses) = event {
            limits.cancel.cancel();
        }
    };
    let results = run_to_causes(&[POSIX, UNFLUSHED], |_| None, cancel);
    assert_eq!(results.verdict(), Verdict::Violation);
    assert!(matches!(results.doubts()[..], [Reason::StatesUntraced(1..)]));
}

#[test]
fn the_observer_hears_of_every_state_that_the_results_hold() {
    let heard = parking_lot::Mutex::new(Vec::new());
    let hear = |event: &RunEvent, _: &RunLimits| {
        if let RunEvent::Checked(case, _) = event {
            heard.lock().push(case.state.cut);
        }
    };
    let results = run_to_causes(&[POSIX], |_| None, hear);
    assert_eq!(heard.into_inner(), Vec::from_iter(results.states.first.iter().map(|it| it.cut)));
    assert_eq!(results.states.count(), 8);
}
