//! The search for a simpler crash state. The caller checks each state, and keeps the time.
//!
//! When it runs to its end, the violation goes away if any one loss is undone, or if the cut comes
//! one change or answer earlier. It stays with the failure that it began with: an earlier state that
//! fails for another reason is no simpler form of this one.

use super::groups;
use super::recording::CallRecording;
use crate::minimise::{leading_run, minimise};
use crate::state::{CrashState, Loss, LostCalls, Oracle, ShrinkLimits};
use crate::timeline::Position;

/// The cut of a kill moves back one at a time for this many, which is longer than most windows.
const SINGLE_STEPS: usize = 16;

/// Each step returns `None` once the oracle has, and `best` is the result so far.
struct Search<'a, 'b> {
    recording: &'a CallRecording,
    limits: ShrinkLimits<'a>,
    oracle: Oracle<'b>,
    answers: Vec<(CrashState, bool)>,
    best: CrashState,
}

/// Searches from `start`, which must show the violation.
pub fn shrink(
    recording: &CallRecording,
    limits: ShrinkLimits<'_>,
    start: CrashState,
    oracle: Oracle<'_>,
) -> CrashState {
    let answers = vec![(start.clone(), true)];
    let mut search = Search { recording, limits, oracle, answers, best: start };
    loop {
        let before = search.best.clone();
        if search.take_steps().is_none() || search.best == before {
            return search.best;
        }
    }
}

impl Search<'_, '_> {
    fn take_steps(&mut self) -> Option<()> {
        self.restore_calls()?;
        self.try_kill()?;
        self.move_cut_earlier()?;
        self.lose_torn_writes_whole()
    }

    fn restore_calls(&mut self) -> Option<()> {
        let cut = self.best.cut;
        if self.attempt(cut, &LostCalls::new())? {
            return Some(());
        }
        // Latest first, so that a late loss is left rather than an early one that drags it along.
        let losses: Vec<_> = self.best.lost_calls().clone().into_iter().rev().collect();
        minimise(losses, |some| self.attempt(cut, &some.iter().cloned().collect()))
    }

    /// If all that matters is that a call is missing, a kill just before it does as well.
    fn try_kill(&mut self) -> Option<()> {
        let recording = self.recording;
        let Some(&lost) = self.best.lost_calls().keys().next() else { return Some(()) };
        let file = |at| (recording.call(at).volume, recording.call(at).inode);
        let previous = recording.changes.iter().map(|it| it.at).rfind(|&at| at < lost);
        let is_same_failure = groups::trigger(recording, &self.best) == Some(lost)
            || previous.map(file) == Some(file(lost));
        if is_same_failure && self.limits.may_move_cut && recording.may_cut(lost) {
            self.attempt(lost, &LostCalls::new())?;
        }
        Some(())
    }

    /// Moves the cut earlier with the same losses, so it stays after the last of those.
    fn move_cut_earlier(&mut self) -> Option<()> {
        let roots = self.recording.root_losses(&self.best);
        let mut cuts = self.recording.telling_cuts(self.best.cut);
        cuts.retain(|cut| self.limits.may_move_cut && Some(cut) > roots.keys().next_back());
        if roots.is_empty() {
            // Long steps could jump over the sound cuts between two operations, into another failure.
            let is_ack = |at| self.recording.is_ack(Position(at));
            let last_ack = cuts.iter().rposition(|cut| cut.0.checked_sub(1).is_some_and(is_ack));
            if let Some(index) = last_ack.filter(|it| cuts.len() - it > SINGLE_STEPS)
                && !self.shows(&CrashState::of_calls(cuts[index], LostCalls::new()))?
            {
                cuts.drain(..index);
            }
            cuts.reverse();
            return leading_run(&cuts, SINGLE_STEPS, |cut| self.attempt(cut, &roots)).map(drop);
        }
        // The first and the last are the likeliest to settle it.
        let (mut cuts, mut tries) = (&cuts[..], 0);
        while !cuts.is_empty() {
            let next = [0, cuts.len() - 1].get(tries).copied().unwrap_or(cuts.len() / 2);
            let state = self.recording.losing(cuts[next], &roots);
            let kill = CrashState::of_calls(cuts[next], LostCalls::new());
            if self.shows(&state)? {
                // Where a kill fails too, the losses may have nothing to do with it.
                if !self.shows(&kill)? {
                    self.best = state;
                }
                cuts = &cuts[..next];
            } else {
                cuts = &cuts[next + 1..];
            }
            tries += 1;
        }
        Some(())
    }

    fn lose_torn_writes_whole(&mut self) -> Option<()> {
        for (at, _) in self.recording.root_losses(&self.best) {
            let mut roots = self.recording.root_losses(&self.best);
            roots.entry(at).and_modify(|loss| *loss = Loss::Whole);
            self.attempt(self.best.cut, &roots)?;
        }
        Some(())
    }

    /// Returns whether the state with these losses shows the violation, and keeps it if so.
    fn attempt(&mut self, cut: Position, wanted: &LostCalls) -> Option<bool> {
        let state = self.recording.losing(cut, wanted);
        let shows = self.shows(&state)?;
        if shows {
            self.best = state;
        }
        Some(shows)
    }

    fn shows(&mut self, state: &CrashState) -> Option<bool> {
        let harshest = self.limits.treatments.iter().max().copied();
        match self.answers.iter().find(|(known, _)| known == state) {
            Some((_, shows)) => Some(*shows),
            None if self.recording.treatment(state) > harshest => Some(false),
            None => {
                (self.oracle)(state).inspect(|&shows| self.answers.push((state.clone(), shows)))
            }
        }
    }
}
