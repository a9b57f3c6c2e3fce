//! Judging a state with bit rot, in which a target may fail but must not mislead.

use super::observation::{Observation, Symptom, TargetFailure};
use super::violation::Violation;
use crate::history::History;
use crate::timeline::Position;
use crate::word_enum;
use crate::words::{Kind, Promise};

word_enum! {
    /// What a target made of a damaged file.
    pub enum RotOutcome {
        Right = "right",
        /// It failed with an error.
        Detected = "detected",
        SilentlyWrong = "silently-wrong",
        SilentlyLost = "silently-lost",
        /// It gave neither an answer nor an error.
        Hung = "hung",
    }
}

/// Like [`judge`](super::judge), but an error of the target's own excuses whatever it has shown.
pub fn judge_rot(
    history: &History,
    promise: Promise,
    cut: Position,
    seen: &Observation,
) -> Vec<Violation> {
    if seen.failure.as_ref().is_some_and(is_reported) {
        return Vec::new();
    }
    super::judge(history, promise, cut, seen)
}

fn is_reported(failure: &TargetFailure) -> bool {
    match failure.symptom {
        Symptom::Unmountable | Symptom::ExitedEarly | Symptom::Error => true,
        // It is crashfarm that has noticed these. No word in a log makes a hang an error.
        Symptom::TimedOut | Symptom::Inconsistent => false,
    }
}

impl RotOutcome {
    /// `violations` are those that [`judge_rot`] has found in what was seen.
    pub fn of(seen: &Observation, violations: &[Violation]) -> RotOutcome {
        let has = |kinds: &[Kind]| violations.iter().any(|it| kinds.contains(&it.kind));
        match seen.failure {
            _ if has(&[Kind::Phantom, Kind::Corrupt]) => RotOutcome::SilentlyWrong,
            _ if has(&[Kind::LostAck, Kind::Partial]) => RotOutcome::SilentlyLost,
            _ if has(&[Kind::Hang]) => RotOutcome::Hung,
            Some(_) => RotOutcome::Detected,
            None => RotOutcome::Right,
        }
    }
}
