//! Verdicts of runs whose states are written out.

use std::sync::Arc;

use super::event::{JudgedState, RunEvent, WorkloadReport};
use super::fault::{Effect, FaultReport};
use super::finding::{Finding, signature};
use super::operations::Operations;
use super::reason::Reason;
use super::regroup::{Explained, regroup};
use super::results::{RunResults, Verdict};
use crate::case::CrashCase;
use crate::history::{History, Op, OpEnd, OpOutcome};
use crate::judge::{Stakes, Violation};
use crate::state::{CrashState, Loss};
use crate::timeline::{Event, Mark, Position, TimedEvent, Timeline};
use crate::words::{Expect, Kind, Promise};

/// A case whose history has one operation, which is acknowledged at position 1.
fn case(cut: usize) -> CrashCase {
    let end = Some(OpEnd { at: Position(1), outcome: OpOutcome::Acked });
    let writes = [("k".to_owned(), Some("v".to_owned()))].into();
    let op = Op {
        client: String::new(),
        writes,
        tried: Position(0),
        end,
        read_at: None,
        saved_at: None,
    };
    CrashCase::new(
        crate::DiskRecording::new(&[], Vec::new(), Vec::new()).into(),
        Arc::new(History { ops: vec![op], ..History::default() }),
        CrashState::of_disks(Position(cut), Vec::new()),
    )
}

fn add(results: &mut RunResults, case: &CrashCase, violations: &[(Kind, &str)]) {
    let violations = violations.iter().map(|&(kind, summary)| Violation::new(kind, summary, ""));
    let stakes = Stakes::of(&case.history, Promise::Durable, case.state.cut, None);
    let judged = JudgedState { violations: violations.collect(), stakes, ..JudgedState::default() };
    results.apply(RunEvent::Checked(case.clone(), judged.into()));
}

fn add_faults(results: &mut RunResults, faults: Vec<FaultReport>, unexplained: Option<Reason>) {
    let (is_round, first_refusal, output, notes) = Default::default();
    let report = WorkloadReport {
        case: case(2),
        is_round,
        faults,
        unexplained,
        first_refusal,
        output,
        notes,
    };
    results.apply(RunEvent::Recorded(report.into()));
}

#[test]
fn operations_that_a_fault_cuts_off_are_excused() {
    let doubts = |last: Event| {
        let events = [Event::Try { op: 0 }, Event::Try { op: 1 }, last];
        let timeline = Timeline::new(events.map(|event| TimedEvent { micros: 0, event }).into());
        let ops = [0, 1].map(|at| Op::new("", Default::default(), Position(at))).into();
        let mut operations = Operations::default();
        operations.add(&timeline, &History { ops, ..History::default() }, false);
        operations.doubts(Promise::Durable).count()
    };
    assert_eq!(doubts(Event::Mark(Mark::OutOfSpace { volume: 0 })), 0);
    assert_eq!(doubts(Event::Mark(Mark::End)), 1);
}

fn fault(fired: u64, effect: Option<Effect>) -> Vec<FaultReport> {
    vec![FaultReport {
        fault: "disk_full",
        volume: None,
        fired,
        effect,
        evidence: None,
        files: Default::default(),
    }]
}

#[test]
fn a_pass_needs_a_state_that_had_an_ack_to_honour() {
    let verdict = |cuts: &[usize]| {
        let mut results = RunResults::new("s", Promise::Durable, Expect::Pass);
        cuts.iter().for_each(|&cut| add(&mut results, &case(cut), &[]));
        results.finish();
        (results.verdict(), results.reasons)
    };
    assert_eq!(verdict(&[]), (Verdict::Inconclusive, vec![Reason::NoAckChecked]));
    assert_eq!(verdict(&[1]), (Verdict::Inconclusive, vec![Reason::NoAckChecked]));
    assert_eq!(verdict(&[1, 2]), (Verdict::Pass, vec![]));
}

#[test]
fn an_ack_counts_once_however_many_states_honour_it() {
    let (mut results, first, second) = (RunResults::default(), case(2), case(2));
    [&first, &first, &second].into_iter().for_each(|case| add(&mut results, case, &[]));
    assert_eq!((results.acks.acks_before_cuts(), results.acks.acks_at_stake()), (2, 2));
}

/// A case at the end of these acknowledged writes of one key, each announced by a script.
fn case_after(values: &[Option<&str>]) -> CrashCase {
    let op = |(index, value): (usize, &Option<&str>)| Op {
        client: String::new(),
        writes: [("k".to_owned(), value.map(str::to_owned))].into(),
        tried: Position(2 * index),
        end: Some(OpEnd { at: Position(2 * index + 1), outcome: OpOutcome::Acked }),
        read_at: None,
        saved_at: None,
    };
    let ops = values.iter().enumerate().map(op).collect();
    let history = Arc::new(History { ops, reported_by_guest: true, ..History::default() });
    CrashCase { history, ..case(2 * values.len()) }
}

#[test]
fn an_ack_that_was_overwritten_before_the_cut_is_not_at_stake() {
    let mut results = RunResults::default();
    add(&mut results, &case_after(&[Some("1"), Some("2"), Some("3")]), &[]);
    assert_eq!((results.acks.acks_before_cuts(), results.acks.acks_at_stake()), (3, 1));
}

#[test]
fn a_script_that_ends_as_it_began_could_lose_everything_and_is_no_pass() {
    let (mut results, emptied) = (RunResults::default(), case_after(&[Some("1"), None]));
    let at = |cut| emptied.with_state(CrashState::of_disks(Position(cut), Vec::new()));
    [2, 4].into_iter().for_each(|cut| add(&mut results, &at(cut), &[]));
    results.finish();
    assert_eq!(
        (results.acks.acks_at_stake(), results.reasons),
        (0, vec![Reason::TotalLossIsLegal])
    );
}

#[test]
fn a_fault_must_fire_in_some_recording() {
    let reasons = |fired: [u64; 2]| {
        let mut results = RunResults::default();
        fired.into_iter().for_each(|fired| add_faults(&mut results, fault(fired, None), None));
        add(&mut results, &case(2), &[]);
        results.finish();
        results.reasons
    };
    assert_eq!(reasons([0, 0]), [Reason::FaultNeverFired("disk_full")]);
    assert_eq!(reasons([1, 0]), []);
}

#[test]
fn a_violation_outranks_every_doubt_and_explains_what_went_wrong_after_a_fault() {
    let finished = |violations: &[(Kind, &str)]| {
        let mut results = RunResults::default();
        add_faults(
            &mut results,
            fault(1, Some(Effect::Stopped)),
            Some(Reason::NoAckAfterFault("x")),
        );
        add(&mut results, &case(2), violations);
        results.finish();
        (results.verdict(), results.reasons)
    };
    assert_eq!(finished(&[]), (Verdict::Inconclusive, vec![Reason::NoAckAfterFault("x")]));
    assert_eq!(finished(&[(Kind::LostAck, "")]), (Verdict::Violation, vec![]));
}

#[test]
fn a_run_with_a_finding_keeps_the_doubts_that_a_pass_would_have_had() {
    let doubts = |kind, change: fn(&mut RunResults)| {
        let mut results = RunResults::default();
        add(&mut results, &case(2), &[(kind, "")]);
        assert!(results.doubts().contains(&Reason::StatesUntraced(1)));
        let cause = crate::Cause { kind: crate::CauseKind::NotSynced, path: None, proven: true };
        results.findings[0].diagnosis =
            Some(crate::Diagnosis { cause, needs: None, text: String::new() });
        change(&mut results);
        results.finish();
        assert_eq!((results.verdict(), &results.reasons), (Verdict::Violation, &vec![]));
        results.doubts()
    };
    assert_eq!(doubts(Kind::LostAck, |_| ()), []);
    assert_eq!(doubts(Kind::Hang, |_| ()), [Reason::EndedAtHang]);
    assert_eq!(doubts(Kind::LostAck, |it| it.has_failed_fast = true), [Reason::FailedFast]);
    let unfired = doubts(Kind::LostAck, |it| add_faults(it, fault(0, None), None));
    assert_eq!(unfired, [Reason::FaultNeverFired("disk_full")]);

    const SILENT: Reason = Reason::NoAckAfterFault("x");
    let unblamed = doubts(Kind::LostAck, |it| add_faults(it, fault(1, None), Some(SILENT)));
    assert_eq!(unblamed, [SILENT]);
    let blamed = doubts(Kind::LostAck, |it| {
        add_faults(it, fault(1, Some(Effect::LostData)), Some(SILENT));
    });
    assert_eq!(blamed, []);
}

#[test]
fn only_the_expected_kind_decides_a_run_that_expects_kinds() {
    let mut results = RunResults::new("s", Promise::Durable, Expect::Kinds(vec![Kind::LostAck]));
    add(&mut results, &case(2), &[(Kind::Corrupt, "")]);
    assert!(!results.is_decided() && !results.is_as_expected());
    add(&mut results, &case(2), &[(Kind::LostAck, "")]);
    assert!(results.is_decided() && results.is_as_expected() && !results.must_stop());
    add(&mut results, &case(2), &[(Kind::Hang, "")]);
    assert!(results.must_stop());
}

#[test]
fn findings_of_one_kind_are_capped_and_all_are_counted() {
    let mut results = RunResults::default();
    for summary in ["a", "b", "a", "c", "d", "e", "f"] {
        add(&mut results, &case(2), &[(Kind::Corrupt, summary)]);
    }
    let counts: Vec<_> = results.findings.iter().map(|it| (it.first_at(), it.count())).collect();
    assert_eq!(counts, [(1, 2), (2, 1), (4, 1), (5, 3)]);
}

#[test]
fn a_finding_keeps_fewer_examples_if_they_lose_many_calls() {
    for (calls, kept) in [(10, 20), (160_000, 2)] {
        let (mut results, mut case) = (RunResults::default(), case(2));
        case.state = CrashState::of_calls(
            case.state.cut,
            (0..calls).map(|at| (Position(at), Loss::Whole)).collect(),
        );
        (0..20).for_each(|_| add(&mut results, &case, &[(Kind::Corrupt, "a")]));
        let finding = &results.findings[0];
        assert_eq!((finding.examples.len(), finding.count()), (kept, 20));
    }
}

#[test]
fn a_signature_ignores_numbers_and_paths_and_is_that_of_the_first_release() {
    let of = |kind, summary| signature("markers", &Violation::new(kind, summary, ""));
    assert_eq!(of(Kind::LostAck, "3 rows"), "449ce62fdf0f3a62");
    assert_eq!(of(Kind::Corrupt, "bad page 7 in /a/b"), of(Kind::Corrupt, "bad page 9 in /c"));
    assert_ne!(of(Kind::Corrupt, "bad page"), of(Kind::Corrupt, "bad index"));
}

#[test]
fn an_error_keeps_the_reason_that_it_was_made_from() {
    assert_eq!(Reason::from(anyhow::Error::from(Reason::OutOfMemory)), Reason::OutOfMemory);
    let other = anyhow::anyhow!("no space").context("recording");
    assert_eq!(Reason::from(other), Reason::Harness("recording: no space".to_owned()));
}

#[test]
fn findings_are_regrouped_by_cause_and_no_failing_state_is_lost() {
    let mut results = RunResults::new("s", Promise::Durable, Expect::Pass);
    let (lost, phantom) = (Kind::LostAck, Kind::Phantom);
    for kind in [lost, lost, phantom, lost, lost, Kind::NoStart] {
        add(&mut results, &case(2), &[(kind, "text")]);
    }
    let alike = results.findings;
    let cause = |name: &str, states: &[(usize, u64)]| Explained {
        finding: Finding { signature: name.to_owned(), ..alike[0].clone() },
        states: states.to_vec(),
    };
    let causes = vec![
        cause("rare", &[(0, 1)]),
        cause("common", &[(0, 2), (0, 4), (1, 3)]),
        cause("new", &[]),
    ];
    let findings = regroup(alike.clone(), causes, 6);

    let states = Vec::from_iter(findings.iter().map(|it| Vec::from_iter(it.states.clone())));
    assert_eq!(states, [vec![1], vec![2, 3, 4, 5], vec![7], vec![6]]);
    assert_eq!(findings[1].symptoms.len(), 2);
    assert_eq!(findings[3].signature, alike[2].signature);
}
