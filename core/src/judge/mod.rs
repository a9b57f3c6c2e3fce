//! The judge: is what survived something that the history allows? A pure function.
//!
//! To add a kind of promise, write a file with a `Judge`, and choose it in `judge_dump`.

mod comparison;
mod diagnosis;
mod files;
mod interface;
mod keys;
mod logs;
mod observation;
mod rot;
mod stakes;
#[cfg(test)]
mod tests;
mod violation;

use files::FileJudge;
pub use files::{
    FOLDER_VALUE, SPECIAL_VALUE, attributes_row, error_patterns, file_value, is_path, link_value,
    new_files, withhold,
};
use interface::{AnyDump, Judge};
use keys::KeyJudge;
pub use keys::note_survivors;
pub use logs::Logs;
pub use observation::{Observation, Symptom, TargetFailure};
pub use rot::{RotOutcome, judge_rot};
pub use stakes::{Stakes, WritesShown};
pub use violation::{Difference, Violation};

use crate::history::{Dump, History};
use crate::timeline::Position;
use crate::words::Promise;

/// Every way in which what was seen after a crash at `cut` breaks the promise, one for each kind.
pub fn judge(
    history: &History,
    promise: Promise,
    cut: Position,
    seen: &Observation,
) -> Vec<Violation> {
    let in_dump = seen.dump.iter().flat_map(|dump| judge_dump(history, promise, cut, dump));
    let failure = seen.failure.as_ref().map(TargetFailure::to_violation);
    in_dump.chain(failure.or_else(|| files::unusual_errors(history, &seen.errors))).collect()
}

fn judge_dump(history: &History, promise: Promise, cut: Position, found: &Dump) -> Vec<Violation> {
    let judge: &dyn Judge = match (promise, history.file_rule) {
        (Promise::Consistent, _) => &AnyDump,
        (_, Some(rule)) => &FileJudge { rule, promise },
        (_, None) => &KeyJudge(promise),
    };
    judge.violations(history, cut, found)
}
