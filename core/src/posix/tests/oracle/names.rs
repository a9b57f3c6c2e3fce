//! Rules 2 and 3: which names a crash can leave.

use super::files::makes_file;
use super::{Files, Oracle};
use crate::{Action, Call};

impl Oracle<'_> {
    /// The names after each allowed subset of the changes, the least subset first.
    pub fn possible_names(&self) -> impl Iterator<Item = Files> {
        let changes = Vec::from_iter(self.calls.iter().filter(|it| it.1.action.changes_name()));
        // Each subset has what is kept of each change so far: nothing, a link, or the call itself.
        let mut subsets: Vec<Vec<Option<Call>>> = vec![Vec::new()];
        for &&(at, call) in &changes {
            let link = self.new_name_of(call);
            let is_saved = |call: &Call| self.is_name_saved(at, call);
            let least = match &link {
                Some(link) if !is_saved(&old_name_of(call)) => Some(link.clone()).filter(is_saved),
                _ => Some(call.clone()).filter(is_saved),
            };
            let mut fates = vec![least, Some(call.clone())];
            fates.dedup();
            let extend = |subset: Vec<Option<Call>>| {
                let may_keep = |own: &Call| {
                    subset.iter().zip(&changes).all(|(kept, (_, earlier))| match kept {
                        Some(kept) if kept == *earlier => true,
                        Some(_) => !must_precede(&old_name_of(earlier), own),
                        None => !must_precede(earlier, own),
                    })
                };
                let possible = fates.iter().filter(|fate| fate.as_ref().is_none_or(may_keep));
                Vec::from_iter(
                    possible.map(|fate| [&subset[..], std::slice::from_ref(fate)].concat()),
                )
            };
            subsets = subsets.into_iter().flat_map(extend).collect();
        }
        subsets.into_iter().filter_map(move |subset| {
            let mut files = Files { names: self.base.names.clone(), ..Files::default() };
            subset.iter().flatten().all(|call| files.change_names(call)).then_some(files)
        })
    }

    /// The first half of a call that moves a file to another folder.
    fn new_name_of(&self, call: &Call) -> Option<Call> {
        let Action::Rename { from, to, swapped: None } = &call.action else { return None };
        let link = Call { action: Action::Link { at: to.clone() }, ..call.clone() };
        (from.folder != to.folder && self.is_file(call.inode)).then_some(link)
    }

    fn is_name_saved(&self, at: usize, call: &Call) -> bool {
        let is_new_file = makes_file(&call.action);
        self.syncs_after(at).any(|sync| {
            call.action.entries().any(|entry| sync.covers_all_of(entry.folder))
                || (self.rules.fsync_saves_name && is_new_file && sync.covers_all_of(call.inode))
        })
    }
}

/// The second half of a rename.
fn old_name_of(rename: &Call) -> Call {
    let at = rename.action.entries().next().unwrap().clone();
    Call { action: Action::Unlink { at }, ..rename.clone() }
}

/// Whether two changes share a name, or the later one removes the folder of the earlier.
fn must_precede(earlier: &Call, later: &Call) -> bool {
    let removes = |folder| matches!(later.action, Action::Unlink { .. }) && later.inode == folder;
    let mut entries = earlier.action.entries();
    entries.any(|entry| removes(entry.folder) || later.action.entries().any(|it| it == entry))
}
