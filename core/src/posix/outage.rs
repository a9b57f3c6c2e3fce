//! The power cut of one volume at the end of a recording, while the others lose nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::groups;
use super::plan::CallPlan;
use super::recording::CallRecording;
use super::story::Story;
use crate::call::{Action, Call, Inode, SyncScope};
use crate::cause::{Cause, CauseKind};
use crate::plan::PlanRequest;
use crate::state::{CrashState, LostCalls};
use crate::timeline::{Event, Mark, Position, TimedEvent};
use crate::words::UnflushedPolicy;

/// A state is drawn from this many of a plan's first.
const STATES_DRAWN_FROM: usize = 12;
/// This share loses all that is unsynced, which is what takes a member furthest back.
const HARSHEST_SHARE: f64 = 0.6;
const CALLS_SHOWN: usize = 4;

/// The unsynced names, or else bytes, of the files whose paths are alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileLoss {
    pub is_of_name: bool,
    pub family: String,
}

#[derive(Clone)]
pub struct Outage {
    pub recording: Arc<CallRecording>,
    pub state: CrashState,
}

impl Outage {
    pub fn draw(
        recording: Arc<CallRecording>,
        volume: usize,
        allowed: &[UnflushedPolicy],
        rng: &mut ChaCha8Rng,
    ) -> Result<Outage> {
        let cut = recording.last_cut();
        let state = if rng.random_bool(HARSHEST_SHARE) && allowed.contains(&UnflushedPolicy::Drop) {
            recording.risks(cut).losing_all(|it| it.call.volume == volume)
        } else {
            let alone = Arc::new(with_only_last_cut(&recording, volume)?);
            let (mut plan, mut losses) =
                (CallPlan::new(&alone, PlanRequest::of_workload(allowed), rng), Vec::new());
            while losses.len() < STATES_DRAWN_FROM
                && let Some(planned) = plan.take()?
            {
                losses.extend(Some(planned.state.lost_calls().clone()).filter(|it| !it.is_empty()));
            }
            recording.losing(cut, losses.choose(rng).unwrap_or(&LostCalls::new()))
        };
        Ok(Outage { recording, state })
    }

    fn loss_at(&self, at: Position) -> FileLoss {
        let call = self.recording.call(at);
        FileLoss {
            is_of_name: call.action.changes_name(),
            family: groups::family(&self.recording, call),
        }
    }

    /// The same, losing only what `picks`.
    pub fn narrowed(self, picks: impl Fn(&FileLoss) -> bool) -> Outage {
        let mut lost = self.state.lost_calls().clone();
        lost.retain(|&at, _| picks(&self.loss_at(at)));
        Outage { state: self.recording.losing(self.state.cut, &lost), ..self }
    }

    /// What it loses, with the positions of the calls.
    pub fn losses(&self) -> BTreeMap<FileLoss, Vec<Position>> {
        let mut losses: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.state
            .lost_calls()
            .keys()
            .for_each(|&at| losses.entry(self.loss_at(at)).or_default().push(at));
        losses
    }

    /// One of its losses as a cause, and the last of its calls in words. `None` if it has no such loss.
    pub fn blame(
        &self,
        loss: &FileLoss,
        roots: &[String],
        proven: bool,
    ) -> Option<(Cause, String)> {
        let story = Story { recording: &self.recording, state: &self.state, roots, ack: "" };
        let positions = self.losses().remove(loss)?;
        let (&last, shown) = (positions.last()?, positions.iter().copied().rev().take(CALLS_SHOWN));
        let told = story.tell(&BTreeSet::from_iter(shown));
        let mut text: String = told
            .values()
            .map(|it| format!("  {}  {}  {}    <- lost\n", it.number, it.verb, it.object))
            .collect();
        if let Some((call, by)) = told.get(&last).zip(self.recording.call(last).caller.as_ref()) {
            text += &format!("Call {} was made by {by}.\n", call.number);
        }
        let kind = if loss.is_of_name { CauseKind::NameNotSynced } else { CauseKind::NotSynced };
        Some((Cause { kind, path: Some(story.known_path(last)), proven }, text))
    }
}

/// The same calls, after which all other volumes are synced, and before whose end no power fails.
fn with_only_last_cut(recording: &CallRecording, volume: usize) -> Result<CallRecording> {
    let action = Action::Sync { scope: SyncScope::Volume, events_meanwhile: 0 };
    let sync = |volume| Call {
        volume,
        inode: Inode::ROOT,
        action: action.clone(),
        unix_nanos: 0,
        caller: None,
    };
    let others = (0..recording.bases().len()).filter(|&it| it != volume);
    let events =
        others.map(|it| Event::Call(sync(it).into())).chain([Event::Mark(Mark::PromiseStarts)]);
    let entries = recording
        .entries()
        .iter()
        .cloned()
        .chain(events.map(|event| TimedEvent { micros: 0, event }));
    let (rules, bases) = (recording.rules.clone(), recording.bases().to_vec());
    CallRecording::new(rules, bases, recording.store().clone(), entries.collect())
}
