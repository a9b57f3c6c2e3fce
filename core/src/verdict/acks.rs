//! Which acks the states of a run have put to the test, and whether that is enough for a pass.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::reason::Reason;
use crate::case::{CrashCase, Phase};
use crate::history::History;
use crate::judge::{Stakes, WritesShown};
use crate::timeline::Position;
use crate::words::{Promise, UnflushedPolicy};

#[derive(Default)]
pub struct TestedAcks {
    histories: Vec<OfHistory>,
    forbids_total_loss: bool,
    /// Whether the workload is one command, which may rightly be lost at any cut.
    is_of_command: bool,
    /// The first file of a command that some state had whole only under another name, in words.
    pub displaced: Option<String>,
}

/// What the states of one recording have covered.
#[derive(Default)]
struct OfHistory {
    history: Weak<History>,
    /// The most acks that came before one cut.
    acks_before_cut: u64,
    acks_at_stake: BTreeSet<usize>,
    /// Under `prefix`: whether any state showed a write, the first cut at which flushed writes
    /// alone did, and the last cut at which a state showed none.
    has_survivor: bool,
    first_synced: Option<Position>,
    last_empty: Option<Position>,
}

impl TestedAcks {
    pub fn add(&mut self, case: &CrashCase, stakes: Stakes) {
        let is_ours = |known: &OfHistory| known.history.as_ptr() == Arc::as_ptr(&case.history);
        let index = self.histories.iter().position(is_ours).unwrap_or_else(|| {
            let history = Arc::downgrade(&case.history);
            self.histories.push(OfHistory { history, ..OfHistory::default() });
            self.histories.len() - 1
        });
        let (known, cut) = (&mut self.histories[index], case.history_cut());
        known.acks_before_cut = known.acks_before_cut.max(case.history.acks_before(cut));
        known.acks_at_stake.extend(stakes.acks);
        self.is_of_command |= case.history.file_rule.is_some();
        self.displaced = self.displaced.take().or(stakes.displaced);
        self.forbids_total_loss |= stakes.forbids_total_loss;

        let treatment = case.recording.treatment(&case.state);
        let is_synced = case.phase == Phase::Workload
            && treatment.is_none_or(|treatment| treatment == UnflushedPolicy::Drop);
        known.has_survivor |= stakes.survival == Some(WritesShown::Some);
        match stakes.survival {
            Some(WritesShown::Some) if is_synced => {
                known.first_synced = Some(known.first_synced.map_or(cut, |first| first.min(cut)));
            }
            Some(WritesShown::None) => known.last_empty = known.last_empty.max(Some(cut)),
            _ => {}
        }
    }

    /// How many acks came before the cut of some state.
    pub fn acks_before_cuts(&self) -> u64 {
        self.histories.iter().map(|known| known.acks_before_cut).sum()
    }

    /// How many acks some state could really have lost.
    pub fn acks_at_stake(&self) -> u64 {
        self.histories.iter().map(|known| known.acks_at_stake.len() as u64).sum()
    }

    /// Why states that all kept the promise would still be no pass.
    pub fn doubt(&self, promise: Promise) -> Option<Reason> {
        let forgets = |known: &OfHistory| {
            known.first_synced.is_some_and(|synced| Some(synced) < known.last_empty)
        };
        let has_survivor = self.histories.iter().any(|known| known.has_survivor);
        match promise {
            _ if self.acks_before_cuts() == 0 => Some(Reason::NoAckChecked),
            _ if self.is_of_command => None,
            Promise::Durable if !self.forbids_total_loss => Some(Reason::TotalLossIsLegal),
            Promise::Prefix if !has_survivor => Some(Reason::NothingSurvives),
            Promise::Prefix if self.histories.iter().any(forgets) => {
                Some(Reason::SyncedDataVanishes)
            }
            _ => None,
        }
    }
}
