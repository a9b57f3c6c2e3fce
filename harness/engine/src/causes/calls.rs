//! The causes of findings on posix volumes, where a state is a list of lost calls.

use std::collections::BTreeSet;
use std::time::Instant;

use crashfarm_config::settings::CrashBy;
use crashfarm_core::{
    Cause, CauseKind, CauseSearch, CrashCase, Diagnosis, Explained, FailingCase, Finding,
    FoundCause, Kind, Needs, RunResults, StateOfFinding, UnflushedPolicy, cause_signature,
};
use crashfarm_scenario::Scenario;

use super::experiments::Experiments;
use crate::Variation;
use crate::course::RunRequest;

/// The fixes are tried on as many states as the run had, within these bounds.
const TRIAL_STATES: std::ops::RangeInclusive<u64> = 20..=60;
/// A command with more events is not run again for the names that it makes up, which would double its
/// time and memory. No gate reads its signatures, and one flaw in many of its files is one cause anyway.
const COMMAND_EVENTS_MAX: usize = 50_000;
const STRICT_RULE: &str = "fsync(2) allows this loss. ext4 hides it: there, the fsync \
    of a new file also saves its name.";

/// A cause, with the states of the run that fail for it.
pub struct Traced {
    pub found: FoundCause,
    pub states: Vec<StateOfFinding>,
    /// The kinds of violation that it has shown.
    pub kinds: BTreeSet<Kind>,
    /// Whether it has shown after a crash in the setup or the first start.
    pub fails_in_creation: bool,
}

/// Makes a finding of each cause whose least state a new machine confirms.
pub fn explain_calls(experiments: &Experiments<'_>, alike: &[Finding]) -> Vec<Explained> {
    let explained =
        trace(experiments, alike, "").into_iter().filter_map(|Traced { found, states, .. }| {
            let least = experiments.confirmed(&found.least.case)?;
            let FailingCase { case, violation } = found.found.clone();
            let is_shrunk = least.case.state != case.state;
            let shrunk = is_shrunk.then(|| (least.case.state.clone(), least.violation.clone()));
            let finding = Finding { case, violation, shrunk, is_minimal: true, ..least };
            let is_strict = found.diagnosis.needs == Some(Needs::StrictPosix);
            let finding = with_cause(
                experiments.scenario,
                finding,
                (&found, found.diagnosis.cause.clone()),
                if is_strict { STRICT_RULE } else { "" },
            );
            Some(Explained { finding, states })
        });
    explained.collect()
}

/// Gives a finding a cause, with the calls of `found`. `evidence` is lines on how the two were matched.
pub fn with_cause(
    scenario: &Scenario,
    mut finding: Finding,
    (found, cause): (&FoundCause, Cause),
    evidence: &str,
) -> Finding {
    let text = &found.diagnosis.text;
    if cause.proven {
        finding.signature = cause_signature(&scenario.name, cause.kind, &found.family);
        (finding.sites, finding.other_paths) = (found.sites.clone(), found.other_paths());
    }
    if (cause.kind, found.diagnosis.needs) == (CauseKind::Unknown, Some(Needs::Kill)) {
        let why = "It shows even when the crash loses nothing, so no fsync can help. Look at \
                   the recovery itself, and at what the program keeps only in memory.";
        finding.diagnosis = Some(Diagnosis { needs: Some(Needs::Kill), ..Diagnosis::unknown(why) });
        return finding;
    }
    // For `check`, the headline and the few calls say it all.
    let is_plain = cause.proven && scenario.is_one_command();
    let sentence = if is_plain { String::new() } else { format!("{cause}\n") };
    let text = format!("{sentence}{text}\n{evidence}").trim_end().to_owned();
    finding.diagnosis = Some(Diagnosis { cause, text, needs: found.diagnosis.needs });
    finding
}

/// A recording with another seed, in which the program makes up other names.
fn record_again(experiments: &Experiments<'_>) -> Option<CrashCase> {
    let mut scenario = experiments.scenario.clone();
    (scenario.crash.states, scenario.crash.write_after) = (Some(1), false);
    let is_enough = |results: &RunResults| results.recorded.is_some();
    let variation = Variation {
        root: Some(experiments.root()),
        is_enough: Some(&is_enough),
        ..Variation::default()
    };
    let (seed, limits) = (experiments.facts.seed.derive("names"), &experiments.facts.limits);
    experiments
        .run_variant(RunRequest { scenario: &scenario, variation, seed, limits }, |_, _| {})
        .recorded
}

/// Traces the failing states of the findings to their causes. `complaint` is what a real filesystem's
/// failure has said, if they are to explain one.
pub fn trace(experiments: &Experiments<'_>, alike: &[Finding], complaint: &str) -> Vec<Traced> {
    let scenario = experiments.scenario;
    let findings = alike.iter().enumerate().filter(|(_, it)| it.violation.kind != Kind::Hang);
    let mut examples: Vec<(usize, StateOfFinding, &FailingCase)> = Vec::new();
    for (index, finding) in findings {
        let turns = finding.examples.iter().enumerate();
        examples.extend(turns.map(|(turn, (number, it))| (turn, (index, *number), it)));
    }
    examples.sort_by_key(|(turn, ..)| *turn);
    let leading = examples.partition_point(|(turn, ..)| *turn == 0);
    let is_command = scenario.is_one_command();
    let is_long = alike.iter().any(|it| it.case.recording.entries().len() > COMMAND_EVENTS_MAX);
    let wants_names = scenario.member_faults().is_none()
        && experiments.facts.traces_until.is_some()
        && !(is_command && is_long);
    let other = wants_names.then(|| record_again(experiments)).flatten();

    let search = CauseSearch {
        treatments: match scenario.crash.by {
            CrashBy::Process => &[UnflushedPolicy::Keep],
            _ => &scenario.crash.unflushed,
        },
        trial_states: scenario.usual_states().clamp(*TRIAL_STATES.start(), *TRIAL_STATES.end())
            as usize,
        batch: experiments.batch(),
        // A command is checked with a full disk only after it has been without one.
        is_fault_blamed: experiments.facts.is_fault_blamed || is_command,
        are_names_given: is_command,
        roots: &scenario.shown_roots(),
        ack: if is_command { "the command's exit" } else { "the ack" },
        other_recording: other.as_ref().map(|case| &case.recording),
        complaint,
        has_time: &|| Some(Instant::now()) < experiments.facts.traces_until,
    };

    let cases: Vec<&FailingCase> = examples.iter().map(|(.., case)| *case).collect();
    let traced = search
        .run(&cases, leading, &mut |cases| experiments.check_all(cases))
        .into_iter()
        .map(|found| {
            let shown = found.examples.iter().map(|&it| cases[it]);
            let shown = shown.chain([&found.found, &found.least]);
            let fails_in_creation = shown.clone().any(|it| it.case.phase.is_creation());
            let kinds = shown.map(|failing| failing.violation.kind).collect();
            let states = found.examples.iter().map(|&it| examples[it].1).collect();
            Traced { found, states, kinds, fails_in_creation }
        });
    traced.collect()
}
