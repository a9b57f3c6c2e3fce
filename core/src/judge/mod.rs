//! The judge: is what survived something that the history allows? A pure function.
//!
//! # Rules
//!
//! - An operation acknowledged before the cut must be there. One that was not yet sent, or was
//!   rolled back, must be absent. Any other is there or not, but whole.
//! - An operation whose write a read has returned counts as acknowledged from then on.
//! - Operations may have taken effect in any order, unless one had been answered before the other
//!   was sent. That order is the same for all keys. One that was never answered, or is in doubt, may
//!   take effect at any later time.
//! - Under `prefix`, each client may have lost any tail of its operations, but none that has survived
//!   the harshest crash at an earlier cut.
//! - When the guest itself announced the operations, its lines may lag behind its writes. Then a
//!   state is legal if some one position, at or after the cut, explains it.
//! - A command that changes files is one operation, and its [`FileRule`](crate::FileRule) says what
//!   may be seen of it in part. Under `durable`, all must be new once it has succeeded.

mod comparison;
mod diagnosis;
mod files;
mod observation;
mod rot;
mod stakes;
#[cfg(test)]
mod tests;
mod violation;

use comparison::Comparison;
pub use files::{
    FOLDER_VALUE, SPECIAL_VALUE, error_patterns, file_value, link_value, new_files, withhold,
};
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

/// Enters in a history what has survived the harshest crash at `cut`, whose dump is `found`.
pub fn note_survivors(history: &mut History, cut: Position, found: &Dump) {
    if judge_dump(history, Promise::Prefix, cut, found).is_empty() {
        let comparison = Comparison::new(history, Promise::Prefix, cut, found);
        let announced =
            if history.reported_by_guest { comparison.earliest_explaining() } else { cut };
        for op in diagnosis::surviving_ops(&comparison, announced.max(cut)) {
            history.ops[op].saved_at.get_or_insert(cut);
        }
    }
}

/// Empty if `found` is a legal outcome of a crash at `cut`; otherwise one entry for each kind.
fn judge_dump(history: &History, promise: Promise, cut: Position, found: &Dump) -> Vec<Violation> {
    if promise == Promise::Consistent {
        return Vec::new();
    }
    if let Some(rule) = history.file_rule {
        return Vec::from_iter(files::judge_files(history, (rule, promise), cut, found));
    }
    let comparison = Comparison::new(history, promise, cut, found);
    if !history.reported_by_guest {
        return if comparison.is_legal(cut) {
            Vec::new()
        } else {
            diagnosis::diagnose(&comparison, cut)
        };
    }
    let earliest = comparison.earliest_explaining().max(cut);
    let latest = comparison.latest_explaining();
    // Between two tries, a later position only adds acks to honour.
    let after_tries = history.ops.iter().map(|op| op.tried.next());
    let mut later = after_tries.filter(|&position| earliest < position && position <= latest);
    if comparison.is_legal(earliest) || later.any(|position| comparison.is_legal(position)) {
        return Vec::new();
    }
    diagnosis::diagnose(&comparison, earliest)
}
