//! The crash state that keeps given parts.

use std::collections::HashMap;

use super::parts::{Choice, Parts, What};
use crate::posix::durability::FileId;
use crate::posix::ranges::RangeSet;
use crate::posix::risk::Risk;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::Position;

/// The state at a cut of the window. No part from after that may be kept.
pub fn state_at(parts: &Parts, kept: &[bool], cut: Position) -> CrashState {
    let risks = parts.recording.risks(cut);
    // For each file, the sectors of which a later version is kept.
    let (mut wanted, mut built_on) = (LostCalls::new(), HashMap::<FileId, RangeSet>::new());
    for Risk { change, call, .. } in risks.all.iter().rev() {
        let first = parts.all.partition_point(|it| it.at < change.at);
        let own = parts.all[first..].iter().zip(&kept[first..]);
        let (mut there, mut lost, mut size) = (RangeSet::default(), RangeSet::default(), None);
        for (part, &is_kept) in own.take_while(|(part, _)| part.at == change.at) {
            match (part.what.clone(), is_kept) {
                (What::Call, true) => {}
                (What::Call, false) => _ = wanted.insert(change.at, Loss::Whole),
                (What::Bytes { sectors, .. }, true) => there.insert(sectors),
                (What::Bytes { sectors, .. }, false) => lost.insert(sectors),
                (What::Size(own), true) => size = Some(own),
                (What::Size(_), false) => size = size.or(Some(change.size_before)),
            }
        }
        let later = built_on.entry((call.volume, call.inode)).or_default();
        // The sectors that it has not changed go with the others, so that it is lost whole.
        if there.is_empty() && (!lost.is_empty() || size == Some(change.size_before)) {
            lost = later.gaps_in(&change.bytes);
        }
        later.extend(&there);
        if call.action.changes_data() {
            wanted.entry(change.at).or_insert(Loss::Part { bytes: lost.runs().to_vec(), size });
        }
    }
    risks.losing(&wanted)
}

/// The choices that make these parts no state, if any do: a file cannot end where a truncation has
/// left it, and still have the blocks beyond.
pub fn contradiction(parts: &Parts, kept: &[bool]) -> Option<Vec<Choice>> {
    parts.files.values().find_map(|file| {
        file.freed.iter().find_map(|freed| {
            let (size, next) = (file.sizes[freed.size?], file.sizes.get(freed.size? + 1));
            let mut choices = vec![Choice::new(size, true), Choice::new(freed.part, false)];
            choices.extend(next.map(|&next| Choice::new(next, false)));
            choices.iter().all(|it| kept[it.part as usize] == it.is_kept).then_some(choices)
        })
    })
}
