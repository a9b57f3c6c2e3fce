//! Which runs a results folder is meant to hold.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use crashfarm_config::settings::KnownBug;
use crashfarm_core::Seed;
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::{Http, Requests, USUAL_OPS, WorkloadChoice};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The prefix of the digests that are taken of a scenario's stored form.
const DIGEST_MARK: &str = "v2-";

/// The runs that were asked for. Resuming and merging need the same plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunPlan {
    /// The version of crashfarm.
    pub version: String,
    /// The release of the guests' kernel. Null if every run has a sandbox.
    pub kernel: Option<String>,
    pub scenarios: Vec<PlannedScenario>,
    pub first_seed: u64,
    /// How many seeds each scenario gets, over all shards. Null: as many as the budget allows.
    pub seeds: Option<u64>,
    pub shard: Shard,
    /// What `--label` has said, and the `commit`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// When its first run began, in milliseconds since 1970. Earlier releases did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedScenario {
    pub name: String,
    /// A hash of the scenario after `extends`, `matrix` and `--set`.
    pub digest: String,
    /// What was tested. Null if that could not be put together, or was not yet recorded.
    #[serde(default)]
    pub build: Option<Build>,
    /// The scenario's `known`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known: Vec<KnownBug>,
}

/// The build of the program under test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    /// A hash of every file that the scenario takes from the host, libraries included.
    pub hash: String,
    /// What the target calls itself, if it has a version.
    pub version: Option<String>,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.as_ref().map(|version| format!(" ({version})"));
        write!(f, "{}{}", self.hash, version.unwrap_or_default())
    }
}

/// The `index`th of `count` shares of the work, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const WHOLE: Shard = Shard { index: 1, count: 1 };
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Shard, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Shard { index, count }),
            _ => Err("a shard is I/N with I from 1 to N, such as 2/3".to_owned()),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Shard, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> String {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// A scenario with the usual numbers where it gives none. The digests in stored results are of that.
fn with_numbers(scenario: &Scenario) -> Scenario {
    let mut full = scenario.clone();
    full.crash.states = Some(scenario.usual_states());
    if let WorkloadChoice::Requests(Requests { ops, .. }) | WorkloadChoice::Http(Http { ops, .. }) =
        &mut full.workload
    {
        ops.get_or_insert(USUAL_OPS);
    }
    full
}

impl PlannedScenario {
    pub fn new(scenario: &Scenario, build_hash: Option<String>) -> anyhow::Result<PlannedScenario> {
        let build = build_hash.map(|hash| Build { hash, version: scenario.target.version() });
        let digest = blake3::hash(&serde_json::to_vec(&with_numbers(scenario))?).to_hex();
        let digest = format!("{DIGEST_MARK}{}", &digest[..16]);
        Ok(PlannedScenario {
            name: scenario.name.clone(),
            digest,
            build,
            known: scenario.known.clone(),
        })
    }

    /// Whether the first release planned it. Its digests cannot be worked out again.
    pub fn is_of_first_release(&self) -> bool {
        !self.digest.starts_with(DIGEST_MARK)
    }

    /// The way in which `other` is not the same test, as "this, not that".
    fn difference(&self, other: &PlannedScenario) -> Option<String> {
        let name = &self.name;
        if self.is_of_first_release() == other.is_of_first_release() && self.digest != other.digest
        {
            return Some(format!("another `{name}`: its file or a --set differs"));
        }
        let (ours, theirs) = self.build.as_ref().zip(other.build.as_ref())?;
        (ours != theirs)
            .then(|| format!("another build of what `{name}` tests: {ours}, not {theirs}"))
    }
}

impl RunPlan {
    pub fn new(
        scenarios: Vec<PlannedScenario>,
        kernel: Option<&str>,
        first_seed: u64,
        seeds: Option<u64>,
        shard: Shard,
    ) -> RunPlan {
        RunPlan {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            kernel: kernel.map(str::to_owned),
            scenarios,
            first_seed,
            seeds,
            shard,
            labels: BTreeMap::new(),
            began_ms: UNIX_EPOCH.elapsed().ok().map(|it| it.as_millis() as u64),
        }
    }

    /// Returns the offset of this shard's first seed for a scenario. Runs go to the shards in turn,
    /// so the shares differ by one run at most, and a slow scenario is spread over all shards.
    fn first_offset(&self, scenario: usize) -> u64 {
        let shards = u128::from(self.shard.count);
        let assigned_before = scenario as u128 * u128::from(self.seeds.unwrap_or(1)) % shards;
        ((u128::from(self.shard.index - 1) + shards - assigned_before) % shards) as u64
    }

    /// This shard's seeds for a scenario, in order.
    pub fn seeds_of(&self, scenario: usize) -> impl Iterator<Item = Seed> + Send + use<> {
        let first_seed = self.first_seed;
        (self.first_offset(scenario)..self.seeds.unwrap_or(u64::MAX))
            .step_by(self.shard.count as usize)
            .map(move |offset| Seed(first_seed.wrapping_add(offset)))
    }

    /// Returns how many seeds this shard has for a scenario, or `None` if they have no end.
    pub fn share_of(&self, scenario: usize) -> Option<u64> {
        let left = self.seeds?.saturating_sub(self.first_offset(scenario));
        Some(left.div_ceil(self.shard.count.into()))
    }

    /// How many runs this shard has in all, or `u64::MAX`.
    pub fn runs(&self) -> u64 {
        let shares = (0..self.scenarios.len()).map(|scenario| self.share_of(scenario));
        shares.fold(0, |sum, share| sum.saturating_add(share.unwrap_or(u64::MAX)))
    }

    /// Where a run comes in the order of reports, if it is one of this shard's.
    pub fn place(&self, name: &str, seed: u64) -> Option<(usize, u64)> {
        let scenario = self.scenarios.iter().position(|planned| planned.name == name)?;
        let offset = seed.wrapping_sub(self.first_seed);
        let is_ours = offset % u64::from(self.shard.count) == self.first_offset(scenario)
            && self.seeds.is_none_or(|seeds| offset < seeds);
        is_ours.then_some((scenario, offset))
    }

    /// The `known` of the scenario with this name.
    pub fn known_of(&self, name: &str) -> &[KnownBug] {
        self.scenarios.iter().find(|it| it.name == name).map_or(&[], |planned| &planned.known)
    }

    /// Takes from `other` the builds and labels that this plan lacks, and its start if that is earlier.
    pub fn keep_facts_of(&mut self, other: &RunPlan) {
        self.began_ms = self.began_ms.into_iter().chain(other.began_ms).min();
        self.labels = other.labels.clone().into_iter().chain(self.labels.clone()).collect();
        for (ours, theirs) in self.scenarios.iter_mut().zip(&other.scenarios) {
            ours.build = ours.build.take().or_else(|| theirs.build.clone());
        }
    }

    /// Describes the first way in which `other` is different work, as "this, not that".
    pub fn difference(&self, other: &RunPlan) -> Option<String> {
        let facts = |plan: &RunPlan| {
            let names: Vec<&str> = plan.scenarios.iter().map(|planned| &*planned.name).collect();
            [
                format!("the scenarios {}", names.join(", ")),
                format!("--seed {}", plan.first_seed),
                plan.seeds.map_or("--budget alone".to_owned(), |seeds| format!("--seeds {seeds}")),
                format!("--shard {}", plan.shard),
                plan.kernel.as_ref().map_or("no guest".to_owned(), |it| format!("Linux {it}")),
                format!("crashfarm {}", plan.version),
            ]
        };
        let mut pairs = facts(self).into_iter().zip(facts(other));
        if let Some((ours, theirs)) = pairs.find(|(ours, theirs)| ours != theirs) {
            return Some(format!("{ours}, not {theirs}"));
        }
        self.scenarios
            .iter()
            .zip(&other.scenarios)
            .find_map(|(ours, theirs)| ours.difference(theirs))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn plan(names: &[&str], seeds: Option<u64>) -> RunPlan {
        let planned = |name: &&str| PlannedScenario {
            name: (*name).to_owned(),
            digest: String::new(),
            build: None,
            known: Vec::new(),
        };
        let scenarios = names.iter().map(planned).collect();
        RunPlan { began_ms: None, ..RunPlan::new(scenarios, Some("6.1"), 10, seeds, Shard::WHOLE) }
    }

    fn runs(plan: &RunPlan) -> Vec<(usize, u64)> {
        let of = |scenario| plan.seeds_of(scenario).map(move |seed| (scenario, seed.0));
        (0..plan.scenarios.len()).flat_map(of).collect()
    }

    proptest! {
        #[test]
        fn shards_split_the_runs_evenly_and_without_overlap(
            scenarios in 1..=5usize,
            seeds in 1..9u64,
            count in 1..8u32,
            first_seed in prop_oneof![0..9u64, u64::MAX - 4..],
        ) {
            let names = &["a", "b", "c", "d", "e"][..scenarios];
            let whole = RunPlan { first_seed, ..plan(names, Some(seeds)) };
            let (mut all, mut assigned) = (runs(&whole), Vec::new());
            for index in 1..=count {
                let shard = RunPlan { shard: Shard { index, count }, ..whole.clone() };
                let share = runs(&shard);
                prop_assert_eq!(share.len() as u64, shard.runs());
                prop_assert!(share.len().abs_diff(all.len() / count as usize) <= 1);
                for run in &all {
                    prop_assert_eq!(shard.place(names[run.0], run.1).is_some(), share.contains(run));
                }
                assigned.extend(share);
            }
            all.sort();
            assigned.sort();
            prop_assert_eq!(assigned, all);
        }
    }

    #[test]
    fn endless_shards_never_share_a_seed() {
        let seeds = |index| {
            let plan = RunPlan { shard: Shard { index, count: 3 }, ..plan(&["a", "b"], None) };
            plan.seeds_of(1).take(2).map(|seed| seed.0).collect::<Vec<_>>()
        };
        assert_eq!([seeds(1), seeds(2), seeds(3)], [[12, 15], [10, 13], [11, 14]]);
    }

    #[test]
    fn a_shard_counts_from_one() {
        assert_eq!("2/3".parse(), Ok(Shard { index: 2, count: 3 }));
        for wrong in ["0/3", "4/3", "0/0", "2", "a/b", "-1/3", "1/2/3"] {
            assert!(wrong.parse::<Shard>().is_err(), "{wrong}");
        }
    }
}
