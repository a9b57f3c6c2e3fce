//! Which findings are new, known or gone, and which of them fail the results.
//!
//! The journal holds each run as it ended. The gate is applied to copies, so `merge` and a resumed
//! night judge every run by the baseline and the `--fail-on` that they are given.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crashfarm_config::settings::KnownBug;
use crashfarm_core::{Cause, Expect, Verdict, text};
use crashfarm_scenario::Scenario;

use super::baseline::Baseline;
use super::plan::RunPlan;
use super::summary::{FindingEntry, GoneBug, GoneFinding, Novelty, RunEntry, Summary};

const DOUBTS_NOT_RECORDED: &str = "an earlier crashfarm made this run, and did not record whether \
    it would have passed without its findings; run it again";

/// Which findings fail a run. Those that its scenario lists under `known` never do.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum FailOn {
    /// Every finding
    #[default]
    Any,
    /// Only those that the baseline lacks
    New,
}

#[derive(Default)]
pub struct Gate {
    pub baseline: Option<Baseline>,
    pub fail_on: FailOn,
}

impl Gate {
    /// Whether a run of this scenario could pass in spite of a finding.
    pub fn may_excuse(&self, scenario: &Scenario) -> bool {
        let is_in_baseline = !self.earlier_findings(&scenario.name).is_empty();
        scenario.expect == Expect::Pass
            && (!scenario.known.is_empty() || self.fail_on == FailOn::New && is_in_baseline)
    }

    /// Marks a run's findings as new or known. If all are excused, the run ends as it would have
    /// without them: as expected, or inconclusive.
    pub fn judge(&self, plan: &RunPlan, mut entry: RunEntry) -> RunEntry {
        let bugs = plan.known_of(&entry.name);
        let is_compared =
            self.baseline.is_some() || self.fail_on == FailOn::New || !bugs.is_empty();
        for finding in &mut entry.findings {
            let was_seen = self.baseline.as_ref().is_some_and(|it| it.has(&entry.name, finding));
            let causes = causes_by_file(finding);
            let bug_of = |cause| bugs.iter().find(|bug| bug.matches(cause));
            let (listed, unlisted): (Vec<_>, Vec<_>) =
                causes.iter().partition(|it| bug_of(it).is_some());
            finding.known =
                listed.first().filter(|_| unlisted.is_empty()).and_then(|it| bug_of(it)).cloned();
            if !listed.is_empty() && !unlisted.is_empty() {
                let paths = Vec::from_iter(unlisted.iter().flat_map(|it| &it.path));
                let note = format!(
                    "`known` lists only some of a finding's files, and not {}",
                    text::list(&paths)
                );
                entry.notes.extend(Some(note).filter(|it| !entry.notes.contains(it)));
            }
            let is_tolerated = was_seen && finding.is_proven() && self.fail_on == FailOn::New;
            finding.excused = finding.known.is_some() || is_tolerated;
            let compared = self
                .baseline
                .as_ref()
                .filter(|it| !was_seen && !it.findings_of(&entry.name).is_empty());
            finding.new_sites =
                compared.map(|it| it.new_sites(&entry.name, finding)).unwrap_or_default();
            let is_known = was_seen || finding.known.is_some();
            finding.novelty =
                is_compared.then_some(if is_known { Novelty::Known } else { Novelty::New });
        }
        if entry.has_only_excused() {
            let doubts = entry.doubts.clone().unwrap_or_else(|| vec![DOUBTS_NOT_RECORDED.into()]);
            entry.as_expected = doubts.is_empty();
            if !doubts.is_empty() {
                entry.verdict = Verdict::Inconclusive;
                entry.reasons.retain(|reason| !doubts.contains(reason));
                entry.reasons.splice(..0, doubts);
            }
        }
        entry
    }

    /// Makes the summary of runs, which are in the plan's order.
    pub fn summary(
        &self,
        plan: &RunPlan,
        entries: impl Iterator<Item = RunEntry>,
        finished: bool,
        mut notes: Vec<String>,
    ) -> Summary {
        let entries: Vec<RunEntry> = entries.map(|entry| self.judge(plan, entry)).collect();
        let (mut gone, mut known_gone, mut left_out) = (Vec::new(), Vec::new(), BTreeSet::new());
        for runs in entries.chunk_by(|one, next| one.name == next.name) {
            let (name, bugs) = (&runs[0].name, plan.known_of(&runs[0].name));
            let found: Vec<&FindingEntry> = runs.iter().flat_map(|run| &run.findings).collect();
            let idle = runs.iter().filter(|run| is_cut_short_with_nothing_new(run, &found));
            left_out.extend(idle.map(|run| (name.clone(), run.seed)));
            // A finding is gone only if it could have shown again.
            let is_thorough =
                |run: &RunEntry| run.is_settled() && run.doubts.iter().all(Vec::is_empty);
            if !finished || !runs.iter().any(is_thorough) {
                continue;
            }
            let earlier = self.earlier_findings(name).iter();
            let missing = earlier.filter(|old| !found.iter().any(|new| new.may_be(old)));
            gone.extend(missing.map(|old| GoneFinding {
                name: name.clone(),
                kind: old.kind,
                signature: old.signature.clone(),
                summary: old.summary.clone(),
                cause: old.cause.clone(),
            }));
            // A finding with no proven cause could be any of them.
            let may_show = |bug: &KnownBug| {
                let is_match = |it| causes_by_file(it).iter().any(|cause| bug.matches(cause));
                found.iter().any(|it| !it.is_proven() || is_match(it))
            };
            let missing = bugs.iter().filter(|bug| !bug.rare && !may_show(bug));
            known_gone
                .extend(missing.map(|bug| GoneBug { name: name.clone(), known: bug.clone() }));
        }
        notes.extend(left_out.iter().map(|(name, seed)| {
            format!(
                "{name} (seed {seed}) was cut short before it could show a new cause, and left out"
            )
        }));
        let kept = entries.into_iter().filter(|it| !left_out.contains(&(it.name.clone(), it.seed)));
        Summary { gone, known_gone, ..Summary::new(plan, kept.collect(), finished, notes) }
    }

    fn earlier_findings(&self, name: &str) -> &[FindingEntry] {
        self.baseline.as_ref().map_or(&[], |baseline| baseline.findings_of(name))
    }
}

/// A finding's cause, once for each file that has its flaw.
fn causes_by_file(finding: &FindingEntry) -> Vec<Cause> {
    let Some(cause) = &finding.cause else { return Vec::new() };
    let others =
        finding.other_paths.iter().map(|it| Cause { path: Some(it.clone()), ..cause.clone() });
    [cause.clone()].into_iter().chain(others).collect()
}

/// Whether a run that the budget has cut short is left out, as if it had never begun. It may have had
/// no time to prove a cause. It stays if a finding looks unlike all the excused ones among `found`.
fn is_cut_short_with_nothing_new(run: &RunEntry, found: &[&FindingEntry]) -> bool {
    let is_excused = |symptom: &String| {
        found.iter().any(|other| other.excused && other.symptoms().contains(symptom))
    };
    let looks_known =
        |it: &FindingEntry| it.excused || !it.is_proven() && it.symptoms().iter().all(is_excused);
    run.cut_short && run.expect == Expect::Pass && run.findings.iter().all(looks_known)
}
