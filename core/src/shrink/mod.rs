//! The search for a simpler crash state. It knows no guest and no clock.
//!
//! A state is a cut and its *damage*: the unflushed writes that are dropped or torn. All others
//! are kept. When the search runs to its end, the violation goes away if any one damaged write is
//! restored. The cut is found by bisection, so it is early, and the earliest only if the
//! violation persists once it has begun.

use std::collections::BTreeMap;

use crate::block::{CrashState, Fate, Recording, Survivors};
use crate::sectors::Sectors;
use crate::timeline::{Event, Position};
use crate::words::UnflushedPolicy;

/// By volume and write.
type Losses = BTreeMap<(usize, usize), Fate>;

pub struct ShrinkLimits<'a> {
    pub may_move_cut: bool,
    /// No state is tried that is harsher than all of these.
    pub treatments: &'a [UnflushedPolicy],
}

/// Says whether a state shows the violation, or with `None` ends the search.
type Oracle<'a> = &'a mut dyn FnMut(&CrashState) -> Option<bool>;

/// Every step returns `None` once the oracle has, and `best` is then as good as it got.
pub struct Shrinker<'a> {
    recording: &'a Recording,
    limits: ShrinkLimits<'a>,
    oracle: Oracle<'a>,
    answers: Vec<(CrashState, bool)>,
    best: CrashState,
}

impl<'a> Shrinker<'a> {
    /// `start` is known to show the violation.
    pub fn new(
        recording: &'a Recording,
        limits: ShrinkLimits<'a>,
        start: CrashState,
        oracle: Oracle<'a>,
    ) -> Shrinker<'a> {
        Shrinker { recording, limits, oracle, answers: vec![(start.clone(), true)], best: start }
    }

    pub fn run(mut self) -> CrashState {
        self.take_steps();
        self.best
    }

    fn take_steps(&mut self) -> Option<()> {
        self.find_first_occurrence()?;
        loop {
            let before = self.best.clone();
            self.restore_writes()?;
            self.advance_cut()?;
            self.simplify_tears()?;
            if self.best == before {
                return Some(());
            }
        }
    }

    /// A violation that needs no particular write, like a missing fsync, often recurs after every
    /// ack and heals in between. So look after the first ack, the second, the fourth, and so on.
    fn find_first_occurrence(&mut self) -> Option<()> {
        let (recording, cut) = (self.recording, self.best.cut);
        let uniform = |cut, fate: &Fate| CrashState::uniform(recording, cut, fate);
        let fate = if self.adopt(uniform(cut, &Fate::Kept))? {
            Fate::Kept
        } else if self.limits.may_move_cut && self.shows(&uniform(cut, &Fate::Dropped))? {
            Fate::Dropped
        } else {
            return Some(());
        };
        let mut cuts = self.earlier_cuts();
        let follows_ack = |cut: &Position| {
            let before = recording.entries()[..cut.0].last();
            before.is_some_and(|entry| matches!(entry.event, Event::Ack { .. }))
        };
        let probes: Vec<Position> = cuts.iter().copied().filter(follows_ack).collect();
        for (_, probe) in (1_usize..).zip(probes).filter(|(nth, _)| nth.is_power_of_two()) {
            if self.adopt(uniform(probe, &fate))? {
                cuts.retain(|&cut| cut < probe);
                break;
            }
            cuts.retain(|&cut| cut > probe);
        }
        self.bisect(&cuts, |cut| uniform(cut, &fate))
    }

    fn restore_writes(&mut self) -> Option<()> {
        let cut = self.best.cut;
        let damage: Vec<_> = self.damage().into_iter().collect();
        self.minimise(damage, |search, some| search.state(cut, &some.iter().cloned().collect()))
    }

    /// Keeps the damage, so the cut stays after the last damaged write.
    fn advance_cut(&mut self) -> Option<()> {
        let (recording, damage) = (self.recording, self.damage());
        let places = damage
            .keys()
            .map(|&(volume, write)| recording.volume_logs()[volume].writes()[write].at);
        let last_damage = places.max();
        let mut cuts = self.earlier_cuts();
        cuts.retain(|&cut| Some(cut) > last_damage);
        let Some((&first, rest)) = cuts.split_first() else { return Some(()) };
        if self.adopt(state_of(recording, first, &damage))? {
            return Some(());
        }
        self.bisect(rest, |cut| state_of(recording, cut, &damage))
    }

    /// Drops a torn write whole if that does as well, and otherwise loses less of it.
    fn simplify_tears(&mut self) -> Option<()> {
        let cut = self.best.cut;
        for (key @ (volume, write), fate) in self.damage() {
            let Fate::Torn(there) = fate else { continue };
            let others = self.damage();
            let with_fate = |search: &Self, fate| {
                let mut damage = others.clone();
                damage.insert(key, fate);
                search.state(cut, &damage)
            };
            if self.adopt(with_fate(self, Fate::Dropped))? {
                continue;
            }
            let grains = grains(self.recording, volume, write);
            let is_there = |atomic_sectors: &Sectors| {
                there.iter().any(|run| run.overlap(*atomic_sectors).is_some())
            };
            let lost =
                grains.iter().copied().filter(|atomic_sectors| !is_there(atomic_sectors)).collect();
            self.minimise(lost, |search, lost| {
                let there = grains
                    .iter()
                    .filter(|atomic_sectors| lost.binary_search(atomic_sectors).is_err());
                with_fate(search, Fate::Torn(there.copied().collect()))
            })?;
        }
        Some(())
    }

    /// Delta debugging: leaves out ever shorter runs of `items`, until none can go by itself.
    fn minimise<T: Clone>(
        &mut self,
        mut items: Vec<T>,
        state_with: impl Fn(&Self, &[T]) -> CrashState,
    ) -> Option<()> {
        let mut length = items.len().div_ceil(2);
        while !items.is_empty() {
            let count_before = items.len();
            // From the back, so that of two causes the earlier is left.
            for start in (0..items.len()).step_by(length).rev() {
                let rest = [&items[..start], &items[items.len().min(start + length)..]].concat();
                if self.adopt(state_with(self, &rest))? {
                    items = rest;
                }
            }
            if length == 1 && items.len() == count_before {
                break;
            }
            length = length.min(items.len()).div_ceil(2);
        }
        Some(())
    }

    fn bisect(
        &mut self,
        mut cuts: &[Position],
        state_at: impl Fn(Position) -> CrashState,
    ) -> Option<()> {
        while !cuts.is_empty() {
            let middle = cuts.len() / 2;
            let shows = self.adopt(state_at(cuts[middle]))?;
            cuts = if shows { &cuts[..middle] } else { &cuts[middle + 1..] };
        }
        Some(())
    }

    /// The cuts before the best one that have something new for the disks or the judge.
    fn earlier_cuts(&self) -> Vec<Position> {
        let matters = |event: &Event| {
            matches!(
                event,
                Event::Write { .. } | Event::Flush { .. } | Event::Ack { .. } | Event::Nack { .. }
            )
        };
        let events = self.recording.events().filter(|(_, event)| matters(event));
        let allowed = self.recording.first_cut()..self.best.cut;
        let cuts = events.map(|(at, _)| at.next());
        cuts.filter(|cut| self.limits.may_move_cut && allowed.contains(cut)).collect()
    }

    fn damage(&self) -> Losses {
        let damaged = self.best.fates(self.recording).filter(|(_, _, fate)| *fate != Fate::Kept);
        damaged.map(|(volume, write, fate)| ((volume, write), fate)).collect()
    }

    fn state(&self, cut: Position, damage: &Losses) -> CrashState {
        state_of(self.recording, cut, damage)
    }

    fn adopt(&mut self, state: CrashState) -> Option<bool> {
        let shows = self.shows(&state)?;
        if shows {
            self.best = state;
        }
        Some(shows)
    }

    fn shows(&mut self, state: &CrashState) -> Option<bool> {
        if let Some((_, shows)) = self.answers.iter().find(|(known, _)| known == state) {
            return Some(*shows);
        }
        let harshest = self.limits.treatments.iter().max().copied();
        if state.check(self.recording).is_err() || state.treatment(self.recording) > harshest {
            return Some(false);
        }
        let shows = (self.oracle)(state)?;
        self.answers.push((state.clone(), shows));
        Some(shows)
    }
}

fn state_of(recording: &Recording, cut: Position, damage: &Losses) -> CrashState {
    let volumes = recording.volume_logs().iter().enumerate().map(|(volume, log)| {
        let fate_of = |write| damage.get(&(volume, write)).cloned().unwrap_or(Fate::Kept);
        Survivors::choose(log, cut, fate_of)
    });
    CrashState { cut, volumes: volumes.collect() }
}

/// The pieces of a write that each reach the disk whole, in order.
fn grains(recording: &Recording, volume: usize, write: usize) -> Vec<Sectors> {
    let log = &recording.volume_logs()[volume];
    let Sectors { first, end } = log.writes()[write].sectors;
    let tears = log.tear_points(write).map(|point| point * log.atomic_sectors);
    let bounds: Vec<u64> = std::iter::once(first).chain(tears).chain([end]).collect();
    bounds.windows(2).map(|pair| Sectors { first: pair[0], end: pair[1] }).collect()
}

#[cfg(test)]
mod tests;
