//! The cause of a schedule that has failed on a live cluster.
//!
//! What the members do after a loss cannot be worked out from a recording, so each experiment plays the
//! schedule again: with fewer faults, with nothing lost, and with one file's losses alone. Elections
//! differ each time, so each is made several times.

use std::collections::BTreeMap;
use std::time::Duration;

use crashfarm_core::posix::FileLoss;
use crashfarm_core::{
    Activity, Cause, Diagnosis, Finding, Kind, Losing, Needs, RunEvent, Schedule, cause_signature,
};
use parking_lot::Mutex;

use crate::prepared::Boot;
use crate::record::Staging;
use crate::run::{Run, RunLimits, in_parallel};
use crate::states::{SCHEDULES_PER_WORKER, Trial, play};

/// The tries of one round of experiments, which are shared among its variants.
const TRIES: usize = 6;
/// The files that have lost most calls are tried, up to this many.
const SUSPECTS_MAX: usize = 3;
/// A loss is the cause once a schedule that fails as often without it would so seldom have passed all its tries.
const DOUBT_MAX: f64 = 0.05;
const LOSSLESS_TRIES_MAX: usize = 12;
const REPLAYS: usize = 3;
const REPLAY_PATIENCE: Duration = Duration::from_secs(30);

/// How one variant of a schedule has fared.
struct Tried {
    schedule: Schedule,
    tries: usize,
    failures: Vec<Trial>,
}

struct Search<'a> {
    run: &'a Run<'a>,
    limits: &'a RunLimits,
    finding: &'a Finding,
}

/// Gives a finding its cause, and the state of the least schedule that has failed.
pub fn explain(run: &Run<'_>, limits: &RunLimits, finding: &mut Finding, schedule: Schedule) {
    run.log.tell(RunEvent::Doing(Activity::Rescheduling));
    let search = Search { run, limits, finding };
    let mut least = search.least(schedule);
    let (mut diagnosis, family) = search.diagnose(&least);
    let episodes = least.schedule.words();
    let rate =
        format!("Played again, that failed in {} of {} tries", least.failures.len(), least.tries);
    if let Some(Trial { report, checked, .. }) = least.failures.pop() {
        (finding.case, finding.violation) = (report.case, checked.violations()[0].clone());
        finding.logs = checked.judged.logs;
    }
    let replays = Search { run, limits, finding }.replays();
    diagnosis.text += &format!(
        "\nThe faults: {episodes}.\n{rate}, and its last disks in {replays} of {REPLAYS} replays. `retest` plays it again."
    );
    if let Some(family) = family.filter(|_| diagnosis.cause.proven) {
        finding.signature = cause_signature(&run.scenario.name, diagnosis.cause.kind, &family);
    }
    (finding.diagnosis, finding.is_minimal) = (Some(diagnosis), true);
}

impl Search<'_> {
    /// Plays each variant so many times, side by side.
    fn try_all(&self, variants: Vec<(Schedule, usize)>) -> Vec<Tried> {
        let turns =
            variants.iter().enumerate().flat_map(|(index, it)| std::iter::repeat_n(index, it.1));
        let (turns, is_moot) = (Mutex::new(turns), || self.limits.is_over());
        let new = |(schedule, _): &(Schedule, _)| Tried {
            schedule: schedule.clone(),
            tries: 0,
            failures: Vec::new(),
        };
        let all = Mutex::new(Vec::from_iter(variants.iter().map(new)));
        in_parallel(2 * self.limits.workers * SCHEDULES_PER_WORKER, || {
            for index in std::iter::from_fn(|| turns.lock().next().filter(|_| !is_moot())) {
                let staging = Staging { schedule: &variants[index].0, is_moot: &is_moot };
                let Ok(Some(trial)) = play(self.run, &staging, self.finding.case.checks) else {
                    continue;
                };
                // Slowness may be all that is behind a hang of another kind of finding.
                if !trial.checked.has(Kind::Hang) || self.finding.violation.kind == Kind::Hang {
                    let tried = &mut all.lock()[index];
                    tried.tries += 1;
                    tried.failures.extend(Some(trial).filter(|it| !it.checked.passes()));
                }
            }
        });
        all.into_inner()
    }

    /// The one episode of a schedule that fails most often by itself, or else the whole.
    fn least(&self, whole: Schedule) -> Tried {
        let alone = whole
            .episodes
            .iter()
            .map(|it| Schedule { episodes: vec![it.clone()], ..whole.clone() });
        let tries = TRIES.div_ceil(whole.episodes.len()).max(2);
        let tried = self.try_all(alone.map(|it| (it, tries)).collect()).into_iter();
        let best =
            tried.max_by_key(|it| (it.failures.len(), usize::MAX - it.schedule.moves().count()));
        let best = best.filter(|it| !it.failures.is_empty() || it.schedule == whole);
        best.unwrap_or_else(|| self.try_all(vec![(whole, TRIES)]).remove(0))
    }

    /// The diagnosis of a schedule, with what its signature is made of.
    fn diagnose(&self, least: &Tried) -> (Diagnosis, Option<String>) {
        let mut losses: BTreeMap<FileLoss, usize> = BTreeMap::new();
        for (loss, calls) in
            least.failures.iter().flat_map(|it| &it.played.outages).flat_map(|it| it.losses())
        {
            *losses.entry(loss).or_default() += calls.len();
        }
        let needs_no_loss = || {
            let why = "It shows even when no member loses anything, so no fsync can help. Look at how one catches up.";
            (Diagnosis { needs: Some(Needs::Kill), ..Diagnosis::unknown(why) }, None)
        };
        if least.failures.is_empty() {
            return (
                Diagnosis::unknown("The violation did not show reliably enough for experiments."),
                None,
            );
        } else if losses.is_empty() {
            return needs_no_loss();
        }
        let mut suspects = Vec::from_iter(losses);
        suspects.sort_by_key(|(_, calls)| usize::MAX - calls);
        let losing = |losing| Schedule { losing, ..least.schedule.clone() };
        let rate = least.failures.len() as f64 / (least.tries + 1) as f64;
        let doubt = |tries: usize| (1.0 - rate).powi(tries as i32);
        let enough = (2..LOSSLESS_TRIES_MAX)
            .find(|&it| doubt(it) <= DOUBT_MAX)
            .unwrap_or(LOSSLESS_TRIES_MAX);
        let alone =
            suspects.iter().take(SUSPECTS_MAX).map(|it| (losing(Losing::Only(it.0.clone())), 3));
        let mut tried =
            self.try_all([(losing(Losing::Nothing), enough)].into_iter().chain(alone).collect());
        let lossless = tried.remove(0);
        if !lossless.failures.is_empty() {
            return needs_no_loss();
        }
        let best = tried.iter().zip(&suspects).rev().max_by_key(|it| it.0.failures.len());
        let (shown, loss) = best
            .filter(|it| !it.0.failures.is_empty())
            .map_or((least, &suspects[0].0), |(it, own)| (it, &own.0));
        let is_alone = shown.schedule.losing != Losing::Drawn;
        let (proven, roots) =
            (is_alone && doubt(lossless.tries) <= DOUBT_MAX, self.run.scenario.shown_roots());
        let mut outages = shown.failures.iter().flat_map(|it| it.played.outages.iter().rev());
        let (cause, calls) = outages
            .find_map(|it| it.blame(loss, &roots, proven))
            .unwrap_or((Cause::UNKNOWN, String::new()));
        let with_loss = match is_alone {
            true => format!(
                "With only that lost, it failed in {} of {} tries",
                shown.failures.len(),
                shown.tries
            ),
            false => "No one file's losses were enough".to_owned(),
        };
        let what = if loss.is_of_name { "its folder" } else { "that file" };
        let fix = if proven {
            format!("\nFix: have a member fsync {what} before it answers for what is there.")
        } else {
            String::new()
        };
        let text = format!(
            "{cause}\n{calls}{with_loss}; with nothing lost, it passed all {}.{fix}",
            lossless.tries
        );
        (Diagnosis { cause, needs: Some(Needs::PowerCut), text }, Some(loss.family.clone()))
    }

    /// How often the finding's disks show its kind of violation, when all members start on them.
    fn replays(&self) -> usize {
        let (shown, Finding { case, violation, .. }) = (Mutex::new(0), self.finding);
        in_parallel(REPLAYS, || {
            let checked = self.run.checker.check(case, Boot::Quick(Some(REPLAY_PATIENCE)));
            *shown.lock() += usize::from(checked.is_ok_and(|it| it.has(violation.kind)));
        });
        shown.into_inner()
    }
}
