//! The search for a simpler crash state. The caller checks each state, and keeps the time.
//!
//! A state is a cut and its *damage*: the unflushed writes that are dropped or torn. All others
//! are kept. When the search runs to its end, the violation goes away if any one damaged write is
//! restored. The cut is found by bisection, so it is early, and the earliest only if the
//! violation persists once it has begun.

use std::collections::BTreeMap;

use crate::block::{DiskRecording, Fate};
use crate::minimise::minimise;
use crate::sectors::Sectors;
use crate::state::{CrashState, Oracle, ShrinkLimits, Survivors};
use crate::timeline::{Event, Position};

/// The dropped and torn writes, by the index of their volume and their own.
type Losses = BTreeMap<(usize, usize), Fate>;

/// The search. Each step returns `None` once the oracle has, and `best` is the result so far.
pub struct Shrinker<'a> {
    recording: &'a DiskRecording,
    limits: ShrinkLimits<'a>,
    oracle: Oracle<'a>,
    answers: Vec<(CrashState, bool)>,
    best: CrashState,
}

impl<'a> Shrinker<'a> {
    /// Begins a search from `start`, which must show the violation.
    pub fn new(
        recording: &'a DiskRecording,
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
            self.move_cut_earlier()?;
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
        let fate = if self.keep_if_failing(uniform(cut, &Fate::Kept))? {
            Fate::Kept
        } else if self.limits.may_move_cut && self.shows(&uniform(cut, &Fate::Dropped))? {
            Fate::Dropped
        } else {
            return Some(());
        };
        let mut cuts = self.earlier_cuts();
        let follows_ack = |cut: &Position| recording.is_ack(Position(cut.0 - 1));
        let after_acks: Vec<Position> = cuts.iter().copied().filter(follows_ack).collect();
        for (_, after_ack) in (1_usize..).zip(after_acks).filter(|(nth, _)| nth.is_power_of_two()) {
            if self.keep_if_failing(uniform(after_ack, &fate))? {
                cuts.retain(|&cut| cut < after_ack);
                break;
            }
            cuts.retain(|&cut| cut > after_ack);
        }
        self.bisect(&cuts, |cut| uniform(cut, &fate))
    }

    fn restore_writes(&mut self) -> Option<()> {
        let (recording, cut) = (self.recording, self.best.cut);
        let damage: Vec<_> = self.damage().into_iter().collect();
        self.minimise(damage, |some| state_of(recording, cut, &some.iter().cloned().collect()))
    }

    /// Moves the cut earlier with the same damage, so it stays after the last damaged write.
    fn move_cut_earlier(&mut self) -> Option<()> {
        let (recording, damage) = (self.recording, self.damage());
        let places = damage
            .keys()
            .map(|&(volume, write)| recording.volume_logs()[volume].writes()[write].at);
        let last_damage = places.max();
        let mut cuts = self.earlier_cuts();
        cuts.retain(|&cut| Some(cut) > last_damage);
        let Some((&first, rest)) = cuts.split_first() else { return Some(()) };
        if self.keep_if_failing(state_of(recording, first, &damage))? {
            return Some(());
        }
        self.bisect(rest, |cut| state_of(recording, cut, &damage))
    }

    /// Drops a torn write whole if that does as well, and otherwise loses less of it.
    fn simplify_tears(&mut self) -> Option<()> {
        let (recording, cut) = (self.recording, self.best.cut);
        for (key @ (volume, write), fate) in self.damage() {
            let Fate::Torn(there) = fate else { continue };
            let others = self.damage();
            let with_fate = |fate| {
                let mut damage = others.clone();
                damage.insert(key, fate);
                state_of(recording, cut, &damage)
            };
            if self.keep_if_failing(with_fate(Fate::Dropped))? {
                continue;
            }
            let pieces = atomic_pieces(recording, volume, write);
            let is_there = |piece: &Sectors| there.iter().any(|run| run.overlap(*piece).is_some());
            let lost = pieces.iter().copied().filter(|piece| !is_there(piece)).collect();
            self.minimise(lost, |lost| {
                let there = pieces.iter().filter(|piece| lost.binary_search(piece).is_err());
                with_fate(Fate::Torn(there.copied().collect()))
            })?;
        }
        Some(())
    }

    fn minimise<T: Clone>(
        &mut self,
        items: Vec<T>,
        state_with: impl Fn(&[T]) -> CrashState,
    ) -> Option<()> {
        minimise(items, |rest| self.keep_if_failing(state_with(rest)))
    }

    fn bisect(
        &mut self,
        mut cuts: &[Position],
        state_at: impl Fn(Position) -> CrashState,
    ) -> Option<()> {
        while !cuts.is_empty() {
            let middle = cuts.len() / 2;
            let shows = self.keep_if_failing(state_at(cuts[middle]))?;
            cuts = if shows { &cuts[..middle] } else { &cuts[middle + 1..] };
        }
        Some(())
    }

    /// Returns the cuts before the best one that follow a write, a flush or an operation's answer.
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

    fn keep_if_failing(&mut self, state: CrashState) -> Option<bool> {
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

fn state_of(recording: &DiskRecording, cut: Position, damage: &Losses) -> CrashState {
    let volumes = recording.volume_logs().iter().enumerate().map(|(volume, log)| {
        let fate_of = |write| damage.get(&(volume, write)).cloned().unwrap_or(Fate::Kept);
        Survivors::choose(log, cut, fate_of)
    });
    CrashState::of_disks(cut, volumes.collect())
}

/// The pieces of a write that each reach the disk whole, in order.
fn atomic_pieces(recording: &DiskRecording, volume: usize, write: usize) -> Vec<Sectors> {
    let log = &recording.volume_logs()[volume];
    let Sectors { first, end } = log.writes()[write].sectors;
    let tears = log.tear_points(write).map(|point| point * log.atomic_sectors);
    let bounds: Vec<u64> = std::iter::once(first).chain(tears).chain([end]).collect();
    bounds.windows(2).map(|pair| Sectors { first: pair[0], end: pair[1] }).collect()
}

#[cfg(test)]
mod tests;
