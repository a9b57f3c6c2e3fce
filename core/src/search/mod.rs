//! Sorting the failing states of a run by their causes. The caller checks each state.
//!
//! A failing state is shrunk, and its cause is what is left. If that is a missing sync, the sync is
//! added to every recording. A state that still fails then has another cause. In the end, the
//! states that the added syncs leave are checked, which tests the fixes. A state belongs to a cause
//! only by such an experiment, and never by how its violation looks.

mod found;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

pub use found::FoundCause;
use found::Suspect;
use xxhash_rust::xxh3::Xxh3Default;

use crate::call::Call;
use crate::case::{CrashCase, FailingCase, Phase};
use crate::cause::{Cause, CauseKind, Diagnosis, Needs};
use crate::judge::Violation;
use crate::model::Recording;
use crate::plan::PlanRequest;
use crate::posix::{
    CallPlan, CallRecording, FixResult, Flaw, MissingSync, Story, cause, failures, forced, gap,
    groups, repair, shrink, steps, tears,
};
use crate::seed::Seed;
use crate::state::{CrashState, LostCalls, ShrinkLimits};
use crate::text;
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// Unless there is time for more, the test of the fixes looks for no further cause beyond this many syncs.
const SYNCS_MAX: usize = 12;
/// The same for the failing states, once this many have been shrunk to nothing new, or this many looked into.
const FRUITLESS_MAX: usize = 3;
const FURTHER_EXAMPLES_MAX: usize = 16;
/// Of several calls that would each have saved a state, this many have their fixes tried.
const SUSPECTS_MAX: usize = 3;

/// Recovers cases side by side, and returns the violations of each. `None` means that no more can be
/// checked.
pub type Experiment<'a> = &'a mut dyn FnMut(&[CrashCase]) -> Option<Vec<Vec<Violation>>>;

#[derive(Clone, Copy)]
pub struct CauseSearch<'a> {
    /// No state is tried that is harsher than all of these.
    pub treatments: &'a [UnflushedPolicy],
    /// How many states the fixes are tried on.
    pub trial_states: usize,
    /// How many cases are checked at once, where the next ones are known.
    pub batch: usize,
    /// Whether the run's violations have not shown without its faults.
    pub is_fault_blamed: bool,
    /// Whether the user has named the files, as those of a command. The same flaw in several of
    /// them is then one cause.
    pub are_names_given: bool,
    /// What the paths of each volume begin with.
    pub roots: &'a [String],
    /// What an ack is to the reader, as in `the ack`.
    pub ack: &'a str,
    /// A recording of the same scenario with another seed, which shows the names that are made up.
    pub other_recording: Option<&'a Recording>,
    /// What a failure elsewhere has said. A cause is shown on a file that this names, where it can be.
    pub complaint: &'a str,
    /// Whether there is time to go on past the first causes, until every state has been traced.
    pub has_time: &'a dyn Fn() -> bool,
}

struct Search<'a, 'b> {
    given: CauseSearch<'a>,
    experiment: Experiment<'b>,
    causes: Vec<FoundCause>,
    fruitless: usize,
    /// The violations of each state that has been checked.
    answers: HashMap<StateKey, Vec<Violation>>,
    /// The cause of each shrunk state that no sync mends.
    shrunk: HashMap<StateKey, usize>,
}

/// Stands for a case among those of one search.
type StateKey = u128;

fn key_of(case: &CrashCase) -> StateKey {
    let mut hasher = Xxh3Default::new();
    (Arc::as_ptr(calls_of(case)), case.checks.write_after, case.checks.keeps_driver)
        .hash(&mut hasher);
    (case.state.cut, case.state.lost_calls()).hash(&mut hasher);
    hasher.digest128()
}

impl CauseSearch<'_> {
    /// Finds the causes of failing states of posix recordings. The first `leading` examples are all
    /// looked into, and the rest for as long as that pays or there is time.
    pub fn run(
        self,
        examples: &[&FailingCase],
        leading: usize,
        experiment: Experiment<'_>,
    ) -> Vec<FoundCause> {
        let (examples, recordings) = self.labelled(examples);
        let (causes, answers, shrunk) = Default::default();
        let mut search = Search { given: self, experiment, causes, fruitless: 0, answers, shrunk };
        for FailingCase { case, violation } in &examples {
            search.answers.entry(key_of(case)).or_default().push(violation.clone());
        }
        let trial = search.sort(&examples, leading);
        let mut causes = search.causes;
        let with_fix = causes.iter().filter(|cause| !cause.syncs.is_empty()).count();
        for cause in &mut causes {
            let trial = trial.filter(|_| !cause.syncs.is_empty()).unwrap_or(FixResult::Untested);
            cause.is_fix_safe = matches!(trial, FixResult::Safe { .. });
            let story = self.story(&cause.least.case);
            cause.diagnosis.text = cause.text(&story, trial, with_fix.saturating_sub(1));
            cause.sites = cause.list_sites(&self, &recordings);
        }
        causes
    }

    /// The same examples on recordings that know their steps, and those recordings.
    fn labelled(&self, examples: &[&FailingCase]) -> (Vec<FailingCase>, Vec<Arc<CallRecording>>) {
        let (mut places, mut recordings) = (HashMap::new(), Vec::new());
        let mut examples: Vec<FailingCase> = examples.iter().copied().cloned().collect();
        for FailingCase { case, .. } in &mut examples {
            let place = *places.entry(Arc::as_ptr(calls_of(case))).or_insert_with(|| {
                let other = self.other_recording.and_then(Recording::as_posix).map(|it| &**it);
                recordings.push(Arc::new(steps::labelled(calls_of(case), &case.history, other)));
                recordings.len() - 1
            });
            case.recording = Recording::Posix(recordings[place].clone());
        }
        (examples, recordings)
    }

    fn story<'a>(&'a self, case: &'a CrashCase) -> Story<'a> {
        let ack = if has_early_read(case) { "the read that shows it" } else { self.ack };
        Story { recording: calls_of(case), state: &case.state, roots: self.roots, ack }
    }
}

/// Whether a shrunk state fails only because a read promised a write that would have been whole and
/// durable by its own ack.
fn has_early_read(case: &CrashCase) -> bool {
    let (calls, lost) = (calls_of(case), case.state.lost_calls());
    let read = groups::trigger(calls, &case.state);
    let op = case.history.ops.iter().find(|op| read.is_some() && op.read_at == read);
    let is_safe_at = |at| calls.losing(at, lost).lost_calls().is_empty();
    !lost.is_empty() && op.and_then(|op| op.end).is_some_and(|end| is_safe_at(end.at))
}

fn calls_of(case: &CrashCase) -> &Arc<CallRecording> {
    case.recording.as_posix().expect("the examples are of posix recordings")
}

/// Each step returns `None` once the experiment has.
impl Search<'_, '_> {
    /// Traces the examples, and returns how the fixes have fared.
    fn sort(&mut self, examples: &[FailingCase], leading: usize) -> Option<FixResult> {
        self.explain_complaint(examples)?;
        let mut rest = examples.iter().enumerate().peekable();
        while let Some((index, example)) = rest.next_if(|&(index, _)| {
            let pays = self.fruitless < FRUITLESS_MAX && index < leading + FURTHER_EXAMPLES_MAX;
            index < leading || pays
        }) {
            self.explain(example, Some(index))?;
        }
        let (trial, known) = (self.try_fixes(), self.syncs().count());
        let has_time = self.given.has_time;
        let rest = Vec::from_iter(rest);
        let traced =
            rest.chunks(self.given.batch).take_while(|_| has_time()).try_for_each(|batch| {
                let left = Vec::from_iter(batch.iter().map(|(_, it)| self.mended(&it.case).1));
                self.check_ahead(&left)?;
                batch.iter().try_for_each(|&(index, it)| self.explain(it, Some(index)))
            });
        if self.syncs().count() == known { trial } else { traced.and_then(|()| self.try_fixes()) }
    }

    /// Traces a state that loses only calls on the files that the complaint names, or else tears one of
    /// them, if such a state fails. Another file's failure may hide theirs in every example.
    fn explain_complaint(&mut self, examples: &[FailingCase]) -> Option<()> {
        let CauseSearch { complaint, treatments, .. } = self.given;
        let cases = examples.iter().filter(|_| !complaint.is_empty()).map(|it| &it.case);
        let is_named = |case: &CrashCase, call: &Call| {
            text::names_file(complaint, &calls_of(case).known_path(call))
        };
        let losing = cases.clone().map(|case| {
            let risks = calls_of(case).risks(case.state.cut);
            case.with_state(risks.losing_all(|it| is_named(case, it.call)))
        });
        let tearing = cases.take(1).flat_map(|case| {
            let states =
                tears::of_last(calls_of(case), |call| is_named(case, call), FURTHER_EXAMPLES_MAX);
            states.into_iter().map(|state| case.with_state(state))
        });
        let losing = losing.filter(|it| !it.state.lost_calls().is_empty());
        for case in losing.take(FURTHER_EXAMPLES_MAX).chain(tearing) {
            if calls_of(&case).treatment(&case.state).is_some_and(|it| treatments.contains(&it))
                && let Some(failing) = self.check(&case)?
            {
                return self.explain(&failing, None);
            }
        }
        Some(())
    }

    fn syncs(&self) -> impl Iterator<Item = &MissingSync> {
        self.causes.iter().flat_map(|cause| &cause.syncs)
    }

    fn is_full(&self) -> bool {
        self.syncs().count() >= SYNCS_MAX && !(self.given.has_time)()
    }

    /// The recording of a case with all known syncs, and the case as those leave it.
    fn mended(&self, case: &CrashCase) -> (Arc<CallRecording>, CrashCase) {
        let mended = Arc::new(repair::with_syncs(calls_of(case), self.syncs()));
        let left = mended.losing(case.state.cut, case.state.lost_calls());
        (mended, case.with_state(left))
    }

    /// Checks those of some cases that have no answer yet.
    fn check_ahead(&mut self, cases: &[CrashCase]) -> Option<()> {
        let open = cases.iter().filter(|it| !self.answers.contains_key(&key_of(it)));
        let open = Vec::from_iter(open.cloned());
        if !open.is_empty() {
            self.answers.extend(open.iter().map(key_of).zip((self.experiment)(&open)?));
        }
        Some(())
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
        self.check_ahead(std::slice::from_ref(case))?;
        let violation = self.answers[&key_of(case)].iter().find(|it| counts(it)).cloned();
        Some(violation.map(|violation| FailingCase { case: case.clone(), violation }))
    }

    /// Finds every cause for which a state fails.
    fn explain(&mut self, example: &FailingCase, index: Option<usize>) -> Option<()> {
        let (mut failing, mut causes) = (example.clone(), Vec::new());
        loop {
            let (mended, left) = self.mended(&failing.case);
            match self.check(&left)? {
                Some(still) => failing = still,
                None if !causes.is_empty() => break,
                None => {
                    causes = self.causes_that_mend(&failing.case)?;
                    break;
                }
            }
            let known = (self.causes.len(), self.syncs().count());
            causes.push(self.find_cause(&mended, failing.clone())?);
            self.fruitless += usize::from(known == (self.causes.len(), self.syncs().count()));
            if self.syncs().count() == known.1 || index.is_none() && self.is_full() {
                break;
            }
        }
        causes.into_iter().for_each(|cause| self.causes[cause].examples.extend(index));
        Some(())
    }

    /// Of a state that passes with all known syncs: the first cause whose own are enough, or else
    /// every one whose syncs change it.
    fn causes_that_mend(&mut self, case: &CrashCase) -> Option<Vec<usize>> {
        let (calls, state, mut involved) = (calls_of(case), &case.state, Vec::new());
        for index in 0..self.causes.len() {
            let mended = repair::with_syncs(calls, &self.causes[index].syncs);
            let left = mended.losing(state.cut, state.lost_calls());
            if left != *state {
                if self.check(&case.with_state(left))?.is_none() {
                    return Some(vec![index]);
                }
                involved.push(index);
            }
        }
        Some(involved)
    }

    /// Shrinks a state, and returns the index of its cause, which is added if it is new.
    fn find_cause(&mut self, mended: &Arc<CallRecording>, found: FailingCase) -> Option<usize> {
        let least = self.shrink(mended, found.clone())?;
        if let Some(&index) = self.shrunk.get(&key_of(&least.case)) {
            return Some(index);
        }
        let (given, mut suspect) = (self.given, self.suspect_in(mended, &least)?);
        let same = self.causes.iter().position(|it| it.includes(&suspect));
        let recurring =
            || self.causes.iter().position(|it| given.are_names_given && it.recurs_in(&suspect));
        let index = same.or_else(recurring).unwrap_or(self.causes.len());
        if index == self.causes.len() {
            let (kind, state) = (suspect.kind, &least.case.state);
            let experiment = &mut variations_of(self.experiment, &least.case);
            let needs =
                cause::needs(mended, (state, suspect.flaw), given.is_fault_blamed, experiment)?;
            if let Flaw::BadMoment(at, gap) = &mut suspect.flaw
                && !least.violation.needs_more_writes
            {
                *gap = gap::examine(mended, *at, experiment)?;
            }
            let cause = Cause { kind, proven: suspect.path.is_some(), path: suspect.path.clone() };
            let needs = Some(needs).filter(|&it| kind != CauseKind::Unknown || it != Needs::Fault);
            self.causes.push(FoundCause {
                diagnosis: Diagnosis { cause, needs, text: String::new() },
                found,
                least: least.clone(),
                family: suspect.family(),
                sites: Vec::new(),
                is_fix_safe: false,
                suspects: Vec::new(),
                examples: Vec::new(),
                forced_syncs: Vec::new(),
                syncs: Vec::new(),
                is_of_any_file: false,
            });
        } else if same.is_none() {
            self.causes[index].is_of_any_file = true;
        }
        let cause = &mut self.causes[index];
        match suspect.sync.as_ref().zip(suspect.flaw.culprit()) {
            Some((sync, at)) => {
                cause.forced_syncs.extend(forced::forced_sync(mended, at));
                cause.syncs.push(if cause.is_of_any_file {
                    sync.for_any_file()
                } else {
                    sync.clone()
                });
            }
            None => _ = self.shrunk.insert(key_of(&least.case), index),
        }
        cause.suspects.push(suspect);
        Some(index)
    }

    /// The flaw that a shrunk state shows.
    fn suspect_in(&mut self, mended: &Arc<CallRecording>, least: &FailingCase) -> Option<Suspect> {
        let (given, state) = (self.given, &least.case.state);
        let flaws = cause::flaws(
            mended,
            state,
            given.is_fault_blamed,
            &mut variations_of(self.experiment, &least.case),
        )?;
        let (flaw, sync) = self.choose_flaw(mended, &least.case, flaws)?;
        let story = given.story(&least.case);
        let family_of =
            |at| story.path(mended.call(at).volume, &groups::family(mended, mended.call(at)));
        let (step, path) = (
            flaw.culprit().and_then(|at| steps::step(mended, at).cloned()),
            story.blamed_path(flaw),
        );
        let is_within_file = sync
            .as_ref()
            .zip(step.as_ref())
            .is_some_and(|(sync, step)| sync.before.file == step.file);
        let is_rewritten =
            self.causes.iter().flat_map(|it| &it.suspects).any(|it| it.rewrites(&path));
        let kill = flaw.culprit().filter(|_| is_within_file && is_rewritten).map(|at| {
            let cut = at.next().max(mended.first_cut());
            least.case.with_state(CrashState::of_calls(cut, LostCalls::new()))
        });
        Some(Suspect {
            is_within_rewrite: kill.map_or(Some(None), |kill| self.check(&kill))?.is_some(),
            flaw,
            kind: cause::kind_of(calls_of(&least.case), state, flaw),
            step,
            file: flaw.culprit().map_or_else(|| least.violation.kind.to_string(), family_of),
            path,
            commit: flaw
                .culprit()
                .filter(|&it| flaw == Flaw::Unsynced(it))
                .and_then(|it| repair::commit_of(mended, it, state))
                .map(|at| format!("before {}", family_of(at))),
            sync,
        })
    }

    /// Shrinks a state. It moves to before a failed call only if a like state fails there too:
    /// another bug that shows earlier must not take the place of the one that the failure shows.
    fn shrink(&mut self, mended: &CallRecording, mut failing: FailingCase) -> Option<FailingCase> {
        let state = failing.case.state.clone();
        let mut floor =
            failures::last_sound_cut(mended, state.cut).filter(|&cut| mended.may_cut(cut));
        if let Some(cut) = floor {
            let earlier = failing.case.with_state(mended.losing(cut, state.lost_calls()));
            if let Some(earlier) = self.check(&earlier)? {
                (failing, floor) = (earlier, None);
            }
        }
        let least = self.shrink_after(floor, mended, failing)?;
        for state in failures::alike_before_failure(mended, &least.case.state) {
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
        let least = shrink::shrink(mended, limits, case.state.clone(), &mut |state| {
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
            let sync = repair::missing_sync(mended, lost, &least.state).filter(is_new);
            suspects.extend(sync.map(|sync| (flaw, sync)));
            if suspects.len() == SUSPECTS_MAX {
                break;
            }
        }
        let (mut best, is_only) = ((0, flaws[0], None), suspects.len() == 1);
        for (flaw, sync) in suspects {
            let tried = if is_only {
                None
            } else {
                Some(self.trial(least, repair::with_syncs(mended, [&sync]))?)
            };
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
        let (mut tried, mut passed): (Vec<CrashCase>, _) = (Vec::new(), 0);
        loop {
            let is_tried =
                |case: &CrashCase| tried.iter().any(|it| Arc::ptr_eq(calls_of(it), calls_of(case)));
            let with_fix = self.causes.iter().filter(|cause| !cause.syncs.is_empty());
            let Some(case) = with_fix.map(|cause| &cause.least.case).find(|it| !is_tried(it))
            else {
                return (!tried.is_empty()).then_some(FixResult::Safe { states: passed });
            };
            let (case, known) = (case.clone(), self.syncs().count());
            match self.trial(&case, repair::with_syncs(calls_of(&case), self.syncs()))? {
                Ok(states) => {
                    passed += states;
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

    /// Checks states of a mended recording of a case, and counts them. The error is the first that fails, after the
    /// number that passed.
    fn trial(
        &mut self,
        case: &CrashCase,
        mended: CallRecording,
    ) -> Option<Result<usize, (usize, FailingCase)>> {
        let request = PlanRequest {
            skips_start: case.phase != Phase::Workload,
            ..PlanRequest::of_workload(self.given.treatments)
        };
        let mut plan = CallPlan::new(&Arc::new(mended), request, &mut Seed(0).rng("trial"));
        let mut states = 0;
        loop {
            let room = self.given.batch.min(self.given.trial_states - states);
            let planned = std::iter::from_fn(|| plan.take().transpose()).take(room);
            let batch = planned.map(|it| Some(case.with_state(it.ok()?.state)));
            let batch = batch.collect::<Option<Vec<_>>>()?;
            if batch.is_empty() {
                return Some(Ok(states));
            }
            self.check_ahead(&batch)?;
            for case in &batch {
                match self.check(case)? {
                    Some(failing) => return Some(Err((states, failing))),
                    None => states += 1,
                }
            }
        }
    }
}

/// Experiments on variations of one case.
fn variations_of<'a>(
    experiment: Experiment<'a>,
    case: &'a CrashCase,
) -> impl FnMut(&Arc<CallRecording>, &CrashState, Option<Position>) -> Option<bool> + 'a {
    move |recording, state, last_answer| {
        let recording = Recording::Posix(recording.clone());
        let mut case = CrashCase { recording, ..case.with_state(state.clone()) };
        if let Some(cut) = last_answer {
            case.history = Arc::new(case.history.unanswered_after(cut));
        }
        experiment(&[case]).map(|violations| !violations[0].is_empty())
    }
}
