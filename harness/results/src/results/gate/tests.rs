//! The gate, on runs that are written out.

use crashfarm_core::{Cause, CauseKind, Kind, Site};

use super::*;
use crate::results::plan::tests::plan;
use crate::results::summary::tests::entry;

/// A violation of the scenario `a`. A finding is `PATH:SYMPTOMS` if a missing fsync of the file is
/// its proven cause, `?:SYMPTOMS` if its cause is unknown, and `SYMPTOM` in the first release.
fn run(seed: u64, findings: &[&str]) -> RunEntry {
    let verdict = if findings.is_empty() { Verdict::Pass } else { Verdict::Violation };
    let mut run = entry("a", seed, verdict, findings);
    for (finding, text) in run.findings.iter_mut().zip(findings) {
        let Some((path, symptoms)) = text.split_once(':') else { continue };
        finding.symptoms = symptoms.split(',').map(str::to_owned).collect();
        let proven = path != "?";
        let kind = if proven { CauseKind::NotSynced } else { CauseKind::Unknown };
        finding.signature = if proven { path.to_owned() } else { finding.symptoms[0].clone() };
        finding.cause = Some(Cause { kind, path: proven.then(|| path.to_owned()), proven });
    }
    run
}

fn against(earlier: &[&str]) -> Gate {
    Gate { baseline: Some(Baseline::new(vec![run(1, earlier)])), fail_on: FailOn::New }
}

fn plan_knowing(globs: &[&str]) -> RunPlan {
    let bug = |glob: &&str| KnownBug {
        cause: CauseKind::NotSynced,
        path: (*glob).to_owned(),
        why: String::new(),
        rare: glob.contains("rare"),
    };
    let mut plan = plan(&["a"], None);
    plan.scenarios[0].known = globs.iter().map(bug).collect();
    plan
}

fn summary(gate: &Gate, globs: &[&str], runs: Vec<RunEntry>) -> Summary {
    gate.summary(&plan_knowing(globs), runs.into_iter(), true, Vec::new())
}

#[test]
fn a_finding_is_known_by_its_cause_and_one_without_is_never_excused() {
    for (earlier, finding, is_known, is_excused) in [
        (&["/log:lost"][..], "/log:lost,empty", true, true),
        (&["/log:lost"], "/index:lost", false, false),
        (&["/log:lost", "?:empty"], "/index:empty", false, false),
        (&["/log:lost", "/index:empty"], "?:empty", false, false),
        (&["lost", "empty"], "/log:lost,empty", false, false),
        (&["lost"], "?:lost", true, false),
        (&["?:lost"], "?:lost,empty", false, false),
        (&["/log:lost"], "lost", false, false),
        (&[], "/log:lost", false, false),
    ] {
        let judged = against(earlier).judge(&plan_knowing(&[]), run(2, &[finding]));
        let novelty = if is_known { Novelty::Known } else { Novelty::New };
        let got = (judged.findings[0].novelty, judged.as_expected);
        assert_eq!(got, (Some(novelty), is_excused), "{finding} against {earlier:?}");
    }
}

#[test]
fn the_sites_of_all_the_baselines_seeds_count_and_those_of_other_scenarios_do_not() {
    let with_sites = |seed, calls: &[(&str, bool)]| {
        let mut run = run(seed, &["/log:lost"]);
        let site = |&(call, failed): &(&str, bool)| Site {
            call: call.to_owned(),
            function: None,
            during: None,
            before: None,
            failed,
        };
        run.findings[0].sites = calls.iter().map(site).collect();
        run
    };
    let other = RunEntry { name: "b".to_owned(), ..with_sites(1, &[("delete", true)]) };
    let runs = vec![
        with_sites(1, &[("put", true), ("open", false)]),
        with_sites(2, &[("compact", true)]),
        other,
    ];
    let baseline = Baseline::new(runs);
    let has = |calls: &[(&str, bool)]| baseline.has("a", &with_sites(3, calls).findings[0]);
    assert!(has(&[("put", true), ("compact", true), ("open", true), ("close", false)]));
    assert!(!has(&[("put", true), ("delete", true)]));
}

#[test]
fn without_fail_on_new_a_finding_of_the_baseline_is_known_and_fails() {
    let gate = Gate { fail_on: FailOn::Any, ..against(&["/log:lost"]) };
    let judged = gate.judge(&plan_knowing(&[]), run(2, &["/log:lost"]));
    assert_eq!((judged.findings[0].novelty, judged.as_expected), (Some(Novelty::Known), false));
}

#[test]
fn known_excuses_only_a_proven_cause_of_its_type_and_path() {
    let passes = |run| Gate::default().judge(&plan_knowing(&["/kv/*"]), run).as_expected;
    assert!(passes(run(1, &["/kv/a:lost", "/kv/b:empty"])));
    for findings in [&["/kv/a:lost", "/log:lost"][..], &["/kv/a/b:lost"], &["?:lost"], &["lost"]] {
        assert!(!passes(run(1, findings)), "{findings:?}");
    }
    let changes: [fn(&mut Cause); 2] =
        [|it| it.proven = false, |it| it.kind = CauseKind::NotAtomic];
    for change in changes {
        let mut other = run(1, &["/kv/a:lost"]);
        change(other.findings[0].cause.as_mut().unwrap());
        assert!(!passes(other));
    }
    let missed = RunEntry { expect: Expect::Kinds(vec![Kind::Hang]), ..run(1, &["/kv/a:lost"]) };
    assert!(!passes(missed));
}

#[test]
fn known_must_list_every_file_of_a_finding() {
    let mut both = run(1, &["/table:lost"]);
    both.findings[0].other_paths = vec!["/index".into()];
    for (globs, passes) in [
        (&["/table"][..], false),
        (&["/index"], false),
        (&["/index", "/table"], true),
        (&["/*"], true),
    ] {
        let summary = summary(&Gate::default(), globs, vec![both.clone()]);
        let run = &summary.scenarios[0];
        assert_eq!((run.as_expected, run.notes.is_empty()), (passes, passes), "{globs:?}");
        assert!(summary.known_gone.is_empty(), "{globs:?}");
    }
}

#[test]
fn a_run_with_only_known_findings_and_a_doubt_is_inconclusive() {
    let ending = |findings, doubts| {
        let run = RunEntry { doubts, ..run(1, findings) };
        let judged = against(&["/log:lost"]).judge(&plan_knowing(&[]), run);
        (judged.verdict, judged.as_expected, judged.is_settled(), judged.reasons)
    };
    let doubt = vec!["the fault never fired".to_owned()];
    assert_eq!(ending(&["/log:lost"], Some(vec![])), (Verdict::Violation, true, true, vec![]));
    let doubted = ending(&["/log:lost"], Some(doubt.clone()));
    assert_eq!(doubted, (Verdict::Inconclusive, false, false, doubt.clone()));
    assert_eq!(ending(&["/log:lost"], None).0, Verdict::Inconclusive);
    assert_eq!(ending(&["/new:lost"], Some(doubt)), (Verdict::Violation, false, true, vec![]));
}

#[test]
fn a_finding_is_gone_only_if_it_could_have_shown_and_nothing_may_be_it() {
    let gate = against(&["/log:lost", "/index:empty"]);
    let gone = |summary: Summary| {
        let of_baseline = summary.gone.into_iter().map(|old| old.signature);
        of_baseline
            .chain(summary.known_gone.into_iter().map(|old| old.known.path))
            .collect::<Vec<_>>()
    };
    let after = |runs| gone(summary(&gate, &["/l*", "/rare"], runs));
    assert_eq!(after(vec![run(2, &[])]), ["/log", "/index", "/l*"]);
    assert_eq!(after(vec![run(2, &[]), run(3, &["/log:lost,empty"])]), ["/index"]);
    assert_eq!(after(vec![run(2, &["?:lost"])]), ["/index"]);
    assert!(after(vec![entry("a", 2, Verdict::Inconclusive, &[])]).is_empty());
    let doubts = Some(vec!["it ended early".to_owned()]);
    assert!(after(vec![RunEntry { doubts, ..run(2, &["/new:hang"]) }]).is_empty());
    let unfinished =
        gate.summary(&plan_knowing(&["/l*"]), [run(2, &[])].into_iter(), false, vec![]);
    assert!(gone(unfinished).is_empty());
}

#[test]
fn the_run_that_the_budget_cuts_short_is_left_out_unless_it_has_something_new() {
    let doubts = Some(vec!["the budget ran out".to_owned()]);
    let cut = |finding| RunEntry { cut_short: true, doubts: doubts.clone(), ..run(2, &[finding]) };
    let kept = |last| {
        let summary = summary(&Gate::default(), &["/log"], vec![run(1, &["/log:lost"]), cut(last)]);
        assert_eq!(summary.notes.len() + summary.scenarios.len(), 2);
        summary.scenarios.iter().map(|run| run.as_expected).collect::<Vec<_>>()
    };
    assert_eq!(["/log:empty", "?:lost"].map(kept), [[true], [true]]);
    assert_eq!(["/index:lost", "?:empty"].map(kept), [[true, false], [true, false]]);
    let alone = summary(&Gate::default(), &["/log"], vec![cut("/log:lost")]);
    assert_eq!(alone.gaps, ["a had no run to its end within the budget"]);
}

#[test]
fn a_second_try_with_only_known_findings_does_not_undo_a_new_one() {
    let mut second = run(1, &["/log:lost"]);
    second.keep_findings_of(RunEntry { cut_short: true, ..run(1, &["?:lost", "/index:empty"]) });
    let signatures: Vec<&str> = second.findings.iter().map(|it| &*it.signature).collect();
    assert_eq!(signatures, ["/log", "/index"]);
    assert!(!Gate::default().judge(&plan_knowing(&["/log"]), second).as_expected);
}
