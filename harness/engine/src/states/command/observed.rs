//! What one run of a command on a posix volume shows besides its calls: in which order it reads and
//! writes, whether its judge looks at its work, and what it changes outside the folder.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crashfarm_core::posix::{Body, CallRecording, Tree};
use crashfarm_core::{Action, Call, CommandFacts, CrashCase, Entry, Inode, Reason, text};
use crashfarm_machine::disk::Looks;

/// The calls of a case, if it was recorded on a posix volume.
pub fn calls_of(case: &CrashCase) -> Option<&CallRecording> {
    case.recording.as_posix().map(|calls| &**calls)
}

/// When the command first read each old file, and last wrote each file that it leaves.
pub fn order_of_files(calls: &CallRecording, looks: &Looks) -> CommandFacts {
    let writes = calls.calls().filter(|(_, call)| {
        call.action.changes_data() || matches!(call.action, Action::Create { .. })
    });
    let last_writes: HashMap<Inode, _> = writes.map(|(at, call)| (call.inode, at)).collect();
    let (start, end) = (&calls.bases()[0], &calls.ends()[0]);
    let by_path = |tree: &Tree, positions: &HashMap<Inode, _>| {
        tree.walk().filter_map(|(path, inode)| Some((path, *positions.get(&inode)?))).collect()
    };
    CommandFacts {
        first_reads: by_path(start, &looks.first_reads),
        last_writes: by_path(end, &last_writes),
        usual_errors: None,
    }
}

/// The names that the calls make, remove, or change the file of.
fn changed_names(calls: &CallRecording) -> HashSet<&Entry> {
    let names = calls.calls().flat_map(|(_, Call { inode, action, .. })| {
        let is_of_file = action.changes_data() || action.changes_attributes();
        action
            .entries()
            .chain(calls.ends()[0].node(*inode).names().iter().filter(move |_| is_of_file))
    });
    names.collect()
}

/// The paths of the old files that the calls change, replace or remove.
pub fn changed_old_files(calls: &CallRecording) -> BTreeSet<String> {
    let start = &calls.bases()[0];
    let is_old =
        |it: &&Entry| it.folder < start.next_inode() && start.lookup(it.folder, &it.name).is_some();
    changed_names(calls).into_iter().filter(is_old).map(|it| start.path_of_entry(it)).collect()
}

/// The paths of the old files that are changed through a mapping.
pub fn mapped_old_files(calls: &CallRecording) -> BTreeSet<String> {
    let start = &calls.bases()[0];
    let stores = calls.calls().filter(|(_, it)| it.action.is_store());
    let old =
        BTreeSet::from_iter(stores.map(|(_, it)| it.inode).filter(|&it| it < start.next_inode()));
    old.into_iter().map(|inode| start.path(inode)).collect()
}

/// Whether programs that have looked at this could have seen any of the calls' work.
pub fn could_see_changes(calls: &CallRecording, looks: &Looks) -> bool {
    let is_seen =
        |name: &&Entry| looks.names.contains(name) || looks.listed_folders.contains(&name.folder);
    changed_names(calls).iter().any(is_seen)
}

/// The reason why a check is no pass, if a link that was followed leads to one of the `changed`
/// paths outside the folder.
pub fn escape(
    folder: &Path,
    calls: &CallRecording,
    looks: &Looks,
    changed: &[String],
) -> Option<Reason> {
    let tree = &calls.ends()[0];
    let followed: BTreeSet<Inode> = looks.first_reads.keys().copied().collect();
    followed.into_iter().find_map(|inode| {
        let Body::Link(target) = &tree.node(inode).body else { return None };
        let link = tree.path(inode);
        let target = real_path(&folder.join(&link).with_file_name(OsStr::from_bytes(target)));
        let path = changed.iter().find(|path| Path::new(path).starts_with(&target))?;
        Some(Reason::LinkLeadsOut(text::one_line(&link), text::one_line(path)))
    })
}

/// The reason why a check is no pass, if a file was read and removed, and nothing but the `changed`
/// paths outside the folder can have its data.
pub fn moved_out(calls: &CallRecording, looks: &Looks, changed: &[String]) -> Option<Reason> {
    let (start, end, outside) = (&calls.bases()[0], &calls.ends()[0], changed.last()?);
    let is_kept = |inode| !end.node(inode).names().is_empty();
    let writes = calls.calls().filter(|(_, it)| it.action.changes_data() && is_kept(it.inode));
    let last_write = writes.map(|(at, _)| at).next_back();
    let is_old_file =
        |inode| inode < start.next_inode() && matches!(start.node(inode).body, Body::File(_));
    let moved = looks.first_reads.iter().filter(|&(&inode, &read)| {
        is_old_file(inode) && !is_kept(inode) && last_write < Some(read)
    });
    let path = moved.map(|(&inode, _)| start.path(inode)).min()?;
    Some(Reason::MovedOut(text::one_line(&path), text::one_line(outside)))
}

/// A path with the host's links followed, as far as it exists.
fn real_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, part| {
        if part == std::path::Component::ParentDir {
            _ = real.pop()
        } else {
            real.push(part)
        }
        real.canonicalize().unwrap_or(real)
    })
}
