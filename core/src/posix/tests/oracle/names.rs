//! Rules 2 and 3: which names a crash can leave.

use super::files::makes_file;
use super::{Files, Oracle};
use crate::{Action, Call};

impl Oracle<'_> {
    /// The names after each allowed subset of the changes, the least subset first.
    pub fn possible_names(&self) -> impl Iterator<Item = Files> {
        let changes = Vec::from_iter(self.calls.iter().filter(|it| it.1.action.changes_name()));
        // Each subset is a flag for each change so far.
        let mut subsets = vec![Vec::new()];
        for &&(at, call) in &changes {
            let may_lose = !self.is_name_saved(at, call);
            let extend = |subset: Vec<bool>| {
                let mut earlier = subset.iter().zip(&changes);
                let may_keep = earlier.all(|(kept, it)| *kept || !must_precede(it.1, call));
                let fates = [may_lose.then_some(false), may_keep.then_some(true)];
                fates.into_iter().flatten().map(move |fate| [&subset[..], &[fate]].concat())
            };
            subsets = subsets.into_iter().flat_map(extend).collect();
        }
        subsets.into_iter().filter_map(move |subset| {
            let mut files = Files { names: self.base.names.clone(), ..Files::default() };
            let mut kept = changes.iter().zip(subset).filter(|(_, kept)| *kept);
            kept.all(|((_, call), _)| files.change_names(call)).then_some(files)
        })
    }

    fn is_name_saved(&self, at: usize, call: &Call) -> bool {
        let is_new_file = makes_file(&call.action);
        self.syncs_after(at).any(|sync| {
            call.action.entries().any(|entry| sync.covers_all_of(entry.folder))
                || (self.rules.fsync_saves_name && is_new_file && sync.covers_all_of(call.inode))
        })
    }
}

/// Whether two changes share a name, or the later one removes the folder of the earlier.
fn must_precede(earlier: &Call, later: &Call) -> bool {
    let removes = |folder| matches!(later.action, Action::Unlink { .. }) && later.inode == folder;
    let mut entries = earlier.action.entries();
    entries.any(|entry| removes(entry.folder) || later.action.entries().any(|it| it == entry))
}
