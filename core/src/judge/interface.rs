//! What a kind of promise must provide.

use super::violation::Violation;
use crate::history::{Dump, History};
use crate::timeline::Position;

/// The rules of one kind of promise. It is a pure function of what it is given.
pub trait Judge {
    /// Empty if `found` is a legal outcome of a crash at `cut`; otherwise one entry for each kind.
    fn violations(&self, history: &History, cut: Position, found: &Dump) -> Vec<Violation>;

    /// Under `prefix`, the operations that are sure to have survived in a legal outcome, by index.
    fn survivors(&self, _: &History, _cut: Position, _found: &Dump) -> Vec<usize> {
        Vec::new()
    }
}

/// The promise `consistent`, under which a target only has to work.
pub struct AnyDump;

impl Judge for AnyDump {
    fn violations(&self, _: &History, _: Position, _: &Dump) -> Vec<Violation> {
        Vec::new()
    }
}
