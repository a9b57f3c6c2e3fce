//! A run that proves nothing is inconclusive, and says why.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use crashfarm_config::settings::Cpu;
use crashfarm_core::{Kind, Reason};

use super::fake::{Mishap, Situation};
use super::{
    ONE_MOUNT_A_STATE, after_crash, always, assert_passes, kinds, reason, run_plain, run_with,
    run_within,
};
use crate::run::RunLimits;

#[test]
fn a_violation_that_a_cold_boot_does_not_show_is_no_finding() {
    let only_warm = |now: &Situation<'_>| {
        after_crash("check", Mishap::Fail("stale"))(now).filter(|_| now.is_warm)
    };
    let results = run_with(&[ONE_MOUNT_A_STATE], only_warm);
    assert!(
        matches!(reason(results), Reason::NotConfirmed(Kind::Corrupt, text) if text.contains("stale"))
    );
}

#[test]
fn running_out_of_memory_is_not_the_fault_of_the_target() {
    let results = run_with(&[], after_crash("dump", Mishap::Fail("Out of memory: Killed process")));
    assert_eq!(reason(results), Reason::OutOfMemory);
}

#[test]
fn a_volume_that_will_not_mount_is_a_finding_only_on_a_lying_disk() {
    let unmountable = || after_crash("mount", Mishap::Fail("bad superblock"));
    let honest = reason(run_with(&[], unmountable()));
    assert!(matches!(honest, Reason::Unmountable(text) if text.contains("bad superblock")));
    let lying = run_with(&["volumes.data.cache=ignores-flush"], unmountable());
    assert!(kinds(&lying).contains(&Kind::Corrupt));
}

#[test]
fn a_missing_instruction_is_told_from_a_trap_on_purpose() {
    let traps = || after_crash("check", Mishap::Fail("illegal instruction"));
    let on_basic = move |now: &Situation<'_>| traps()(now).filter(|_| now.cpu == Cpu::Basic);
    assert!(matches!(reason(run_with(&[], on_basic)), Reason::MissingInstruction(_)));
    assert_eq!(kinds(&run_with(&[ONE_MOUNT_A_STATE], traps())), [Kind::Corrupt]);
}

#[test]
fn a_promise_that_starts_after_the_last_write_has_no_state_that_differs() {
    let results = run_plain(&["steps=[{after_ops: 12, promise_starts: true}]"]);
    assert_eq!(reason(results), Reason::NoStateDiffers);
}

#[test]
fn a_round_that_crashes_before_any_ack_checks_no_promise() {
    // The dry run's writes go through, and the round's are all refused.
    let writes = AtomicU32::new(0);
    let refuses = move |now: &Situation<'_>| {
        (now.action == "write" && writes.fetch_add(1, Ordering::SeqCst) >= 12)
            .then_some(Mishap::Print("no"))
    };
    let results = run_with(&["crash={by: kill, states: 1}"], refuses);
    assert!(results.reasons.contains(&Reason::NoAckChecked), "{:?}", results.reasons);
}

#[test]
fn a_target_that_acknowledges_nothing_once_space_is_back_has_not_passed() {
    let writes = AtomicU32::new(0);
    // The dry run has 12 writes, two more fit on the disk, and the next finds it full.
    let stays_broken = move |now: &Situation<'_>| {
        (now.action == "write" && writes.fetch_add(1, Ordering::SeqCst) >= 15)
            .then_some(Mishap::Print("no"))
    };
    let results = run_with(&["faults=[{disk_full: {free: 1KiB, then: free}}]"], stays_broken);
    assert_eq!(reason(results), Reason::NoAckAfterFault("space came back"));
}

#[test]
fn a_step_that_is_left_does_not_hide_why_the_workload_ended() {
    // Two records fit on the disk.
    let forgets = |now: &Situation<'_>| {
        (now.action == "dump" && now.records == 2 && !now.is_after_crash)
            .then_some(Mishap::Print(""))
    };
    let fault = "faults=[{disk_full: {free: 1KiB, then: restart}}]";
    for step in ["run: late", "promise_starts: true"] {
        let steps = format!("steps=[{{after_ops: 1000, {step}}}]");
        let reason = reason(run_with(&[fault, "workload.requests.ops=1000", &steps], forgets));
        assert!(matches!(reason, Reason::FailedAfterFault("space came back", _)), "{reason}");
    }
}

#[test]
fn a_fault_that_never_fires_has_tested_nothing() {
    let results = run_plain(&["faults=[{io_error: {on: read}}]"]);
    assert_eq!(reason(results), Reason::FaultNeverFired("io_error"));
}

#[test]
fn a_workload_needs_acks_and_changed_files() {
    let refused = reason(run_with(&[], always("write", Mishap::Print("no"))));
    assert!(matches!(refused, Reason::NothingAcknowledged(_)), "{refused}");
    assert_eq!(reason(run_plain(&["workload.requests.run=forgetful"])), Reason::NoFileChanged);
}

#[test]
fn a_target_that_refuses_most_writes_has_not_passed() {
    let refuses_from = |first: usize| {
        move |now: &Situation<'_>| {
            always("write", Mishap::Print("no \x1b[31mway\x1b[0m"))(now)
                .filter(|_| now.records >= first)
        }
    };
    let results = run_with(&["crash.write_after=false"], refuses_from(2));
    assert_eq!(results.operations.failed, 10);
    assert!(reason(results).to_string().starts_with("10 of 12 operations failed with no fault"));
    let few = run_with(&["crash.write_after=false"], refuses_from(11));
    assert_passes(&few);
    assert_eq!(
        few.notes,
        ["of 12 operations, 1 failed and 0 got no answer; the first error: no way"]
    );
}

#[test]
fn a_hang_that_no_second_try_shows_is_no_pass() {
    let hangs_at = |dumps: &'static [u32]| {
        let count = AtomicU32::new(0);
        move |now: &Situation<'_>| {
            after_crash("dump", Mishap::Hang)(now)
                .filter(|_| dumps.contains(&count.fetch_add(1, Ordering::SeqCst)))
        }
    };
    let sets = ["timeouts.check=500ms", "crash.write_after=false"];
    assert!(matches!(reason(run_with(&sets, hangs_at(&[0]))), Reason::HangVanished(_)));
}

#[test]
fn a_prefix_that_is_always_empty_is_no_pass() {
    let results = run_with(&["promise=prefix"], after_crash("dump", Mishap::Print("")));
    assert_eq!(reason(results), Reason::NothingSurvives);
}

#[test]
fn a_prefix_that_is_empty_after_data_was_synced_has_lost_it() {
    let wipes = |now: &Situation<'_>| {
        after_crash("dump", Mishap::Print(""))(now).filter(|_| now.records > 6)
    };
    assert_eq!(kinds(&run_with(&["promise=prefix"], wipes)), [Kind::LostAck]);
}

#[test]
fn a_volume_that_was_meant_to_be_used_and_is_not_is_no_pass() {
    let results = run_plain(&["volumes.logs={cache: ignores-flush}"]);
    assert_eq!(reason(results), Reason::VolumeUnused("logs".into(), "/data".into()));
    let plain = run_plain(&["volumes.logs={}"]);
    assert_passes(&plain);
    assert_eq!(plain.notes, ["the workload changed no file on the volume `logs`"]);
}

#[test]
fn a_workload_that_dies_with_no_fault_has_no_excuse() {
    let dies =
        |now: &Situation<'_>| always("write", Mishap::Fail(""))(now).filter(|_| now.records == 5);
    assert!(matches!(reason(run_with(&[], dies)), Reason::WorkloadFailed(_)));
}

#[test]
fn a_target_that_fails_without_a_crash_is_not_blamed_for_one() {
    for script in [always("check", Mishap::Fail("unwell")), always("dump", Mishap::Print("x 1"))] {
        assert!(matches!(reason(run_with(&[], script)), Reason::FailsWithoutCrash(_)));
    }
}

#[test]
fn a_machine_that_dies_is_replaced_but_not_for_ever() {
    let deaths = AtomicU32::new(0);
    let twice = move |now: &Situation<'_>| {
        after_crash("dump", Mishap::Die)(now).filter(|_| deaths.fetch_add(1, Ordering::SeqCst) < 2)
    };
    let results = run_with(&[], twice);
    assert_passes(&results);
    assert_eq!((results.retries, results.states.count()), (2, 8));

    let results = run_with(&[], after_crash("dump", Mishap::Die));
    assert_eq!(results.retries, 10, "five states were each tried on three machines");
    assert!(matches!(reason(results), Reason::Harness(text) if text.contains("machine has ended")));
}

#[test]
fn a_run_that_is_out_of_time_is_cut_short_and_no_pass() {
    let limits = RunLimits { deadline: Some(Instant::now()), ..RunLimits::default() };
    let results = run_within(&limits, &[], |_| None);
    assert!(results.is_cut_short());
    assert_eq!(reason(results), Reason::OutOfTime);
}

#[test]
fn cancelling_ends_a_run_that_waits_and_leaves_other_runs_alone() {
    let limits = RunLimits::default();
    let cancel = limits.cancel.clone();
    let cancels = move |now: &Situation<'_>| {
        after_crash("dump", Mishap::Hang)(now).inspect(|_| cancel.cancel())
    };
    assert_eq!(reason(run_within(&limits, &["timeouts.check=1h"], cancels)), Reason::Interrupted);
    assert_passes(&run_plain(&[]));
}
