//! What a crash at one cut may lose, and what must then be lost with it: rules 3 and 4 of the model.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use super::change::{Change, Piece, Remains};
use super::durability::FileId;
use super::ranges::RangeSet;
use super::recording::CallRecording;
use crate::call::Call;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// The calls that a crash at one cut may lose.
pub struct Risks<'a> {
    recording: &'a CallRecording,
    cut: Position,
    /// In the order of the timeline.
    pub all: Vec<Risk<'a>>,
}

pub struct Risk<'a> {
    pub change: &'a Change,
    pub call: &'a Call,
    /// The bytes of which this version is durable, or a later one, which includes this call's work.
    pub saved: RangeSet,
}

impl CallRecording {
    pub(crate) fn risks(&self, cut: Position) -> Risks<'_> {
        let issued = &self.changes[..self.changes.partition_point(|change| change.at < cut)];
        let unsynced = issued.iter().position(|change| change.durable_at >= cut);
        let (mut all, mut saved_by_file) = (Vec::new(), HashMap::<FileId, RangeSet>::new());
        for change in issued[unsynced.unwrap_or(issued.len())..].iter().rev() {
            let call = self.call(change.at);
            let file = (call.volume, call.inode);
            for (_, part) in change.saved_parts.iter().take_while(|(at, _)| *at < cut) {
                saved_by_file.entry(file).or_default().insert(part.clone());
            }
            if let Some(saved) =
                saved_by_file.get_mut(&file).filter(|it| it.touches(&change.freed()))
            {
                saved.insert(change.freed());
            }
            let saved = saved_by_file.get(&file).map(|it| it.within(&change.bytes));
            let saved = saved.unwrap_or_default();
            if change.durable_at >= cut && saved.runs() != [change.bytes.clone()] {
                all.push(Risk { change, call, saved });
            } else if !change.bytes.is_empty() {
                saved_by_file.entry(file).or_default().insert(change.bytes.clone());
            }
        }
        all.reverse();
        Risks { recording: self, cut, all }
    }

    /// The positions of the calls that a crash at this cut may lose.
    pub fn at_risk(&self, cut: Position) -> Vec<Position> {
        self.risks(cut).all.iter().map(|risk| risk.change.at).collect()
    }

    /// The state that loses as much of `wanted` as is at risk, and all that cannot outlive that.
    pub fn losing(&self, cut: Position, wanted: &LostCalls) -> CrashState {
        self.risks(cut).losing(wanted)
    }

    /// Fails unless a filesystem that obeys the fault model could be in this state.
    pub fn check(&self, state: &CrashState) -> Result<()> {
        ensure!(state.cut <= self.last_cut(), "the cut lies after the recording");
        ensure!(state.volumes().is_empty(), "a posix volume has no disk");
        let nearest = self.losing(state.cut, state.lost_calls());
        let possible = nearest.lost_calls();
        for at in state.lost_calls().keys().chain(possible.keys()) {
            ensure!(possible.contains_key(at), "it loses event {}, which was not at risk", at.0);
            ensure!(
                possible.get(at) == state.lost_calls().get(at),
                "what it keeps of event {} does not fit what it loses",
                at.0
            );
        }
        Ok(())
    }

    /// The mildest treatment that gives this state. `None` if no call was at risk.
    pub fn treatment(&self, state: &CrashState) -> Option<UnflushedPolicy> {
        self.risks(state.cut).treatment(state)
    }

    /// The losses of a state from which all its others follow.
    pub(super) fn root_losses(&self, state: &CrashState) -> LostCalls {
        let (mut losing, mut roots) = (Losing::new(self, state.cut), LostCalls::new());
        for risk in &self.risks(state.cut).all {
            let (at, forced) = (risk.change.at, losing.loss_of(risk, None));
            let loss = state.lost_calls().get(&at);
            roots.extend(loss.filter(|_| loss != forced.as_ref()).map(|loss| (at, loss.clone())));
            loss.into_iter().for_each(|loss| losing.add(risk, loss));
        }
        roots
    }
}

impl Risks<'_> {
    /// As [`CallRecording::losing`].
    pub fn losing(&self, wanted: &LostCalls) -> CrashState {
        self.choose(|risk| wanted.get(&risk.change.at).cloned())
    }

    /// The same, for the whole of each call that `picks`.
    pub fn losing_all(&self, mut picks: impl FnMut(&Risk<'_>) -> bool) -> CrashState {
        self.choose(|risk| picks(risk).then_some(Loss::Whole))
    }

    /// The same, asking for the loss of each call in turn.
    pub fn choose(&self, mut wanted: impl FnMut(&Risk<'_>) -> Option<Loss>) -> CrashState {
        let mut losing = Losing::new(self.recording, self.cut);
        for risk in &self.all {
            if let Some(loss) = losing.loss_of(risk, wanted(risk).as_ref()) {
                losing.add(risk, &loss);
            }
        }
        CrashState::of_calls(self.cut, losing.lost.into_iter().collect())
    }

    pub fn treatment(&self, state: &CrashState) -> Option<UnflushedPolicy> {
        let lost = state.lost_calls();
        let is_torn = || lost.values().any(|loss| *loss != Loss::Whole);
        match lost.len() {
            _ if self.all.is_empty() => None,
            0 if !self.recording.parts_stores(self.cut) => Some(UnflushedPolicy::Keep),
            count
                if count == self.all.len()
                    && (!is_torn() || *state == self.losing_all(|_| true)) =>
            {
                Some(UnflushedPolicy::Drop)
            }
            _ if is_torn() => Some(UnflushedPolicy::Tear),
            _ => Some(UnflushedPolicy::Reorder),
        }
    }
}

/// The losses so far, while the calls at risk are gone through in order.
struct Losing<'a> {
    recording: &'a CallRecording,
    cut: Position,
    /// In order. A map that is built from a list takes half the memory of one that has grown.
    lost: Vec<(Position, Loss)>,
    /// The sectors that have lost a version, and so can have no later one.
    stale: HashMap<FileId, RangeSet>,
    /// The files that have lost part of an append, on volumes that keep appends in order.
    cut_short: HashSet<FileId>,
}

impl<'a> Losing<'a> {
    fn new(recording: &'a CallRecording, cut: Position) -> Losing<'a> {
        let (lost, stale, cut_short) = Default::default();
        Losing { recording, cut, lost, stale, cut_short }
    }

    /// What is lost of a call, given the earlier losses and what is `wanted` of this one.
    fn loss_of(&self, risk: &Risk<'_>, wanted: Option<&Loss>) -> Option<Loss> {
        let Risk { change, call, saved } = risk;
        if !call.action.changes_data() {
            let is_lost = |piece: &Piece| {
                let earlier = &self.recording.changes[piece.change];
                self.lost.binary_search_by_key(&earlier.at, |it| it.0).is_ok()
                    && !(piece.is_new_name && earlier.has_new_name(self.cut))
            };
            return (wanted.is_some() || change.follows.iter().any(is_lost)).then_some(Loss::Whole);
        }
        let file = (call.volume, call.inode);
        let stale = self.stale.get(&file).map(|it| it.within(&change.bytes)).unwrap_or_default();
        let is_cut_short = self.cut_short.contains(&file);
        // A truncation is torn only on request.
        let must_go = !change.is_write() && (is_cut_short || wanted.is_none() && !stale.is_empty());
        let wanted = if must_go { Some(&Loss::Whole) } else { wanted };
        let Remains { mut lost, size } = change.remains(wanted);
        lost.extend(&stale);
        let freed = change.freed();
        if lost.touches(&freed) || size != change.size_after {
            lost.insert(freed.clone());
        }
        let is_ordered = self.recording.rules[call.volume].ordered_appends && change.is_write();
        if is_ordered {
            let appended = change.appended();
            let first_lost = lost.within(&appended).runs().first().map(|run| run.start);
            let from = if is_cut_short { Some(0) } else { first_lost };
            let block = from.map(|from| from - from % change.block_bytes());
            block
                .into_iter()
                .for_each(|block| lost.insert(block.max(appended.start)..appended.end));
        }
        let lost = lost.intersection(&saved.gaps_in(&change.bytes));
        let usual = change.usual_size(&lost);
        let size = match wanted {
            None | Some(Loss::Part { size: None, .. }) => usual,
            _ if !freed.is_empty() => usual,
            _ if is_ordered => size.min(usual),
            _ => size,
        };
        change.loss(Remains { lost, size })
    }

    fn add(&mut self, Risk { change, call, .. }: &Risk<'_>, loss: &Loss) {
        let (file, Remains { lost, size }) =
            ((call.volume, call.inode), change.remains(Some(loss)));
        let is_ordered = self.recording.rules[call.volume].ordered_appends;
        if is_ordered && change.is_write() && size < change.size_after {
            self.cut_short.insert(file);
        }
        if !lost.is_empty() {
            self.stale.entry(file).or_default().extend(&lost);
        }
        self.lost.push((change.at, loss.clone()));
    }
}
