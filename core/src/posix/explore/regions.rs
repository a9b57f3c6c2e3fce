//! Splitting the states of a window by what each recovery has looked at.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::looks::{Answers, Look};
use super::parts::{Choice, Decided, Parts};
use super::states::{contradiction, state_at};
use crate::posix::build::build;
use crate::state::CrashState;
use crate::timeline::Position;

/// Splitting off the states of the window before costs a recovery for each new part, so it is done
/// only up to this many.
const NEW_PARTS_MAX: usize = 8;

/// The regions of one window that no recovery has looked into yet.
#[derive(Default)]
pub struct Explorer {
    /// By the fewer of their kept and their lost choices. So the states that lose little come first,
    /// together with those that keep little.
    waiting: BTreeMap<usize, Vec<Region>>,
    /// How many regions have been taken, and have yet to be split.
    taken: usize,
}

/// The states that agree with the first choices of a split, and differ in the next. Without a split, it
/// is all states.
#[derive(Clone, Default)]
struct Region(Option<(Arc<Split>, usize)>);

/// The choices that narrow a region down to one class.
struct Split {
    of: Region,
    choices: Vec<Choice>,
    /// Whether the choices are those that a recovery has looked at.
    is_observed: bool,
}

/// One state of a region, which is to be recovered.
pub struct Probe {
    pub parts: Arc<Parts>,
    region: Region,
    decided: Decided,
    kept: Vec<bool>,
}

/// The states that one recovery stands for.
pub struct Class {
    split: Split,
    pub decided: Decided,
    /// Whether the recovery has looked at what had set its region apart. One that repeats itself does.
    pub is_as_expected: bool,
    /// Whether all its states are sure to give the recovery the same answers.
    pub is_exact: bool,
}

impl Region {
    fn choices(&self) -> impl Iterator<Item = Choice> {
        let splits = std::iter::successors(self.0.as_ref(), |(split, _)| split.of.0.as_ref());
        splits.flat_map(|(split, place)| {
            let other = Choice { is_kept: !split.choices[*place].is_kept, ..split.choices[*place] };
            split.choices[..*place].iter().copied().chain([other])
        })
    }

    /// How many of its choices lose a part, and how many keep one.
    fn tally(&self) -> [usize; 2] {
        self.choices().fold([0, 0], |mut tally, choice| {
            tally[usize::from(choice.is_kept)] += 1;
            tally
        })
    }
}

impl Explorer {
    /// Starts on a window. With `covered_until`, the states that keep nothing from that position on are
    /// known to be checked elsewhere.
    pub fn new(parts: &Arc<Parts>, covered_until: Option<Position>) -> Explorer {
        let covered_until = covered_until.filter(|_| !parts.has_gaps);
        let first_new = covered_until.map(|start| parts.all.partition_point(|it| it.at < start));
        let Some(first) = first_new.filter(|it| parts.all.len() - it <= NEW_PARTS_MAX) else {
            return Explorer { waiting: [(0, vec![Region::default()])].into(), taken: 0 };
        };
        let (mut explorer, all) = (Explorer::default(), Probe::of(parts, Region::default()));
        let choices = (first..parts.all.len()).map(|part| Choice::new(part, false));
        explorer.enqueue(all.narrow(choices, false).0);
        explorer
    }

    pub fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.taken == 0
    }

    /// How many regions wait.
    pub fn backlog(&self) -> usize {
        self.waiting.values().map(Vec::len).sum()
    }

    /// Takes a region. Its class must come back by [`Explorer::enter`] or [`Explorer::abandon`].
    pub fn take(&mut self, parts: &Arc<Parts>, rng: &mut ChaCha8Rng) -> Option<Probe> {
        loop {
            let mut nearest = self.waiting.first_entry()?;
            let regions = nearest.get_mut();
            let probe = Probe::of(parts, regions.swap_remove(rng.random_range(0..regions.len())));
            if regions.is_empty() {
                nearest.remove();
            }
            match contradiction(parts, &probe.kept) {
                Some(choices) => self.enqueue(probe.narrow(choices, false).0),
                None => {
                    self.taken += 1;
                    return Some(probe);
                }
            }
        }
    }

    /// Queues the rest of the region of a class.
    pub fn enter(&mut self, class: Class) {
        self.taken -= 1;
        self.enqueue(class.split);
    }

    /// Leaves the rest of a region that was taken unchecked.
    pub fn abandon(&mut self) {
        self.taken -= 1;
    }

    fn enqueue(&mut self, split: Split) {
        let (mut tally, split) = (split.of.tally(), Arc::new(split));
        for (place, choice) in split.choices.iter().enumerate() {
            let (same, other) = (usize::from(choice.is_kept), usize::from(!choice.is_kept));
            let distance = tally[same].min(tally[other] + 1);
            self.waiting.entry(distance).or_default().push(Region(Some((split.clone(), place))));
            tally[same] += 1;
        }
    }
}

impl Probe {
    /// The open parts of a region go the way that most of its choices do.
    fn of(parts: &Arc<Parts>, region: Region) -> Probe {
        let (mut decided, [lost, kept]) = (vec![None; parts.all.len()], region.tally());
        region.choices().for_each(|choice| _ = parts.decide(&mut decided, choice));
        let kept = decided.iter().map(|it| it.unwrap_or(kept >= lost)).collect();
        Probe { parts: parts.clone(), region, decided, kept }
    }

    pub fn is_first(&self) -> bool {
        self.region.0.is_none()
    }

    /// It has the last cut of the window, which has the most acks to honour.
    pub fn state(&self) -> CrashState {
        state_at(&self.parts, &self.kept, self.parts.cut)
    }

    /// The class of its state, for a recovery that has looked at this.
    pub fn class(&self, looks: &[Look]) -> Class {
        let trees = build(&self.parts.recording, &self.state());
        let answers = Answers::to(looks, &self.parts, &self.kept, &trees);
        let is_as_expected = self.region.0.as_ref().is_none_or(|(split, place)| {
            !split.is_observed || answers.is_looked_at[split.choices[*place].part as usize]
        });
        let (split, decided) = self.narrow(answers.choices, true);
        Class { split, decided, is_as_expected, is_exact: answers.is_exact }
    }

    /// Makes these choices within its region, but for those that follow from earlier ones.
    fn narrow(
        &self,
        choices: impl IntoIterator<Item = Choice>,
        is_observed: bool,
    ) -> (Split, Decided) {
        let mut decided = self.decided.clone();
        let is_news = |&choice: &Choice| !self.parts.decide(&mut decided, choice).is_empty();
        let choices = choices.into_iter().filter(is_news).collect();
        (Split { of: self.region.clone(), choices, is_observed }, decided)
    }
}

impl Class {
    /// The state of the class that keeps least, at the last cut of the window and at the earliest that
    /// allows it, from `start` on.
    pub fn least(&self, parts: &Parts, start: Position) -> [CrashState; 2] {
        let mut decided = self.decided.clone();
        loop {
            let kept = Vec::from_iter(decided.iter().map(|it| *it == Some(true)));
            let open = |choice: &Choice| decided[choice.part as usize].is_none();
            let choices = contradiction(parts, &kept).unwrap_or_default();
            let Some(&cure) =
                choices.iter().filter(|it| open(it)).max_by_key(|it| Reverse(it.part))
            else {
                let last = kept.iter().rposition(|&it| it).map(|it| parts.all[it].at.next());
                let earliest = last.map_or(start, |cut| cut.max(start));
                return [parts.cut, earliest].map(|cut| state_at(parts, &kept, cut));
            };
            parts.decide(&mut decided, Choice { is_kept: true, ..cure });
        }
    }
}
