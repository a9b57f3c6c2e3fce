//! A finding in words: its title, and the size of its state.

use crashfarm_core::text::count;
use crashfarm_core::{FateCounts, Shrinking};

use crate::stored::{FailingState, StoredFinding};

pub fn title(stored: &StoredFinding) -> String {
    format!("{} (seed {})", stored.manifest.scenario.name, stored.manifest.seed)
}

/// Describes the found and the shrunk state. `shrinking` is the attempt just made, if any.
pub fn describe_state(stored: &StoredFinding, shrinking: Option<&Shrinking>) -> String {
    let manifest = &stored.manifest;
    let mut text = format!("Found:  {}", describe_size(stored, &manifest.found));
    if let Some(shrunk) = &manifest.shrunk {
        text += &format!("\nShrunk: {}", describe_size(stored, shrunk));
    } else if manifest.is_minimal {
        text += "; no simpler state shows it";
    }
    if let Some(stop_reason) = shrinking.and_then(|shrinking| shrinking.stop_reason.as_ref()) {
        text += &format!("\nA simpler state may exist: {stop_reason}");
    }
    text
}

fn describe_size(stored: &StoredFinding, failing_state: &FailingState) -> String {
    let case = stored.case(failing_state);
    if let Some(rot) = &case.state.rot {
        return format!("all is synced, and {rot}");
    }
    let FateCounts { dropped, torn, .. } = case.recording.count_fates(&case.state);

    format!(
        "a cut at event {} of {}, after {}, with {} and {}",
        case.state.cut.0,
        case.recording.entries().len(),
        count(case.history.acks_before(case.history_cut()), "ack"),
        count(dropped, case.recording.dropped_noun()),
        count(torn, "torn write")
    )
}
