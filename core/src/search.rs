//! Sorting the failing states of a run by their causes. The caller checks each state.
//!
//! A failing state is shrunk, and its cause is what is left. If that is a missing sync, the sync is
//! added to every recording. A state that still fails then has another cause. In the end, the
//! states that the added syncs leave are checked, which tests the fixes.

use std::mem::discriminant;
use std::sync::Arc;

use crate::call::Call;
use crate::case::{CrashCase, FailingCase, Phase};
use crate::cause::{Cause, CauseKind, Diagnosis, Needs};
use crate::judge::Violation;
use crate::model::Recording;
use crate::posix::{CallPlan, CallRecording, FixResult, Flaw, ForcedSync, MissingSync, Story};
use crate::seed::Seed;
use crate::state::{CrashState, PlanRequest, ShrinkLimits};
use crate::text::one_line;
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// A program that lacks more syncs than this gets no list of them all.
pub const CAUSES_MAX: usize = 4;
const SYNCS_MAX: usize = 12;
/// Of several calls that would each have saved a state, this many have their fixes tried.
const SUSPECTS_MAX: usize = 3;
/// After this many states have been shrunk to nothing new, the others are taken to be alike.
const FRUITLESS_MAX: usize = 3;

const EARLY_READ: &str = "The write is synced before its own ack, but another client can read it \
    sooner. If reads promise nothing, set `promise_reads: false`, or print no `@read`.\n";

const TRAP_LEFT: &str = "Recovery shows the right data, but what the crash left harms later work.\n\
    Fix: have recovery remove or repair it.";

/// Recovers a case, and returns its violations. `None` means that no more can be checked.
pub type Lab<'a> = &'a mut dyn FnMut(&CrashCase) -> Option<Vec<Violation>>;

#[derive(Clone, Copy)]
pub struct CauseSearch<'a> {
    /// No state is tried that is harsher than all of these.
    pub treatments: &'a [UnflushedPolicy],
    /// How many states the fixes are tried on.
    pub trial_states: usize,
    /// Whether the run's violations have not shown without its faults.
    pub is_fault_blamed: bool,
    /// Whether the user has named the files, as those of a command. The same flaw in several of
    /// them is then one cause.
    pub are_names_given: bool,
    /// What the paths of each volume begin with.
    pub roots: &'a [String],
    /// What an ack is to the reader, as in `the ack`.
    pub ack: &'a str,
}

pub struct FoundCause {
    /// The state from which shrinking began.
    pub found: FailingCase,
    /// The state in which nothing is lost that need not be.
    pub least: FailingCase,
    /// Its text is the calls that matter, and the fix.
    pub diagnosis: Diagnosis,
    /// What stands for it on any night: its file, or the commit that several files must precede.
    pub family: String,
    /// The indexes of the examples that fail for this cause.
    pub examples: Vec<usize>,
    /// The syncs with which a guest can mend it. Empty if there are none.
    pub forced_syncs: Vec<ForcedSync>,
    /// Whether every state that was tried passes with its syncs, and those of the other causes.
    pub is_fix_safe: bool,
    /// Each kind of file that it concerns, with the path of one.
    files: Vec<(String, String)>,
    flaw: Flaw,
    syncs: Vec<MissingSync>,
    /// Whether it has turned out to concern any file that the command treats alike.
    is_of_any_file: bool,
}

impl FoundCause {
    /// Whether the same code has made the same mistake in `call`, which `sync` would mend.
    fn recurs_in(&self, call: &Call, sync: Option<&MissingSync>) -> bool {
        let Some(own) = self.flaw.culprit().map(|at| calls_of(&self.least.case).call(at)) else {
            return false;
        };
        // Only a recording's first calls have their callers.
        let callers = own.caller.as_ref().zip(call.caller.as_ref());
        callers.is_none_or(|(one, other)| one == other)
            && match (self.syncs.first(), sync) {
                (Some(own), Some(sync)) => own.is_like(sync),
                (None, None) => discriminant(&own.action) == discriminant(&call.action),
                _ => false,
            }
    }

    /// The calls that matter, and the fix. `others` is how many other causes have one.
    fn text(&self, story: &Story<'_>, trial: FixResult, others: usize) -> String {
        let mut alike = Vec::from_iter(self.files.iter().skip(1).map(|(_, path)| path.as_str()));
        let mut text = story.calls(self.flaw);
        if let (true, Some(other)) = (self.is_of_any_file, alike.first()) {
            text += &format!("Other files fare the same, such as {}.\n", one_line(other));
            alike = vec!["each like file"];
        }
        if has_early_read(&self.least.case) {
            text += EARLY_READ;
        }
        if self.least.violation.is_after_more_writes() && matches!(self.flaw, Flaw::BadMoment(_)) {
            return text + TRAP_LEFT;
        }
        (text + &story.fix(self.flaw, &alike, trial, others)).trim_end().to_owned()
    }
}

struct Search<'a, 'b> {
    given: CauseSearch<'a>,
    lab: Lab<'b>,
    causes: Vec<FoundCause>,
    fruitless: usize,
}

impl CauseSearch<'_> {
    /// Finds the causes of failing states of posix recordings. The first `leading` examples are all
    /// looked into, and the rest for as long as that pays.
    pub fn run(self, examples: &[&FailingCase], leading: usize, lab: Lab<'_>) -> Vec<FoundCause> {
        let mut search = Search { given: self, lab, causes: Vec::new(), fruitless: 0 };
        let trial = search.sort(examples, leading).and_then(|()| search.try_fixes());
        let mut causes = search.causes;
        let with_fix = causes.iter().filter(|cause| !cause.syncs.is_empty()).count();
        for cause in &mut causes {
            let trial = trial.filter(|_| !cause.syncs.is_empty()).unwrap_or(FixResult::Untested);
            cause.is_fix_safe = matches!(trial, FixResult::Safe { .. });
            let story = self.story(&cause.least.case);
            cause.diagnosis.text = cause.text(&story, trial, with_fix.saturating_sub(1));
        }
        causes
    }

    fn story<'a>(&'a self, case: &'a CrashCase) -> Story<'a> {
        let ack = if has_early_read(case) { "the read that shows it" } else { self.ack };
        Story { recording: calls_of(case), state: &case.state, roots: self.roots, ack }
    }
}

/// Whether a shrunk state fails only because a read came before a sync.
fn has_early_read(case: &CrashCase) -> bool {
    calls_of(case).trigger(&case.state).is_some_and(|at| case.is_early_read(at))
}

fn calls_of(case: &CrashCase) -> &Arc<CallRecording> {
    case.recording.as_posix().expect("the examples are of posix recordings")
}

/// Each step returns `None` once the lab has.
impl Search<'_, '_> {
    fn sort(&mut self, examples: &[&FailingCase], leading: usize) -> Option<()> {
        for (index, example) in examples.iter().enumerate() {
            if index >= leading && (self.fruitless >= FRUITLESS_MAX || self.is_full()) {
                break;
            }
            self.explain(example, Some(index))?;
        }
        Some(())
    }

    fn syncs(&self) -> impl Iterator<Item = &MissingSync> {
        self.causes.iter().flat_map(|cause| &cause.syncs)
    }

    fn is_full(&self) -> bool {
        self.causes.len() >= CAUSES_MAX || self.syncs().count() >= SYNCS_MAX
    }

    /// Returns the first violation of a case, if it has any.
    fn check(&mut self, case: &CrashCase) -> Option<Option<FailingCase>> {
        self.check_for(|_| true, case)
    }

    /// The same, for the first that `counts`.
    fn check_for(
        &mut self,
        counts: impl Fn(&Violation) -> bool,
        case: &CrashCase,
    ) -> Option<Option<FailingCase>> {
        let violation = (self.lab)(case)?.into_iter().find(counts);
        Some(violation.map(|violation| FailingCase { case: case.clone(), violation }))
    }

    /// Finds every cause for which a state fails.
    fn explain(&mut self, example: &FailingCase, index: Option<usize>) -> Option<()> {
        let (calls, mut failing) = (calls_of(&example.case), example.clone());
        let mut is_explained = false;
        loop {
            let state = &failing.case.state;
            let mended = Arc::new(calls.with_syncs(self.syncs()));
            let left = mended.risks(state.cut).losing(&state.lost_calls);
            if left != *state {
                match self.check(&failing.case.with_state(left))? {
                    Some(still) => failing = still,
                    None if is_explained => return Some(()),
                    None => {
                        let rules_out = |cause: &&mut FoundCause| {
                            calls.with_syncs(&cause.syncs).check(state).is_err()
                        };
                        let cause = self.causes.iter_mut().find(rules_out);
                        cause.into_iter().for_each(|cause| cause.examples.extend(index));
                        return Some(());
                    }
                }
            }
            let known = (self.causes.len(), self.syncs().count());
            let cause = self.find_cause(&mended, failing.clone())?;
            self.causes[cause].examples.extend(index);
            self.fruitless += usize::from(known == (self.causes.len(), self.syncs().count()));
            if self.syncs().count() == known.1 || self.is_full() {
                return Some(());
            }
            is_explained = true;
        }
    }

    /// Shrinks a state, and returns the index of its cause, which is added if it is new.
    fn find_cause(&mut self, mended: &Arc<CallRecording>, found: FailingCase) -> Option<usize> {
        let least = self.shrink(mended, found.clone())?;
        let (given, state) = (self.given, &least.case.state);
        let flaws =
            mended.flaws(state, given.is_fault_blamed, &mut experiment(self.lab, &least.case))?;
        let (flaw, mut sync) = self.choose_flaw(mended, &least.case, flaws)?;
        let (kind, culprit) = (mended.kind_of(flaw), flaw.culprit());
        let story = given.story(&least.case);
        let family_of = |at| story.path(mended.call(at).volume, &mended.family(mended.call(at)));
        let file = culprit.map_or_else(|| found.violation.kind.to_string(), family_of);
        let path = story.blamed_path(flaw);
        let commit = mended.commit_of(flaw, state).map(|at| format!("before {}", family_of(at)));
        let has_file = |it: &FoundCause| it.files.iter().any(|(known, _)| *known == file);
        let is_same = |it: &FoundCause| {
            it.diagnosis.cause.kind == kind && (has_file(it) || Some(&it.family) == commit.as_ref())
        };
        let recurs = |it: &FoundCause| {
            given.are_names_given
                && it.diagnosis.cause.kind == kind
                && !has_file(it)
                && culprit.is_some_and(|at| it.recurs_in(mended.call(at), sync.as_ref()))
        };
        let (same, recurring) =
            (self.causes.iter().position(is_same), self.causes.iter().position(recurs));
        if let (None, Some(index)) = (same, recurring) {
            self.causes[index].is_of_any_file = true;
            sync.iter_mut().for_each(|sync| sync.is_for_any_file = true);
        }
        let index = same.or(recurring).unwrap_or(self.causes.len());
        if index == self.causes.len() {
            let experiment = &mut experiment(self.lab, &least.case);
            let needs = mended.needs((state, flaw), given.is_fault_blamed, experiment)?;
            let cause = Cause { kind, proven: path.is_some(), path: path.clone() };
            let needs = Some(needs).filter(|&it| kind != CauseKind::Unknown || it != Needs::Fault);
            self.causes.push(FoundCause {
                diagnosis: Diagnosis { cause, needs, text: String::new() },
                found,
                least: least.clone(),
                family: commit.clone().unwrap_or_else(|| file.clone()),
                is_fix_safe: false,
                files: Vec::new(),
                flaw,
                examples: Vec::new(),
                forced_syncs: Vec::new(),
                syncs: Vec::new(),
                is_of_any_file: false,
            });
        }
        let cause = &mut self.causes[index];
        if !has_file(cause) {
            cause.files.push((file, path.unwrap_or_default()));
        }
        // One file that is also late for something else has a flaw of its own.
        if let ([(only, _)], None) = (&cause.files[..], commit) {
            cause.family = only.clone();
        }
        cause.forced_syncs.extend(sync.as_ref().and(culprit).and_then(|at| mended.forced_sync(at)));
        cause.syncs.extend(sync);
        Some(index)
    }

    /// Shrinks a state. It moves to before a failed call only if a like state fails there too:
    /// another bug that shows earlier must not take the place of the one that the failure shows.
    fn shrink(&mut self, mended: &CallRecording, mut failing: FailingCase) -> Option<FailingCase> {
        let state = failing.case.state.clone();
        let mut floor = mended.last_sound_cut(state.cut).filter(|&cut| mended.may_cut(cut));
        if let Some(cut) = floor {
            let earlier = failing.case.with_state(mended.risks(cut).losing(&state.lost_calls));
            if let Some(earlier) = self.check(&earlier)? {
                (failing, floor) = (earlier, None);
            }
        }
        let least = self.shrink_after(floor, mended, failing)?;
        for state in mended.alike_before_failure(&least.case.state) {
            if let Some(earlier) = self.check(&least.case.with_state(state))? {
                return self.shrink_after(None, mended, earlier);
            }
        }
        Some(least)
    }

    fn shrink_after(
        &mut self,
        floor: Option<Position>,
        mended: &CallRecording,
        start: FailingCase,
    ) -> Option<FailingCase> {
        let limits = ShrinkLimits { may_move_cut: true, treatments: self.given.treatments };
        // A lost ack must stay one. An earlier moment at which the same file is half written fails
        // too, but for another cause.
        let must_lose_ack = start.case.loses_ack(&start.violation);
        let (case, mut failing, mut is_spent) = (start.case.clone(), vec![start], false);
        let least = mended.shrink(limits, case.state.clone(), &mut |state| {
            if Some(state.cut) <= floor {
                return Some(false);
            }
            let case = case.with_state(state.clone());
            let checked = self.check_for(|it| !must_lose_ack || case.loses_ack(it), &case);
            is_spent |= checked.is_none();
            Some(checked?.map(|it| failing.push(it)).is_some())
        });
        failing.into_iter().find(|it| it.case.state == least && !is_spent)
    }

    /// Picks one of a state's flaws, with the sync that mends it. A lost call may be one that would
    /// only have repaired the damage, so of several, the one whose sync saves most states is taken.
    fn choose_flaw(
        &mut self,
        mended: &Arc<CallRecording>,
        least: &CrashCase,
        flaws: Vec<Flaw>,
    ) -> Option<(Flaw, Option<MissingSync>)> {
        let mut suspects: Vec<(Flaw, MissingSync)> = Vec::new();
        for &flaw in &flaws {
            let Flaw::Unsynced(lost) = flaw else { continue };
            let is_new = |sync: &MissingSync| suspects.iter().all(|(_, known)| known != sync);
            let sync = mended.missing_sync(lost, &least.state).filter(is_new);
            suspects.extend(sync.map(|sync| (flaw, sync)));
            if suspects.len() == SUSPECTS_MAX {
                break;
            }
        }
        let (mut best, is_only) = ((0, flaws[0], None), suspects.len() == 1);
        for (flaw, sync) in suspects {
            let tried =
                if is_only { None } else { Some(self.trial(least, mended.with_syncs([&sync]))?) };
            match tried {
                Some(Err((passed, _))) if passed < best.0 => {}
                Some(Err((passed, _))) => best = (passed + 1, flaw, Some(sync)),
                None | Some(Ok(_)) => return Some((flaw, Some(sync))),
            }
        }
        Some((best.1, best.2))
    }

    /// Checks the states that all the syncs leave. One that fails may show a further cause.
    fn try_fixes(&mut self) -> Option<FixResult> {
        let (mut tried, mut safe): (Vec<CrashCase>, _) = (Vec::new(), None);
        loop {
            let is_tried =
                |case: &CrashCase| tried.iter().any(|it| Arc::ptr_eq(calls_of(it), calls_of(case)));
            let with_fix = self.causes.iter().filter(|cause| !cause.syncs.is_empty());
            let Some(case) = with_fix.map(|cause| &cause.least.case).find(|it| !is_tried(it))
            else {
                return safe;
            };
            let (case, known) = (case.clone(), self.syncs().count());
            match self.trial(&case, calls_of(&case).with_syncs(self.syncs()))? {
                Ok(trial) => {
                    safe.get_or_insert(trial);
                    tried.push(case);
                }
                Err(_) if self.is_full() => return Some(FixResult::StillFails),
                Err((_, failing)) => {
                    if self.explain(&failing, None).is_none() || self.syncs().count() == known {
                        return Some(FixResult::StillFails);
                    }
                }
            }
        }
    }

    /// Checks states of a mended recording of a case. The error is the first that fails, after the
    /// number that passed.
    fn trial(
        &mut self,
        case: &CrashCase,
        mended: CallRecording,
    ) -> Option<Result<FixResult, (usize, FailingCase)>> {
        let request = PlanRequest {
            skips_start: case.phase != Phase::Workload,
            ..PlanRequest::of_workload(self.given.treatments, self.given.trial_states)
        };
        let mut plan = CallPlan::new(&Arc::new(mended), request, &mut Seed(0).rng("trial"));
        let mut states = 0;
        for state in plan.by_ref() {
            match self.check(&case.with_state(state))? {
                Some(failing) => return Some(Err((states, failing))),
                None => states += 1,
            }
        }
        Some(Ok(FixResult::Safe { states, is_exhaustive: plan.is_exhaustive() }))
    }
}

/// The lab, for experiments on variations of one case.
fn experiment<'a>(
    lab: Lab<'a>,
    case: &'a CrashCase,
) -> impl FnMut(&Arc<CallRecording>, &CrashState, Option<Position>) -> Option<bool> + 'a {
    move |recording, state, last_answer| {
        let recording = Recording::Posix(recording.clone());
        let mut case = CrashCase { recording, ..case.with_state(state.clone()) };
        if let Some(cut) = last_answer {
            case.history = Arc::new(case.history.unanswered_after(cut));
        }
        lab(&case).map(|violations| !violations.is_empty())
    }
}
