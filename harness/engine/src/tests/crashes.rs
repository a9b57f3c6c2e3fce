//! Each way to crash, and each fault, passes a correct store and catches a broken one.

use crashfarm_core::{Effect, Kind, Reason};

use super::fake::Mishap;
use super::{ONE_MOUNT_A_STATE, UNFLUSHED, after_crash, assert_passes, kinds, run_plain, run_with};
use crate::run::RunLimits;

const CACHED: &str = "workload.requests.run=cached";

#[test]
fn a_store_that_syncs_passes_with_every_ack_checked() {
    let results = run_plain(&[]);
    assert_passes(&results);
    assert_eq!((results.states.count(), results.acks.acks_before_cuts()), (8, 12));
}

#[test]
fn a_power_cut_catches_a_missing_flush_in_its_first_state() {
    let results = run_plain(&[UNFLUSHED]);
    assert_eq!((kinds(&results), results.findings[0].first_at()), (vec![Kind::LostAck], 1));
}

#[test]
fn a_disk_with_a_battery_needs_no_flush_and_a_lying_one_loses_flushed_writes() {
    assert_passes(&run_plain(&[UNFLUSHED, "volumes.data.cache=write-through"]));
    assert_eq!(kinds(&run_plain(&["volumes.data.cache=ignores-flush"])), [Kind::LostAck]);
}

#[test]
fn a_store_that_loses_only_its_tail_keeps_the_promise_of_a_prefix() {
    assert_passes(&run_plain(&[UNFLUSHED, "promise=prefix", "crash.write_after=false"]));
    assert_passes(&run_plain(&[UNFLUSHED, "promise=prefix", "crash.unflushed=[keep, drop]"]));
}

#[test]
fn a_prefix_is_broken_by_new_writes_that_bring_back_part_of_a_lost_tail() {
    // The store stops reading at a gap, and leaves what lies behind it for new records to reach.
    let results = run_plain(&[UNFLUSHED, "promise=prefix", "crash.states=30"]);
    assert_eq!(kinds(&results), [Kind::LostAck]);
    let violation = &results.findings[0].violation;
    assert!(violation.needs_more_writes && violation.summary.contains("later ones are there"));
}

#[test]
fn kill_and_sysrq_lose_the_page_cache_and_process_does_not() {
    for (by, loses_cache) in [("kill", true), ("sysrq", true), ("process", false)] {
        let by = format!("crash={{by: {by}, states: 3}}");
        let correct = run_plain(&[&by]);
        assert_passes(&correct);
        assert_eq!(correct.states.count(), 3, "{by}");
        assert_eq!(kinds(&run_plain(&[&by, CACHED])).contains(&Kind::LostAck), loses_cache, "{by}");
    }
}

#[test]
fn the_words_of_the_first_release_mean_the_same() {
    let results =
        run_plain(&["crash.by=snapshot", "faults=[{disk_full: {free: 1KiB, then: grow}}]"]);
    assert_passes(&results);
}

#[test]
fn the_judge_names_each_way_in_which_a_target_fails() {
    let server = ["target.command.start=start", "target.command.ready=ready", "crash.states=1"];
    let no_start = run_with(&server, after_crash("start", Mishap::Fail("bad lock file")));
    assert_eq!(kinds(&no_start), [Kind::NoStart]);
    assert!(no_start.findings[0].logs.target.contains("bad lock file"));
    let damaged = run_with(&[ONE_MOUNT_A_STATE], after_crash("check", Mishap::Fail("bad")));
    assert_eq!(kinds(&damaged), [Kind::Corrupt]);
    let invented = run_with(&["crash.states=1"], after_crash("dump", Mishap::Print("x 1")));
    assert_eq!(kinds(&invented), [Kind::LostAck, Kind::Phantom]);
}

#[test]
fn a_hang_ends_the_run() {
    let results = run_with(&["timeouts.check=500ms"], after_crash("check", Mishap::Hang));
    assert_eq!((kinds(&results), results.states.count()), (vec![Kind::Hang], 1));
}

#[test]
fn a_full_disk_fires_ends_either_way_and_is_survived() {
    for then in ["free", "restart"] {
        let fault = format!("faults=[{{disk_full: {{free: 1KiB, then: {then}}}}}]");
        let results = run_plain(&[&fault]);
        assert_passes(&results);
        let report = &results.faults[0];
        assert_eq!((report.fired, report.effect), (1, Some(Effect::RefusedCleanly)), "{then}");
        assert!(report.evidence.as_ref().unwrap().contains("No space left"));
        assert!(results.acks.acks_before_cuts() > 2, "work goes on when space has come back");
    }
}

#[test]
fn an_io_error_fires_as_often_as_asked_and_reaches_the_target() {
    for on in ["write", "flush"] {
        let results = run_plain(&[&format!("faults=[{{io_error: {{on: {on}, times: 2}}}}]")]);
        assert_passes(&results);
        let report = &results.faults[0];
        assert_eq!((report.fired, report.effect), (2, Some(Effect::RefusedCleanly)), "{on}");
    }
}

#[test]
fn restart_kills_as_often_as_asked_and_is_survived() {
    let fault = "faults=[{restart: {times: 3}}]";
    let results = run_plain(&[fault]);
    assert_passes(&results);
    assert_eq!((results.faults[0].fired, results.operations.unanswered), (3, 0));
    assert_passes(&run_plain(&[fault, "crash={by: kill, states: 2}"]));
}

#[test]
fn what_a_full_disk_does_is_not_put_down_to_a_restart() {
    let results = run_plain(&["faults=[{disk_full: {free: 1KiB}}, restart]"]);
    let reports = Vec::from_iter(results.faults.iter().map(|it| (it.fired, it.effect)));
    assert_eq!(reports, [(1, Some(Effect::RefusedCleanly)), (1, None)]);
}

#[test]
fn neighbour_fsync_counts_its_commits() {
    let results = run_plain(&["faults=[neighbour_fsync]"]);
    assert_passes(&results);
    assert!(results.faults[0].fired > 0);
}

#[test]
fn a_crash_in_recovery_needs_a_recovery_that_writes() {
    let results = run_plain(&["faults=[crash_in_recovery]"]);
    assert_eq!(results.reasons, [Reason::FaultNeverFired("crash_in_recovery")]);
}

#[test]
fn no_cut_lies_before_the_step_that_starts_the_promise() {
    let results = run_plain(&["steps=[{after_ops: 10, promise_starts: true}]"]);
    assert_passes(&results);
    let case = results.recorded.as_ref().unwrap();
    let own = results.states.first.iter().filter(|it| it.is_of(case) && it.phase == case.phase);
    assert_eq!(own.map(|state| case.history.acks_before(state.cut)).min(), Some(10));
}

#[test]
fn several_workers_share_the_states() {
    let results =
        super::run_within(&RunLimits { workers: 2, ..RunLimits::default() }, &[], |_| None);
    assert_passes(&results);
    assert_eq!(results.states.count(), 8);
}
