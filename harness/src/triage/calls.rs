//! The causes of findings on posix volumes, where a state is a list of lost calls.

use std::collections::BTreeSet;
use std::time::Instant;

use crashfarm_core::{
    CauseSearch, CrashCase, Explained, FailingCase, Finding, FoundCause, Kind, Needs, Recording,
    RunResults, StateOfFinding, UnflushedPolicy,
};

use super::inquiry::Inquiry;
use crate::engine::{self, Boot, Variation};
use crate::settings::CrashBy;
use crate::target::Access;

/// The fixes are tried on as many states as the run had, within these bounds.
const TRIAL_STATES: std::ops::RangeInclusive<u64> = 20..=60;
const STRICT_RULE: &str = "fsync(2) allows this loss. Linux's own filesystems hide it: there, the \
    fsync of a new file also saves its name.";

/// A cause, with the states of the run that fail for it.
pub struct Traced {
    pub found: FoundCause,
    pub states: Vec<StateOfFinding>,
    /// The kinds of violation that it has shown.
    pub kinds: BTreeSet<Kind>,
}

impl Inquiry<'_> {
    /// Makes a finding of each cause whose least state a new machine confirms.
    pub fn explain_calls(&self, alike: &[Finding]) -> Vec<Explained> {
        let explained =
            self.trace(alike).into_iter().filter_map(|Traced { found, states, .. }| {
                let least = self.confirmed(&found.least.case)?;
                let FailingCase { case, violation } = found.found.clone();
                let is_shrunk = least.case.state != case.state;
                let shrunk = is_shrunk.then(|| (least.case.state.clone(), least.violation.clone()));
                let finding = Finding { case, violation, shrunk, is_minimal: true, ..least };
                let is_strict = found.diagnosis.needs == Some(Needs::StrictPosix);
                let finding =
                    self.with_cause(finding, &found, if is_strict { STRICT_RULE } else { "" });
                Some(Explained { finding, states })
            });
        explained.collect()
    }

    /// A recording with another seed, in which the program makes up other names.
    fn record_again(&self) -> Option<Recording> {
        let mut scenario = self.prepared.scenario.clone();
        (scenario.crash.states, scenario.crash.write_after) = (1, false);
        let is_enough = |results: &RunResults| results.recorded.is_some();
        let variation = Variation {
            root: Some(&self.prepared.root),
            is_enough: Some(&is_enough),
            ..Variation::default()
        };
        let seed = self.seed.derive("names");
        let outcome = engine::run_varied(
            self.prepared.engine,
            (&scenario, variation),
            seed,
            &self.limits,
            &|_| {},
        );
        outcome.results.recorded.map(|case| case.recording)
    }

    /// Traces the failing states of the findings to their causes.
    pub fn trace(&self, alike: &[Finding]) -> Vec<Traced> {
        let scenario = self.prepared.scenario;
        let findings = alike.iter().enumerate().filter(|(_, it)| it.violation.kind != Kind::Hang);
        let mut examples: Vec<(usize, StateOfFinding, &FailingCase)> = Vec::new();
        for (index, finding) in findings {
            let turns = finding.examples.iter().enumerate();
            examples.extend(turns.map(|(turn, (number, it))| (turn, (index, *number), it)));
        }
        examples.sort_by_key(|(turn, ..)| *turn);
        let leading = examples.partition_point(|(turn, ..)| *turn == 0);
        let other = self.traces_until.and_then(|_| self.record_again());

        let is_command = scenario.workload.access() == Access::Files;
        let search = CauseSearch {
            treatments: match scenario.crash.by {
                CrashBy::Process => &[UnflushedPolicy::Keep],
                _ => &scenario.crash.unflushed,
            },
            trial_states: scenario.crash.states.clamp(*TRIAL_STATES.start(), *TRIAL_STATES.end())
                as usize,
            // A command is checked with a full disk only after it has been without one.
            is_fault_blamed: self.is_fault_blamed || is_command,
            are_names_given: is_command,
            roots: &scenario.shown_roots(),
            ack: if is_command { "the command's exit" } else { "the ack" },
            other_recording: other.as_ref().and_then(Recording::as_posix).map(|it| &**it),
            has_time: &|| Some(Instant::now()) < self.traces_until,
        };
        let lab = &mut |case: &CrashCase| {
            let checked = (!self.is_over()).then(|| self.prepared.check_state(case, Boot::Warm));
            Some(checked?.ok()?.violations)
        };
        let cases: Vec<&FailingCase> = examples.iter().map(|(.., case)| *case).collect();
        let traced = search.run(&cases, leading, lab).into_iter().map(|found| {
            let shown = found.examples.iter().map(|&it| cases[it]);
            let shown = shown.chain([&found.found, &found.least]);
            let kinds = shown.map(|failing| failing.violation.kind).collect();
            let states = found.examples.iter().map(|&it| examples[it].1).collect();
            Traced { found, states, kinds }
        });
        traced.collect()
    }
}
