//! The places from which a program syncs, and its recording without some of them.

use std::collections::BTreeMap;

use super::recording::CallRecording;
use crate::call::{Action, Call, Caller, SyncScope};
use crate::text::pattern;
use crate::timeline::Position;

/// The syncs that the same code makes of files with like names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite {
    pub volume: usize,
    /// The pattern of the path within the volume.
    pub pattern: String,
    /// The function and the line, or else the process.
    pub code: String,
}

/// The site of a call, if it is a sync of the program's own.
fn site_of(
    recording: &CallRecording,
    work: &std::ops::Range<Position>,
    at: Position,
    call: &Call,
) -> Option<SyncSite> {
    let Action::Sync { scope, .. } = &call.action else { return None };
    let code = match call.caller.as_deref() {
        // crashfarm syncs the volumes before the work, and after it.
        _ if *scope == SyncScope::Volume => {
            work.contains(&at).then_some("sync or syncfs")?.to_owned()
        }
        Some(Caller { function: None, line: None, process, .. }) => process.clone(),
        Some(Caller { function, line, .. }) => {
            Vec::from_iter(function.iter().chain(line).cloned()).join(", ")
        }
        None => "an unknown caller".to_owned(),
    };
    Some(SyncSite { volume: call.volume, pattern: pattern(&recording.known_path(call)), code })
}

/// The stretch in which the program works. crashfarm syncs before it and after.
pub(super) fn work_of(recording: &CallRecording) -> std::ops::Range<Position> {
    recording.workload_start()..recording.closing_sync()
}

/// Each site of a recording, with the path of each of its calls.
pub fn sync_sites(recording: &CallRecording) -> BTreeMap<SyncSite, Vec<String>> {
    let (work, mut sites) = (work_of(recording), BTreeMap::<_, Vec<_>>::new());
    for (at, call) in recording.calls().take_while(|it| it.0 < work.end) {
        if let Some(site) = site_of(recording, &work, at, call) {
            sites.entry(site).or_default().push(recording.known_path(call));
        }
    }
    sites
}

/// The same calls, had the program not made the syncs of these sites.
pub fn without_syncs(recording: &CallRecording, sites: &[SyncSite]) -> CallRecording {
    let work = work_of(recording);
    recording.without(|at, call| {
        site_of(recording, &work, at, call).is_some_and(|it| sites.contains(&it))
    })
}
