//! The judge: is what survived something that the history allows? A pure function.
//!
//! # Rules
//!
//! - An operation acknowledged before the cut must be there. One that was not yet sent, or was
//!   rolled back, must be absent. Any other is there or not, but whole.
//! - Operations on one key may have taken effect in any order, unless one had been answered
//!   before the other was sent. One that was never answered may take effect at any later time.
//! - Under `prefix`, each client may have lost any tail of its operations.
//! - When the guest itself announced the operations, its lines may lag behind its writes. Then a
//!   state is legal if some one position, at or after the cut, explains it.

mod diagnosis;
mod history;
mod outcome;
#[cfg(test)]
mod tests;

pub use diagnosis::{Difference, Violation};
pub use history::{Dump, End, History, Op, Outcome};

use crate::disk::Position;
use crate::scenario::Promise;
use outcome::Trial;

/// Empty if `found` is a legal outcome of a crash at `cut`; otherwise one entry for each kind.
pub fn judge(history: &History, promise: Promise, cut: Position, found: &Dump) -> Vec<Violation> {
    if promise == Promise::Consistent {
        return Vec::new();
    }
    let trial = Trial::new(history, promise, found);
    if !history.lags {
        return if trial.is_legal(cut) { Vec::new() } else { diagnosis::diagnose(&trial, cut) };
    }
    let earliest = trial.earliest_explaining().max(cut);
    let latest = trial.latest_explaining();
    // Between two tries, a later position only adds acks to honour.
    let after_tries = history.ops.iter().map(|op| op.tried.next());
    let mut later = after_tries.filter(|&position| earliest < position && position <= latest);
    if trial.is_legal(earliest) || later.any(|position| trial.is_legal(position)) {
        return Vec::new();
    }
    diagnosis::diagnose(&trial, earliest)
}
