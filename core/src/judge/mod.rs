//! The judge: is what survived something that the history allows? A pure function.
//!
//! To add a kind of promise, write a file with a `Judge`, and choose it in `with_judge`.

mod comparison;
mod diagnosis;
mod files;
mod interface;
mod keys;
mod logs;
mod observation;
mod queue;
mod rot;
mod stakes;
#[cfg(test)]
mod tests;
mod transcript;
mod violation;

use files::FileJudge;
pub use files::{
    FOLDER_VALUE, SPECIAL_VALUE, attributes_row, changed_files, error_patterns, file_value,
    is_path, is_result, link_value, new_files, withhold,
};
use interface::{AnyDump, Judge};
use keys::KeyJudge;
pub use logs::Logs;
pub use observation::{Observation, Symptom, TargetFailure};
pub use queue::{QueueVerb, queue_dump};
pub use rot::{RotOutcome, judge_rot};
pub use stakes::{Stakes, WritesShown};
pub use transcript::{Resumption, TEXT_KEY};
pub use violation::{Difference, Violation};

use crate::history::{Contents, Dump, History};
use crate::timeline::Position;
use crate::words::{Kind, Promise};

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

/// The same with no crash, where a violation may be a mistake in the scenario. A queue that hands its
/// messages out in order until it starts again has a flaw of its own.
pub fn judge_uncrashed(history: &History, promise: Promise, seen: &Observation) -> Vec<Violation> {
    let mut violations = judge(history, promise, Position::END, seen);
    let is_queue = matches!(history.contents, Some(Contents::Queue(_)));
    violations.retain(|it| !is_queue || it.kind != Kind::Partial);
    violations
}

/// Enters in a history what has survived the harshest crash at `cut`, whose dump is `found`.
pub fn note_survivors(history: &mut History, cut: Position, found: &Dump) {
    let survivors = with_judge(history, Promise::Prefix, |it| it.survivors(history, cut, found));
    survivors.into_iter().for_each(|op| _ = history.ops[op].saved_at.get_or_insert(cut));
}

fn judge_dump(history: &History, promise: Promise, cut: Position, found: &Dump) -> Vec<Violation> {
    with_judge(history, promise, |judge| judge.violations(history, cut, found))
}

fn with_judge<T>(history: &History, promise: Promise, ask: impl FnOnce(&dyn Judge) -> T) -> T {
    match (promise, history.file_rule, &history.contents) {
        (Promise::Consistent, ..) => ask(&AnyDump),
        (_, Some(rule), _) => ask(&FileJudge { rule, promise }),
        (_, _, Some(Contents::Text(transcript))) => {
            ask(&transcript::TextJudge { transcript, promise })
        }
        (_, _, Some(Contents::Queue(rules))) => ask(rules),
        (_, None, None) => ask(&KeyJudge(promise)),
    }
}
