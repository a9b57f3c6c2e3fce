//! Building the trees of a crash state, by making again the calls that survive.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::change::{Change, Remains};
use super::durability::FileId;
use super::ranges::RangeSet;
use super::recording::CallRecording;
use super::tree::Tree;
use crate::call::{Action, Call};
use crate::state::CrashState;

/// The volumes after the crash. No payload is copied.
pub fn trees(recording: &CallRecording, state: &CrashState) -> Result<Vec<Tree>> {
    recording.check(state).context("the crash state breaks the fault model")?;
    Ok(build(recording, state))
}

/// A file that has lost some data gets its size last, from the latest call that still sets one.
pub(super) fn build(recording: &CallRecording, state: &CrashState) -> Vec<Tree> {
    let mut trees = recording.bases().to_vec();
    let mut sizes: HashMap<FileId, (u64, i64)> = HashMap::new();
    for (at, call) in recording.calls().take_while(|(at, _)| *at < state.cut) {
        let (tree, file) = (&mut trees[call.volume], (call.volume, call.inode));
        let loss = state.lost_calls().get(&at);
        let is_harmed = call.action.changes_data() && (loss.is_some() || sizes.contains_key(&file));
        match (&call.action, loss) {
            _ if is_harmed => {
                let change = recording.change(at).expect("a change of data is listed");
                let before = (change.size_before, tree.node(call.inode).modified_nanos);
                let size = sizes.entry(file).or_insert(before);
                let Remains { lost, size: own } = change.remains(loss);
                apply_what_survives(tree, call, change, &lost);
                let new = match change.saved_size(state.cut) {
                    Some(saved) if change.shrinks() => saved,
                    saved => own.max(saved.unwrap_or(0)),
                };
                if new != change.size_before {
                    *size = (new, call.unix_nanos);
                }
            }
            (action, None) => tree.change(call.inode, action, call.unix_nanos),
            // Another call may yet give the file a name.
            (Action::Create { mode, link_target, .. }, Some(_)) => {
                let nameless =
                    Action::Create { at: None, mode: *mode, link_target: link_target.clone() };
                tree.change(call.inode, &nameless, call.unix_nanos);
            }
            (Action::Rename { to, .. }, Some(_))
                if recording.change(at).is_some_and(|it| it.has_new_name(state.cut)) =>
            {
                tree.change(call.inode, &Action::Link { at: to.clone() }, call.unix_nanos);
            }
            (_, Some(_)) => {}
        }
    }
    for ((volume, inode), (size, unix_nanos)) in sizes {
        if trees[volume].node(inode).size() != size {
            trees[volume].change(inode, &Action::Resize { size }, unix_nanos);
        }
    }
    trees
}

fn apply_what_survives(tree: &mut Tree, call: &Call, change: &Change, lost: &RangeSet) {
    let (bytes, payload) = match &call.action {
        Action::Write { bytes, payload, .. } => (bytes.clone(), *payload),
        // A truncation zeroes what it cuts off. Growing changes no byte, not even one that a lost
        // truncation has left behind.
        _ => (change.size_after..change.size_before, None),
    };
    for run in lost.gaps_in(&bytes).runs() {
        let payload = payload.map(|offset| offset + (run.start - bytes.start));
        let part = Action::Write { bytes: run.clone(), payload, mapped: false };
        tree.change(call.inode, &part, call.unix_nanos);
    }
}
