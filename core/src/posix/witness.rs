//! Finding the crash state that leaves given files. This is how the model is held against real
//! filesystems. It tries every subset of the changes of name, so it is for short recordings.

use std::collections::BTreeMap;
use std::io;

use super::build::build;
use super::change::Change;
use super::durability::FileId;
use super::recording::CallRecording;
use super::risk::{Risk, Risks};
use super::tree::Tree;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::Position;

/// The bytes that each of some files is to have.
pub type WantedBytes<'a> = BTreeMap<FileId, &'a [u8]>;

/// A state at this cut that `fits`, if the model allows one. `fits` is shown each set of names and
/// attributes that a crash can leave, and answers with the bytes that the files must have.
pub fn find_state<'a>(
    recording: &CallRecording,
    cut: Position,
    fits: impl Fn(&[Tree]) -> Option<WantedBytes<'a>>,
) -> io::Result<Option<CrashState>> {
    let risks = recording.risks(cut);
    let mut subsets = vec![LostCalls::new()];
    for risk in risks.all.iter().rev().filter(|it| !it.call.action.changes_data()) {
        let more = subsets.iter().cloned().filter_map(|mut lost| {
            lost.insert(risk.change.at, Loss::Whole);
            (*risks.losing(&lost).lost_calls() == lost).then_some(lost)
        });
        subsets.extend(Vec::from_iter(more));
    }
    for names in subsets {
        let Some(wanted) = fits(&build(recording, &risks.losing(&names))) else { continue };
        let files =
            wanted.into_iter().map(|(file, bytes)| losses_for(recording, &risks, file, bytes));
        if let Some(files) = files.collect::<io::Result<Option<Vec<_>>>>()? {
            return Ok(Some(risks.losing(&files.into_iter().flatten().chain(names).collect())));
        }
    }
    Ok(None)
}

/// The losses that leave a file with these bytes. Each change in turn is tried as the last that
/// sets a size, and so is one that is durable. With the size given, a sector that is wrong can only go back to an older version.
fn losses_for(
    recording: &CallRecording,
    risks: &Risks<'_>,
    file: FileId,
    wanted: &[u8],
) -> io::Result<Option<LostCalls>> {
    let is_own =
        |it: &&Risk<'_>| (it.call.volume, it.call.inode) == file && it.call.action.changes_data();
    let changes = Vec::from_iter(risks.all.iter().filter(is_own).map(|it| it.change));
    for setting in 0..=changes.len() + 1 {
        let size = |index: usize, change: &Change| match (index + 1).cmp(&setting) {
            std::cmp::Ordering::Less => change.size_after,
            std::cmp::Ordering::Equal => wanted.len() as u64,
            std::cmp::Ordering::Greater => change.size_before,
        };
        let sized = changes.iter().enumerate().map(|(index, it)| {
            (it.at, Loss::Part { bytes: Vec::new(), size: Some(size(index, it)) })
        });
        let mut asked: LostCalls = sized.collect();
        loop {
            let state = risks.losing(&asked);
            let found = build(recording, &state)[file.0].read(file.1, 0, usize::MAX)?;
            if found == wanted {
                return Ok(Some(state.lost_calls().clone()));
            }
            let wrong = found.iter().zip(wanted).position(|(one, other)| one != other);
            let Some(wrong) = wrong.filter(|_| found.len() == wanted.len()) else { break };
            let wrong = wrong as u64..wrong as u64 + 1;
            let is_kept = |change: &Change| {
                let left = change.remains(state.lost_calls().get(&change.at));
                change.bytes.contains(&wrong.start) && !left.lost.touches(&wrong)
            };
            match changes.iter().rfind(|it| is_kept(it)).and_then(|it| asked.get_mut(&it.at)) {
                Some(Loss::Part { bytes, .. }) if !bytes.contains(&wrong) => bytes.push(wrong),
                _ => break,
            }
        }
    }
    Ok(None)
}
