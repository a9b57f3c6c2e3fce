//! What a crash state could have shown: how much the judge would have missed, had it been lost.

use std::collections::BTreeMap;

use super::{files, judge_dump};
use crate::history::{Dump, History};
use crate::timeline::Position;
use crate::words::Promise;

/// What was at stake in one state.
#[derive(Clone, Debug, Default)]
pub struct Stakes {
    /// The acknowledged operations whose loss would have been a violation, by index. One that had
    /// been overwritten by the cut is not among them.
    pub acks: Vec<usize>,
    /// Whether losing all that the workload wrote would have been a violation.
    pub forbids_total_loss: bool,
    /// What was left, under `prefix`. `None` under other promises, and where nothing tells.
    pub survival: Option<WritesShown>,
    /// A file of a command that was whole only under another name, in words.
    pub displaced: Option<String>,
}

/// How much of the workload's writes a dump shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritesShown {
    Some,
    None,
}

impl Stakes {
    /// `found` is the state's dump, if it has one.
    pub fn of(history: &History, promise: Promise, cut: Position, found: Option<&Dump>) -> Stakes {
        if promise == Promise::Consistent {
            return Stakes::default();
        }
        // What a compaction can lose is the data that it began with.
        let (empty, is_compaction) = (Dump::new(), history.keeps_its_start());
        let nothing = if is_compaction { &empty } else { &history.start };
        let forbids_total_loss = !judge_dump(history, Promise::Durable, cut, nothing).is_empty();
        let deletes = || history.ops.iter().flat_map(|op| op.writes.values()).any(Option::is_none);
        let survival = match found.filter(|_| promise == Promise::Prefix) {
            Some(found) if found != nothing => Some(WritesShown::Some),
            // After deletes, some prefix may rightly look like the start.
            Some(_) if forbids_total_loss && !deletes() => Some(WritesShown::None),
            _ => None,
        };
        let is_empty = match promise {
            Promise::Prefix => survival != Some(WritesShown::Some),
            // A later position explains any loss, if it explains that of everything.
            _ => history.reported_by_guest && !forbids_total_loss,
        };
        let acks = if is_empty { Vec::new() } else { newest_acks(history, cut) };
        let displaced = found.and_then(|found| files::displaced(history, found));
        Stakes { acks, forbids_total_loss, survival, displaced }
    }
}

fn newest_acks(history: &History, cut: Position) -> Vec<usize> {
    let acked = history.ops.iter().enumerate().filter(|(_, op)| op.is_promised_at(cut));
    if history.contents.is_some() {
        return acked.map(|(index, _)| index).collect();
    }
    let writes = acked.flat_map(|(index, op)| op.writes.keys().map(move |key| (key, index)));
    writes.collect::<BTreeMap<_, _>>().into_values().collect()
}
