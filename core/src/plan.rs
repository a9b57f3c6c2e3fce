//! What is asked of a plan of crash states, and what one gives, under either model.

use std::collections::{HashSet, VecDeque};
use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::Xxh3Default;

use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// It stands for a kind of window in any recording of one run.
pub type KindKey = u64;

/// The states that are wanted of a recording.
#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    pub allowed: &'a [UnflushedPolicy],
    pub scope: Scope,
    /// The kinds of window that other recordings have.
    pub known_kinds: Option<&'a HashSet<KindKey>>,
    /// The cuts from which the judge asks for more, though no answer has come.
    pub stricter_from: &'a [Position],
    /// Whether to leave out the volumes as they began, as for a recording with no acks of its own.
    pub skips_start: bool,
    /// Whether the plan will hear what recoveries have looked at.
    pub may_watch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// Every state.
    All,
    /// The same, where each call is made only once, so that each cut is a kind of its own.
    FirstStart,
    /// The kinds that no other recording has, and a few more states.
    NewKinds,
}

impl PlanRequest<'_> {
    /// For the only recording of a workload.
    pub fn of_workload(allowed: &[UnflushedPolicy]) -> PlanRequest<'_> {
        PlanRequest {
            allowed,
            scope: Scope::All,
            known_kinds: None,
            stricter_from: &[],
            skips_start: false,
            may_watch: false,
        }
    }

    pub(crate) fn is_known(&self, kind: KindKey) -> bool {
        self.known_kinds.is_some_and(|known| known.contains(&kind))
    }

    /// How many states may follow those of the kinds, if some of those are new and if none is.
    pub(crate) fn depth(&self, has_new_kinds: bool) -> u64 {
        match (self.scope, has_new_kinds) {
            (Scope::NewKinds, true) => 32,
            (Scope::NewKinds, false) => 4,
            (Scope::All | Scope::FirstStart, _) => u64::MAX,
        }
    }
}

/// How far the states that a plan has given go, once they have all been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reach {
    /// Of how many recordings of the workload.
    pub recordings: u64,
    pub kinds: u64,
    pub kinds_given: u64,
    /// Every state that loses at most this many calls has been given.
    pub losses: Option<u32>,
    /// Whether they stand for every state.
    pub is_all: bool,
    /// How many those are, up to `u64::MAX`, if they could be counted.
    pub states: Option<u64>,
    /// Whether two recoveries have differed, though nothing that they looked at did.
    pub is_unrepeatable: bool,
}

impl Reach {
    /// That of no recording at all, to which others are added.
    pub const EMPTY: Reach = Reach {
        recordings: 0,
        kinds: 0,
        kinds_given: 0,
        losses: Some(u32::MAX),
        is_all: true,
        states: Some(0),
        is_unrepeatable: false,
    };

    /// That of two recordings together.
    pub fn and(self, other: Reach) -> Reach {
        Reach {
            recordings: self.recordings + other.recordings,
            kinds: self.kinds + other.kinds,
            kinds_given: self.kinds_given + other.kinds_given,
            losses: self.losses.min(other.losses),
            is_all: self.is_all && other.is_all,
            states: self.states.zip(other.states).map(|(one, more)| one.saturating_add(more)),
            is_unrepeatable: self.is_unrepeatable || other.is_unrepeatable,
        }
    }
}

/// A hash that is the same in every run.
pub(crate) fn key_of(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The first of each list, then the second of each, and so on.
pub fn in_turns<T>(lists: Vec<Vec<T>>) -> impl Iterator<Item = T> {
    let mut lists = VecDeque::from_iter(lists.into_iter().map(Vec::into_iter));
    std::iter::from_fn(move || {
        loop {
            let mut list = lists.pop_front()?;
            if let Some(item) = list.next() {
                lists.push_back(list);
                return Some(item);
            }
        }
    })
}
