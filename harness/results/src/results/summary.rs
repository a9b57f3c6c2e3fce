//! summary.json: the record of a results folder that programs read. Fields are only ever added.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crashfarm_config::secrets::mask_fields;
use crashfarm_config::settings::KnownBug;
use crashfarm_core::text::pattern;
use crashfarm_core::{
    AuditedSync, Cause, Coverage, Effect, Expect, FaultReport, Finding, Kind, Needs, Promise,
    Reason, RotTable, Site, Verdict,
};
use crashfarm_machine::MachineKind;
use crashfarm_scenario::RunOutcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plan::RunPlan;

pub const FORMAT: u32 = 1;

/// Every run of a results folder. Within a `format`, fields are only ever added, so older results
/// lack some. Paths are relative to the folder.
///
/// The results are a pass only if `finished` is true, `gaps` is empty, and every run has `as_expected`
/// or `caught_on_other_seed`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// This is format 1.
    pub format: u32,
    /// False while runs are still to come, and after an interruption. Then it is no pass.
    #[serde(default)]
    pub finished: bool,
    /// What was asked for and has no entry. With any, it is no pass.
    #[serde(default)]
    pub gaps: Vec<String>,
    /// What else a reader should know, such as which runs the end of the budget cut short.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The baseline's findings that did not show again.
    #[serde(default)]
    pub gone: Vec<GoneFinding>,
    /// The entries of `known` that no finding matched.
    #[serde(default)]
    pub known_gone: Vec<GoneBug>,
    #[serde(default)]
    pub plan: Option<RunPlan>,
    /// One for each scenario that expects a violation and has reached a verdict.
    #[serde(default)]
    pub catch_rates: Vec<CatchRate>,
    /// A run for each scenario, cell of a matrix and seed.
    pub scenarios: Vec<RunEntry>,
}

/// On how many seeds a scenario found the violation that it expects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatchRate {
    pub name: String,
    pub caught: u64,
    /// Inconclusive runs do not count.
    pub runs: u64,
}

impl std::fmt::Display for CatchRate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "caught on {} of {}", self.caught, crashfarm_core::text::count(self.runs, "seed"))
    }
}

/// A finding of the baseline whose scenario ran to a verdict without it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoneFinding {
    pub name: String,
    pub kind: Kind,
    pub signature: String,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

/// An entry of `known` whose scenario ran to a verdict without it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoneBug {
    pub name: String,
    pub known: KnownBug,
}

/// Whether the baseline, or the scenario's `known`, has a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Novelty {
    New,
    Known,
}

/// One scenario, or cell of a matrix, with one seed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunEntry {
    pub name: String,
    pub seed: u64,
    pub verdict: Verdict,
    pub expect: Expect,
    /// The first release did not record it.
    #[serde(default)]
    pub promise: Option<Promise>,
    /// Whether the verdict meets `expect`, or would without the excused findings. It is never true of
    /// an inconclusive run.
    pub as_expected: bool,
    /// Whether it missed an expected violation that another seed of the scenario found.
    #[serde(default)]
    pub caught_on_other_seed: bool,
    /// The kind of machine that checked its states. Null if it ended before it had one.
    #[serde(default)]
    pub machine: Option<MachineKind>,
    /// How many distinct crash states were judged.
    pub states_checked: u64,
    /// How many of those were judged by another state's recovery. The rest were recovered.
    #[serde(default)]
    pub states_inferred: u64,
    /// How much was checked. Null if it never came to check states.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// Of a pass: the faults that it says nothing of, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untried: Vec<String>,
    /// With `--audit-syncs`, each place from which the target syncs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syncs: Option<Vec<AuditedSync>>,
    /// How many acks came before the cut of some state, over all recordings.
    pub acks_checked: u64,
    /// How many of those some state could really have lost, which leaves out writes that were already
    /// overwritten. The other reports count these. The first release did not.
    #[serde(default)]
    pub acks_at_stake: Option<u64>,
    /// How many operations were answered with an error, over all recordings.
    #[serde(default)]
    pub ops_failed: u64,
    /// How many got no answer, other than because of a crash or a kill.
    #[serde(default)]
    pub ops_unanswered: u64,
    /// How many states had each value of `crash.unflushed`. `flushed` ones had no unflushed write.
    pub treatments: BTreeMap<String, u64>,
    pub seconds: Seconds,
    pub findings: Vec<FindingEntry>,
    pub faults: Vec<FaultEntry>,
    /// Why the run is inconclusive, or proves less than it should.
    pub reasons: Vec<String>,
    /// Of a run with findings: why it would be inconclusive without them. The first release did
    /// not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubts: Option<Vec<String>>,
    /// What else a reader should know of the run. It does not change the verdict.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Whether the budget or a signal ended it early. Such a run is here only for its findings.
    #[serde(default)]
    pub cut_short: bool,
    /// How often work was begun again because a guest failed.
    pub retries: u64,
    /// The file from which its timeline is drawn, in an internal format. A long night keeps only some.
    #[serde(default)]
    pub detail: Option<String>,
}

/// What one fault did in one run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FaultEntry {
    pub fault: String,
    pub volume: Option<String>,
    /// How often it really happened: the most in one recording, or the sum over rounds.
    pub fired: u64,
    /// What the target did about it. It is `lost-data` only for a kind of violation that shows after the
    /// fault, and neither before it nor in a recording without faults. It changes no verdict.
    pub effect: Option<Effect>,
    /// A line in which the target speaks of it.
    pub evidence: Option<String>,
    /// For `bit_rot`: each damaged file, with a count of states for each of the outcomes `right`,
    /// `detected`, `silently-wrong`, `silently-lost` and `hung`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: RotTable,
}

/// How long a run took.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Seconds {
    pub total: f64,
    /// The time for the crash states alone.
    pub check: f64,
    /// The median time that the target took to start on a crash state and show its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<f64>,
}

/// The violations of a run that have one cause, or with none proven, that look alike.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FindingEntry {
    pub kind: Kind,
    /// How many states showed it.
    pub count: u64,
    /// How many states had been checked when it first showed.
    pub first_at: u64,
    /// A hash that names it on any night and seed. It takes in the scenario's name and a proven cause's
    /// type, call, function and path, less numbers and made-up names. With no cause, it is a symptom.
    pub signature: String,
    /// Hashes of how its violations look: the kind, and for `corrupt`, `no-start` and `hang` the plain
    /// words of the summary. Two bugs can have the same one. The first release had only `signature`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub symptoms: Vec<String>,
    /// One line about one of those states.
    pub summary: String,
    /// The line in which the target itself says what went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The finding's folder, relative to the results folder. Empty if it could not be stored.
    pub path: String,
    /// Whether enough like it had been stored already. `path` is then that of one of those.
    #[serde(default)]
    pub capped: bool,
    /// Whether the baseline or the scenario's `known` has it. Null if there is neither.
    #[serde(default)]
    pub novelty: Option<Novelty>,
    /// The entry of the scenario's `known` that it matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known: Option<KnownBug>,
    /// Whether it does not fail the run, because of `known` or `--fail-on new`.
    #[serde(default)]
    pub excused: bool,
    /// The least that shows it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Needs>,
    /// What the program did wrong. Absent if no cause was looked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The files, besides that of its proven cause, for which a state has failed with the same flaw.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<String>,
    /// The calls that have the flaw of its proven cause. A cause that is no call's has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Site>,
    /// Those of its sites that make it new, though the baseline has the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_sites: Vec<Site>,
}

impl Default for Summary {
    fn default() -> Summary {
        Summary {
            format: FORMAT,
            finished: false,
            gaps: Vec::new(),
            notes: Vec::new(),
            gone: Vec::new(),
            known_gone: Vec::new(),
            plan: None,
            catch_rates: Vec::new(),
            scenarios: Vec::new(),
        }
    }
}

/// The field that every format of summary.json has.
#[derive(Deserialize)]
struct Format {
    format: u64,
}

impl Summary {
    /// Returns the JSON Schema of summary.json.
    pub fn schema() -> String {
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        format!("{:#}", generator.into_root_schema_for::<Summary>().to_value())
    }

    /// Refuses a file that is in another format.
    pub(super) fn check_format(file: &Path, bytes: &[u8]) -> Result<()> {
        let format = serde_json::from_slice(bytes).map_or(FORMAT.into(), |it: Format| it.format);
        ensure!(
            format == u64::from(FORMAT),
            "{} is in format {format}, and this crashfarm reads format {FORMAT}; install the one that wrote it, or make the results again",
            file.display()
        );
        Ok(())
    }

    pub fn read(file: &Path) -> Result<Summary> {
        let bytes = std::fs::read(file).with_context(|| format!("reading {}", file.display()))?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let parsed = serde_json::from_slice::<Summary>(bytes);
        if !parsed.as_ref().is_ok_and(|it| it.format == FORMAT) {
            Summary::check_format(file, bytes)?;
        }
        parsed.with_context(|| format!("{} is not the summary.json of any results", file.display()))
    }

    /// Works out what the entries, which are in the plan's order, lack of the plan.
    pub fn new(
        plan: &RunPlan,
        entries: Vec<RunEntry>,
        finished: bool,
        mut notes: Vec<String>,
    ) -> Summary {
        let (mut gaps, mut runs) = (Vec::new(), HashMap::new());
        for entry in &entries {
            *runs.entry(&entry.name).or_insert(0) += 1;
            for finding in entry.findings.iter().filter(|finding| !finding.is_stored()) {
                let (name, seed) = (&entry.name, entry.seed);
                gaps.push(format!("the {} of {name} (seed {seed}) was not stored", finding.kind));
            }
        }
        for (scenario, planned) in plan.scenarios.iter().enumerate().filter(|_| finished) {
            let name = &planned.name;
            match (runs.get(name), plan.share_of(scenario)) {
                (None, Some(0)) => {}
                (None, _) => gaps.push(format!("{name} had no run to its end within the budget")),
                (Some(&runs), Some(share)) if runs < share => {
                    notes.push(format!("{name} had only {runs} of its {share} seeds"));
                }
                (Some(_), _) => {}
            }
        }
        let plan = Some(plan.clone());
        let mut summary =
            Summary { finished, gaps, notes, plan, scenarios: entries, ..Summary::default() };
        summary.judge_across_seeds();
        summary
    }

    /// Guests are not deterministic and a plan is a sample, so one seed can miss a bug that is
    /// there. A scenario that expects a violation fails only if every seed misses it.
    fn judge_across_seeds(&mut self) {
        let counts = |entry: &RunEntry| {
            entry.expect != Expect::Pass && entry.verdict != Verdict::Inconclusive
        };
        for runs in self.scenarios.chunk_by_mut(|one, next| one.name == next.name) {
            let judged = || runs.iter().filter(|entry| counts(entry));
            let rate = CatchRate {
                name: runs[0].name.clone(),
                caught: judged().filter(|entry| entry.as_expected).count() as u64,
                runs: judged().count() as u64,
            };
            for entry in runs {
                entry.caught_on_other_seed = counts(entry) && !entry.as_expected && rate.caught > 0;
            }
            self.catch_rates.extend((rate.runs > 0).then_some(rate));
        }
    }
}

impl FindingEntry {
    pub fn is_stored(&self) -> bool {
        !self.path.is_empty()
    }

    pub fn is_proven(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.proven)
    }

    /// The sites at which its states have failed.
    pub fn failed_sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().filter(|site| site.failed)
    }

    /// Whether both have a proven cause, and those are of one type.
    pub fn has_type_of(&self, other: &FindingEntry) -> bool {
        let kind = |it: &FindingEntry| it.cause.as_ref().filter(|it| it.proven).map(|it| it.kind);
        kind(self).is_some() && kind(self) == kind(other)
    }

    /// Whether the two have one proven cause, as far as their signatures and paths tell. That is all
    /// there is to go by where one has no sites.
    pub fn has_cause_of(&self, other: &FindingEntry) -> bool {
        let path = |it: &FindingEntry| it.cause.as_ref()?.path.as_deref().map(pattern);
        let lacks_sites = self.sites.is_empty() || other.sites.is_empty();
        self.has_type_of(other)
            && (self.signature == other.signature || lacks_sites && path(self) == path(other))
    }

    pub fn symptoms(&self) -> &[String] {
        if self.symptoms.is_empty() {
            std::slice::from_ref(&self.signature)
        } else {
            &self.symptoms
        }
    }

    /// Whether two findings of one scenario may be the same bug. Two proven causes settle that.
    pub fn may_be(&self, other: &FindingEntry) -> bool {
        if !self.is_proven() || !other.is_proven() {
            return self.symptoms().iter().any(|it| other.symptoms().contains(it));
        }
        let shares_site = self.failed_sites().any(|site| other.sites.iter().any(|it| it.is(site)));
        self.has_cause_of(other) || self.has_type_of(other) && shares_site
    }
}

impl RunEntry {
    /// The files that it names, within its folder.
    pub(super) fn paths(&self) -> impl Iterator<Item = &String> {
        self.findings.iter().map(|finding| &finding.path).chain(&self.detail)
    }

    /// The number of acks that reports show. `None` if the promise says nothing of acks.
    pub fn acks(&self) -> Option<u64> {
        let acks = self.acks_at_stake.unwrap_or(self.acks_checked);
        (self.promise != Some(Promise::Consistent)).then_some(acks)
    }

    /// Whether it has findings, and would pass if they did not count.
    pub fn has_only_excused(&self) -> bool {
        let is_excused = |finding: &FindingEntry| finding.excused;
        self.expect == Expect::Pass
            && !self.findings.is_empty()
            && self.findings.iter().all(is_excused)
    }

    /// Takes over from an earlier try of this run the stored findings that did not show again.
    /// Guests are not deterministic, and a second try does not undo what the first saw.
    pub fn keep_findings_of(&mut self, earlier: RunEntry) {
        // A try that was cut short had no time for its causes, and this one takes its place.
        let is_same = |new: &FindingEntry, old: &FindingEntry| {
            new.may_be(old) && (earlier.cut_short || new.is_proven() == old.is_proven())
        };
        let is_missing = |old: &FindingEntry| !self.findings.iter().any(|new| is_same(new, old));
        let missing: Vec<FindingEntry> =
            earlier.findings.into_iter().filter(|old| old.is_stored() && is_missing(old)).collect();
        self.as_expected |= earlier.as_expected && !missing.is_empty();
        self.findings.extend(missing);
    }

    /// Whether this run gives no reason to fail the results.
    pub fn is_acceptable(&self) -> bool {
        self.as_expected || self.caught_on_other_seed
    }

    /// Whether the run is complete, so that running it again could add nothing.
    pub fn is_settled(&self) -> bool {
        self.verdict != Verdict::Inconclusive
            && !self.cut_short
            && self.findings.iter().all(FindingEntry::is_stored)
    }

    /// Makes the entry of a run whose files have not been stored yet.
    pub fn new(outcome: &RunOutcome) -> RunEntry {
        let results = &outcome.results;
        let mut treatments = BTreeMap::new();
        for (sort, count) in &results.states.counts {
            let name =
                sort.treatment.map_or("flushed".to_owned(), |treatment| treatment.to_string());
            *treatments.entry(name).or_default() += count;
        }
        let untried = crashfarm_scenario::untried_faults(&outcome.scenario).into_iter();
        let finding = |finding: &Finding| FindingEntry {
            kind: finding.least_violation().kind,
            count: finding.count(),
            first_at: finding.first_at(),
            signature: finding.signature.clone(),
            symptoms: finding.symptoms.clone(),
            summary: mask_fields(finding.least_violation().summary.clone()),
            error: mask_fields(finding.error()),
            path: String::new(),
            capped: false,
            novelty: None,
            known: None,
            excused: false,
            needs: finding.diagnosis.as_ref().and_then(|diagnosis| diagnosis.needs),
            cause: finding
                .diagnosis
                .as_ref()
                .map(|it| Cause { path: mask_fields(it.cause.path.clone()), ..it.cause }),
            other_paths: mask_fields(finding.other_paths.clone()),
            sites: mask_fields(finding.sites.clone()),
            new_sites: Vec::new(),
        };
        let fault = |FaultReport { fault, volume, fired, effect, evidence, files }| FaultEntry {
            fault: fault.to_owned(),
            volume,
            fired,
            effect,
            evidence: mask_fields(evidence),
            files,
        };
        let texts =
            |reasons: &[Reason]| mask_fields(reasons.iter().map(Reason::to_string).collect());
        let seconds = |time: std::time::Duration| time.as_millis() as f64 / 1e3;
        RunEntry {
            name: outcome.scenario.name.clone(),
            seed: outcome.seed.0,
            verdict: results.verdict(),
            expect: outcome.scenario.expect.clone(),
            promise: Some(outcome.scenario.promise),
            as_expected: results.is_as_expected(),
            caught_on_other_seed: false,
            machine: results.has_left_guest.then_some(MachineKind::Sandbox).or(outcome.machine),
            states_checked: results.states.count(),
            states_inferred: results.states.count_of(|it| it.is_inferred),
            coverage: results.coverage,
            untried: untried
                .filter(|_| results.verdict() == Verdict::Pass)
                .map(str::to_owned)
                .collect(),
            syncs: mask_fields(results.syncs.clone()),
            acks_checked: results.acks.acks_before_cuts(),
            acks_at_stake: Some(results.acks.acks_at_stake()),
            ops_failed: results.operations.failed,
            ops_unanswered: results.operations.unanswered,
            treatments,
            seconds: Seconds {
                total: seconds(outcome.total_time),
                check: seconds(results.check_time),
                recovery: super::detail::median_recovery(&results.states.first),
            },
            findings: results.findings.iter().map(finding).collect(),
            faults: results.faults.iter().cloned().map(fault).collect(),
            reasons: texts(&results.reasons),
            doubts: (!results.findings.is_empty()).then(|| texts(&results.doubts())),
            notes: mask_fields(results.notes.clone()),
            cut_short: results.is_cut_short(),
            retries: results.retries,
            detail: None,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    /// A run that expected a pass, with a lost ack for each signature.
    pub fn entry(name: &str, seed: u64, verdict: Verdict, signatures: &[&str]) -> RunEntry {
        let finding = |signature| {
            json!({"kind": "lost-ack", "count": 1, "first_at": 1, "signature": signature,
                   "summary": "", "path": format!("findings/{name}-{seed}")})
        };
        let findings: Vec<_> = signatures.iter().map(finding).collect();
        let entry = json!({"name": name, "seed": seed, "verdict": verdict, "expect": "pass",
            "as_expected": verdict == Verdict::Pass, "states_checked": 1, "acks_checked": 1,
            "treatments": {}, "seconds": {"total": 1, "check": 1}, "findings": findings,
            "faults": [], "reasons": [], "doubts": [], "retries": 0});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn a_missed_seed_counts_only_if_no_seed_catches() {
        use Verdict::{Inconclusive, Pass, Violation};
        let must_catch = |name, verdict| RunEntry {
            expect: Expect::Violation,
            as_expected: verdict == Violation,
            ..entry(name, 1, verdict, &[])
        };
        let entries = vec![
            must_catch("a", Pass),
            must_catch("a", Violation),
            must_catch("a", Inconclusive),
            must_catch("b", Pass),
            entry("c", 1, Pass, &[]),
            entry("c", 2, Violation, &["x"]),
        ];
        let summary =
            Summary::new(&crate::results::plan::tests::plan(&[], None), entries, true, vec![]);
        let acceptable: Vec<bool> = summary.scenarios.iter().map(RunEntry::is_acceptable).collect();
        assert_eq!(acceptable, [true, true, false, false, true, false]);
        let rates: Vec<String> = summary.catch_rates.iter().map(ToString::to_string).collect();
        assert_eq!(rates, ["caught on 1 of 2 seeds", "caught on 0 of 1 seed"]);
    }
}
