//! Matching the violations of a real filesystem with the causes that the scenario shows on posix volumes.
//!
//! A cause is proven there only by an experiment on that filesystem. The first is on the failing state
//! itself, and tells which file has failed. If that leaves a doubt, the
//! scenario is recorded again on its own filesystem, while the guest makes the missing syncs: first
//! all of them, and then all but those of one cause. A state belongs to a cause if its violation then
//! comes and goes with that sync. Where no sync can help, it must fail with no torn write, unless
//! the cause is one. A state that only looks like the one cause that could explain it counts as untraced.

use std::collections::BTreeSet;

use crashfarm_config::settings::CrashBy;
use crashfarm_core::posix::ForcedSync;
use crashfarm_core::{
    Activity, CacheMode, Cause, CauseKind, CrashCase, Diagnosis, Explained, FailingCase, Finding,
    Kind, Needs, Phase, RunEvent, RunResults, StateOfFinding, Verdict, text,
};

use super::calls::{Traced, with_cause};
use super::disk::{
    FailedFile, failed_file, fails_with_no_tear, file_whose_losses_suffice, try_disks,
};
use super::experiments::Experiments;
use super::posix_rerun::{examples, has_second_crash, is_small_valued, narrowed};
use crate::Variation;
use crate::causes::posix_rerun::causes_on_posix;
use crate::course::RunRequest;

/// How many states a recording with forced syncs gets.
const STATES: u64 = 36;

const ONLY_CAUSE: &str = "The calls are those of a run on posix volumes, where nothing else gave this \
    violation. No experiment on the real filesystem has shown that they are its cause.";
const FILE_RESTORED: &str = "The calls are those of a run on posix volumes. On the real filesystem, this \
    violation goes away once that file is given what it has lost.";
const LOSSES_SUFFICE: &str = "The calls are those of a run on posix volumes. On the real filesystem, the \
    lost writes of that file alone give this violation.";
const NO_TEAR: &str = "The calls are those of a run on posix volumes, where nothing else gave this \
    violation. On the real filesystem it needs no torn write.";
const GONE_WITH_SYNC: &str = "The calls are those of a run on posix volumes. With that sync, the \
    violation no longer showed on the real filesystem either.";
const STAYS_ALONE: &str = "The calls are those of a run on posix volumes. This state is from a \
    recording on the real filesystem in which crashfarm made the syncs that other causes lack.";

/// A failing state of the run, and the causes that could explain it, by their indexes.
struct Doubtful {
    state: StateOfFinding,
    kind: Kind,
    causes: Vec<usize>,
}

/// The states of the real filesystem that match one cause.
#[derive(Default)]
struct Match {
    states: Vec<StateOfFinding>,
    /// How many of those no experiment has put down to it.
    untraced: u64,
    /// The experiment that has put the first of them down to it, if one has.
    evidence: Option<&'static str>,
    /// The file that has failed in the first of them, if that is known.
    path: Option<String>,
    /// What showed when every other cause was mended.
    alone: Option<Finding>,
}

impl Match {
    fn add(&mut self, state: StateOfFinding, evidence: &'static str) {
        self.states.push(state);
        if self.evidence.is_none() {
            self.states.rotate_right(1);
            self.evidence = Some(evidence);
        }
    }

    fn is_proven(&self) -> bool {
        self.alone.is_some() || self.evidence.is_some()
    }
}

fn could_explain(cause: &Traced, case: &CrashCase) -> bool {
    let has_phase = match cause.found.least.case.phase {
        Phase::Workload => true,
        Phase::Recovery { .. } => matches!(case.phase, Phase::Recovery { .. }),
        Phase::Setup | Phase::FirstStart => {
            case.phase.is_creation() || case.conditions.is_setup_unsynced
        }
    };
    has_phase && (cause.found.diagnosis.needs != Some(Needs::Fault) || case.follows_fault())
}

fn can_be_mended(cause: &Traced) -> bool {
    !cause.found.forced_syncs.is_empty()
}

/// Returns the causes, and notes for the run. A finding that no cause explains gets what the
/// experiments on its own disks can tell.
pub fn explain_disks(
    experiments: &Experiments<'_>,
    alike: &mut [Finding],
) -> (Vec<Explained>, Vec<String>) {
    let mut volumes = experiments.scenario.volumes.iter();
    if let Some((name, _)) = volumes.find(|(_, it)| it.cache == CacheMode::IgnoresFlush) {
        let why = format!(
            "The disk of /{name} ignores flushes, so no sync there can keep data safe. Run \
                 without `cache: ignores-flush` to learn whether the target has a bug of its own."
        );
        alike.iter_mut().for_each(|it| it.diagnosis = Some(Diagnosis::unknown(&why)));
        return Default::default();
    }
    if alike.iter().all(|finding| finding.violation.kind == Kind::Hang) {
        return Default::default();
    }
    let on_posix = causes_on_posix(experiments, alike);
    let causes = on_posix.as_deref().unwrap_or_default();
    let (mut explained, mut unshown) = (Vec::new(), Vec::new());
    for (cause, matched) in causes.iter().zip(match_causes(experiments, causes, alike)) {
        match exhibit(experiments, &matched, alike) {
            Some((finding, evidence)) => {
                let Cause { kind, path, proven } = cause.found.diagnosis.cause.clone();
                let proven = proven && evidence != ONLY_CAUSE;
                let cause = (&cause.found, Cause { kind, path: matched.path.or(path), proven });
                let finding = with_cause(experiments.scenario, finding, cause, evidence);
                let finding = Finding { untraced: matched.untraced, ..finding };
                explained.push(Explained { finding, states: matched.states });
            }
            None => unshown.push(cause),
        }
    }
    let is_explained = |index| explained.iter().flat_map(|it| &it.states).any(|it| it.0 == index);
    for (_, finding) in alike.iter_mut().enumerate().filter(|(index, _)| !is_explained(*index)) {
        let suspects = causes.iter().filter(|cause| could_explain(cause, &finding.case));
        try_disks(experiments, finding, &suspects.collect::<Vec<_>>(), on_posix.as_ref().err());
    }
    let note = |cause: &Traced| {
        let cause = &cause.found.diagnosis.cause;
        let path = text::one_line(cause.path.as_ref()?);
        Some(format!("`fs: posix` also shows a loss that fsync(2) allows: {}, {path}", cause.kind))
    };
    let notes = unshown.into_iter().filter(|_| !explained.is_empty()).filter_map(note).collect();
    (explained, notes)
}

/// The state that stands for a cause, and how it was matched with that.
fn exhibit(
    experiments: &Experiments<'_>,
    matched: &Match,
    alike: &[Finding],
) -> Option<(Finding, &'static str)> {
    if let Some(alone) = &matched.alone {
        return Some((alone.clone(), STAYS_ALONE));
    }
    let &(index, number) = matched.states.first()?;
    let finding = match alike[index].examples.iter().find(|it| it.0 == number)? {
        _ if alike[index].first_at() == number => alike[index].clone(),
        (_, failing) => experiments.confirmed(&failing.case)?,
    };
    Some((finding, matched.evidence.unwrap_or(ONLY_CAUSE)))
}

/// The only cause of the file that has failed in a finding's own state, with the path of that, and
/// the evidence.
fn cause_of_failed_file(
    experiments: &Experiments<'_>,
    causes: &[Traced],
    finding: &Finding,
) -> Option<(usize, String, &'static str)> {
    let (scenario, case) = (experiments.scenario, &finding.case);
    let possible = Vec::from_iter(causes.iter().enumerate().filter(|it| could_explain(it.1, case)));
    let is_suspect =
        |volume, path: &str| possible.iter().any(|it| it.1.found.concerns(volume, path));
    let within_volume = |path: &str| {
        scenario.mount_points().iter().enumerate().find_map(|(volume, root)| {
            let path = path.strip_prefix(root)?.strip_prefix('/')?.to_owned();
            Some(FailedFile { volume, path, is_blank: false, is_missing: false })
        })
    };
    let by_tear = || {
        possible.iter().find(|it| it.1.found.is_tear())?;
        let is_suspect =
            |path: &str| within_volume(path).is_some_and(|it| is_suspect(it.volume, &it.path));
        let path = file_whose_losses_suffice(experiments, finding, is_suspect)?;
        Some((within_volume(&path)?, LOSSES_SUFFICE))
    };
    let restored = possible.first().and_then(|_| failed_file(experiments, finding, is_suspect));
    let (file, evidence) = restored.map(|it| (it, FILE_RESTORED)).or_else(by_tear)?;
    let needs_tear = !fails_with_no_tear(experiments, case);
    let fitting = possible.iter().filter(|(_, Traced { found, .. })| {
        let is_of_name = found.diagnosis.cause.kind == CauseKind::NameNotSynced;
        let is_of_bytes = found.diagnosis.cause.kind == CauseKind::NotSynced;
        found.concerns(file.volume, &file.path)
            && !(file.is_blank && is_of_name || file.is_missing && is_of_bytes)
            && (found.is_tear() || !needs_tear)
    });
    let [&(index, _)] = Vec::from_iter(fitting)[..] else { return None };
    let path = text::shown_path(&scenario.shown_roots()[file.volume], &file.path);
    Some((index, path, evidence))
}

/// Returns one match for each cause.
fn match_causes(experiments: &Experiments<'_>, causes: &[Traced], alike: &[Finding]) -> Vec<Match> {
    let mut matches: Vec<Match> = causes.iter().map(|_| Match::default()).collect();
    let (mut doubtful, mut alone) = (Vec::new(), Vec::new());
    let are_values_small = records_small_values(experiments, alike);
    for (index, finding) in alike.iter().enumerate() {
        let shown = cause_of_failed_file(experiments, causes, finding);
        let rest = &finding.examples[usize::from(shown.is_some())..];
        if let Some((cause, path, evidence)) = shown {
            matches[cause].add((index, finding.first_at()), evidence);
            matches[cause].path.get_or_insert(path);
        }
        for (number, failing) in rest {
            let (state, kind) = ((index, *number), finding.violation.kind);
            let possible = (0..causes.len()).filter(|&it| {
                let cause = &causes[it];
                // A flaw of the workload may be there in the creation too, but only an experiment tells.
                could_explain(cause, &failing.case)
                    && (cause.fails_in_creation || !failing.case.phase.is_creation())
            });
            let mut possible: Vec<usize> = possible.collect();
            if possible.iter().any(|&it| causes[it].kinds.contains(&kind)) {
                // No recording could tell more of a cause that no sync mends.
                possible
                    .retain(|&it| can_be_mended(&causes[it]) || causes[it].kinds.contains(&kind));
            }
            match possible {
                none if none.is_empty() => {}
                one if one.len() == 1 && fits(experiments, &causes[one[0]], failing) => {
                    alone.push((one[0], state, failing));
                }
                // No recording with forced syncs will be like it.
                _ if are_values_small && !is_small_valued(&failing.case) => {}
                causes => doubtful.push(Doubtful { state, kind, causes }),
            }
        }
    }
    let is_gated = experiments.facts.traces_until.is_some();
    let lacks_proof =
        |cause: usize, matches: &[Match]| is_gated || matches[cause].evidence.is_none();
    let is_wanted = !doubtful.is_empty()
        || alone.iter().any(|it| can_be_mended(&causes[it.0]) && lacks_proof(it.0, &matches));
    // For a stored finding, making the disks would run the host's mkfs with a stranger's options.
    let control = (is_wanted && !experiments.facts.is_stored && causes.iter().any(can_be_mended))
        .then(|| {
            (experiments.facts.observer)(&RunEvent::Doing(Activity::ForcingSyncs));
            record_with_syncs(experiments, causes, None, alike, &BTreeSet::new())
        });
    let control = control.flatten();
    for (index, state, FailingCase { case, violation }) in alone {
        let cause = &causes[index];
        let evidence = match &control {
            _ if cause.found.is_tear() => matches[index].evidence.filter(|_| is_gated),
            _ if !can_be_mended(cause) => (lacks_proof(index, &matches)
                && fails_with_no_tear(experiments, case))
            .then_some(NO_TEAR),
            Some(left) => {
                left.iter().all(|it| it.violation.kind != violation.kind).then_some(GONE_WITH_SYNC)
            }
            None => None,
        };
        match evidence {
            Some(evidence) => matches[index].add(state, evidence),
            None => matches[index].states.push(state),
        }
        matches[index].untraced += u64::from(evidence.is_none());
    }
    if let Some(control) = control.filter(|_| !doubtful.is_empty()) {
        settle(experiments, &doubtful, (causes, control), alike, &mut matches);
    }
    matches
}

/// Whether the recordings with forced syncs leave out large values, which are slow in a guest. A gate
/// needs them if any state had them.
fn records_small_values(experiments: &Experiments<'_>, findings: &[Finding]) -> bool {
    let has_small =
        |it: &Finding| it.examples.iter().any(|(_, failing)| is_small_valued(&failing.case));
    match experiments.facts.traces_until {
        Some(_) => examples(findings).all(is_small_valued),
        None => findings.iter().all(has_small),
    }
}

/// Whether the only cause that could explain a state needs no further experiment.
fn fits(experiments: &Experiments<'_>, cause: &Traced, failing: &FailingCase) -> bool {
    cause.kinds.contains(&failing.violation.kind)
        || cause.found.is_fix_safe && fails_with_no_tear(experiments, &failing.case)
}

/// `control` is what has shown with every cause mended.
fn settle(
    experiments: &Experiments<'_>,
    doubtful: &[Doubtful],
    (causes, control): (&[Traced], Vec<Finding>),
    alike: &[Finding],
    matches: &mut [Match],
) {
    let stubborn: BTreeSet<Kind> = control.iter().map(|it| it.violation.kind).collect();
    for finding in control {
        let left =
            |&it: &usize| !can_be_mended(&causes[it]) && could_explain(&causes[it], &finding.case);
        if let [only] = (0..causes.len()).filter(left).collect::<Vec<_>>()[..] {
            matches[only].alone.get_or_insert(finding);
        }
    }
    let suspects_of = |Doubtful { kind, causes: possible, .. }: &Doubtful| -> Vec<usize> {
        let fits = |&&it: &&usize| can_be_mended(&causes[it]) != stubborn.contains(kind);
        possible.iter().filter(fits).copied().collect()
    };
    for state in doubtful {
        match suspects_of(state)[..] {
            [only] if can_be_mended(&causes[only]) => {
                matches[only].add(state.state, GONE_WITH_SYNC)
            }
            _ => {}
        }
    }
    let open: BTreeSet<usize> = doubtful.iter().flat_map(suspects_of).collect();
    for index in open.into_iter().filter(|&it| can_be_mended(&causes[it])) {
        if !matches[index].is_proven() {
            let found = record_with_syncs(experiments, causes, Some(index), alike, &stubborn);
            let mut found = found.into_iter().flatten();
            matches[index].alone = found.find(|it| !stubborn.contains(&it.violation.kind));
        }
    }
    for state in doubtful {
        if matches.iter().all(|matched| !matched.states.contains(&state.state)) {
            let shown = suspects_of(state).into_iter().filter(|&it| matches[it].is_proven());
            let likeliest = shown.min_by_key(|&it| !causes[it].kinds.contains(&state.kind));
            likeliest.into_iter().for_each(|it| matches[it].states.push(state.state));
        }
    }
}

/// Runs the scenario with every cause mended, or every cause `but` one. That run ends at the
/// first violation that is not of a `known` kind.
fn record_with_syncs(
    experiments: &Experiments<'_>,
    causes: &[Traced],
    but: Option<usize>,
    alike: &[Finding],
    known: &BTreeSet<Kind>,
) -> Option<Vec<Finding>> {
    let mended = causes.iter().enumerate().filter(|(index, _)| Some(*index) != but);
    let forced: Vec<ForcedSync> =
        mended.flat_map(|(_, cause)| cause.found.forced_syncs.clone()).collect();
    let mut scenario = narrowed(experiments.scenario, alike);
    if experiments.scenario.crash.by != CrashBy::PowerCut || scenario.usual_states() > STATES {
        scenario.crash.states = Some(STATES);
    }
    let is_enough = |results: &RunResults| {
        but.is_some() && results.findings.iter().any(|it| !known.contains(&it.violation.kind))
    };
    let variation = Variation {
        root: Some(experiments.root()),
        has_only_small_values: records_small_values(experiments, alike),
        forced_syncs: &forced,
        has_second_crashes: Some(has_second_crash(alike)),
        is_enough: Some(&is_enough),
        like: None,
    };
    let request = RunRequest {
        scenario: &scenario,
        variation,
        seed: experiments.facts.seed,
        limits: &experiments.facts.limits,
    };
    let results = (!experiments.is_over()).then(|| experiments.run_variant(request, |_, _| {}))?;
    (results.verdict() != Verdict::Inconclusive).then_some(results.findings)
}
