//! The promises `durable` and `prefix`, about keys that operations write.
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

use super::comparison::Comparison;
use super::diagnosis;
use super::interface::Judge;
use super::violation::Violation;
use crate::history::{Dump, History};
use crate::timeline::Position;
use crate::words::Promise;

pub struct KeyJudge(pub Promise);

impl Judge for KeyJudge {
    fn violations(&self, history: &History, cut: Position, found: &Dump) -> Vec<Violation> {
        let comparison = Comparison::new(history, self.0, cut, found);
        let (earliest, latest) = match history.reported_by_guest {
            true => (comparison.earliest_explaining().max(cut), comparison.latest_explaining()),
            false => (cut, cut),
        };
        // Between two tries, a later position only adds acks to honour.
        let after_tries = history.ops.iter().map(|op| op.tried.next());
        let mut later = after_tries.filter(|&position| earliest < position && position <= latest);
        if comparison.is_legal(earliest) || later.any(|position| comparison.is_legal(position)) {
            return Vec::new();
        }
        diagnosis::diagnose(&comparison, earliest)
    }

    fn survivors(&self, history: &History, cut: Position, found: &Dump) -> Vec<usize> {
        if !self.violations(history, cut, found).is_empty() {
            return Vec::new();
        }
        let comparison = Comparison::new(history, self.0, cut, found);
        let announced =
            if history.reported_by_guest { comparison.earliest_explaining() } else { cut };
        diagnosis::surviving_ops(&comparison, announced.max(cut))
    }
}
