//! Building the trees of a crash state, by making again the calls that survive.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::content::BLOCK_BYTES;
use super::durability::{Change, FileId};
use super::recording::CallRecording;
use super::risk::lost_blocks;
use super::tree::Tree;
use crate::call::{Action, Call};
use crate::state::{CrashState, Loss};

/// The volumes after the crash. No payload is copied.
pub fn trees(recording: &CallRecording, state: &CrashState) -> Result<Vec<Tree>> {
    recording.check(state).context("the crash state breaks the fault model")?;
    Ok(build(recording, state))
}

/// A file that has lost some data ends with the last byte that survives, unless a sync or a
/// call of its own set a larger size.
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
                let reached = apply_what_survives(tree, call, change, loss);
                let is_synced = change.size_durable_at < state.cut;
                if let Some(new) = is_synced.then_some(change.size_after).or(reached) {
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

/// Returns the size that this gives the file, if it changes the size.
fn apply_what_survives(
    tree: &mut Tree,
    call: &Call,
    change: &Change,
    loss: Option<&Loss>,
) -> Option<u64> {
    let Action::Write { bytes, payload, mapped } = &call.action else {
        // Growing changes no byte, not even one that a lost truncation has left behind.
        if loss.is_none() && !change.blocks.is_empty() {
            tree.change(call.inode, &call.action, call.unix_nanos);
        }
        let is_new = loss.is_none() && change.size_after != change.size_before;
        return is_new.then_some(change.size_after);
    };
    let lost = loss.map(|loss| lost_blocks(change, loss)).unwrap_or_default();
    let mut end = 0;
    for run in lost.gaps_in(&change.blocks).runs() {
        let start = bytes.start.max(run.start * BLOCK_BYTES);
        end = bytes.end.min(run.end * BLOCK_BYTES);
        let payload = payload.map(|offset| offset + (start - bytes.start));
        let part = Action::Write { bytes: start..end, payload, mapped: *mapped };
        tree.change(call.inode, &part, call.unix_nanos);
    }
    (end > change.size_before).then_some(end)
}
