//! Counting the states of a window.

use std::collections::HashSet;

use super::parts::{Choice, Decided, PartId, Parts};

/// Counting is given up once it has gone through this many parts.
const STEPS_MAX: usize = 400_000;

/// In how many ways the open parts can be kept or lost, up to `u64::MAX`. `None` if that is too hard.
pub fn count_states(parts: &Parts, decided: Option<&Decided>) -> Option<u64> {
    let decided = decided.cloned().unwrap_or_else(|| vec![None; parts.all.len()]);
    let count = Counting { parts, decided, steps: 0 }.count(&Vec::from_iter(0..parts.all.len()));
    count.filter(|_| parts.files.values().all(|file| !file.is_coarse))
}

struct Counting<'a> {
    parts: &'a Parts,
    decided: Decided,
    steps: usize,
}

impl Counting<'_> {
    fn open_neighbours(&self, id: PartId) -> impl Iterator<Item = PartId> {
        let part = &self.parts.all[id];
        part.needs.iter().chain(&part.needed_by).copied().filter(|&it| self.decided[it].is_none())
    }

    /// Groups of parts that do not depend on each other multiply.
    fn count(&mut self, among: &[PartId]) -> Option<u64> {
        self.steps = Some(self.steps + among.len()).filter(|&it| it <= STEPS_MAX)?;
        let (mut met, mut product) = (HashSet::new(), 1_u64);
        for &first in among {
            if product < u64::MAX && self.decided[first].is_none() && met.insert(first) {
                let (mut group, mut pending) = (Vec::new(), vec![first]);
                while let Some(id) = pending.pop() {
                    pending.extend(self.open_neighbours(id).filter(|&it| met.insert(it)));
                    group.push(id);
                }
                group.sort_unstable();
                product = product.saturating_mul(self.count_group(&group)?);
            }
        }
        Some(product)
    }

    /// Deciding a part in the middle, with many neighbours, makes the group fall apart soonest.
    fn count_group(&mut self, group: &[PartId]) -> Option<u64> {
        let worth = |&place: &usize| {
            self.open_neighbours(group[place]).count() * (place + 1).min(group.len() - place)
        };
        let pivot = group[(0..group.len()).max_by_key(worth)?];
        [true, false].into_iter().try_fold(0_u64, |sum, is_kept| {
            let done = self.parts.decide(&mut self.decided, Choice::new(pivot, is_kept));
            let count = self.count(group);
            done.into_iter().for_each(|id| self.decided[id] = None);
            Some(sum.saturating_add(count?))
        })
    }
}
