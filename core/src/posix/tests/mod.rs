//! Tests of the posix model: properties against an independent oracle, and written-out examples.

mod advice;
mod causes;
mod exploring;
mod gate;
mod impossible;
mod losses;
mod oracle;
mod plans;
mod program;
mod random;
mod reach;
mod rot;
mod shrinking;
mod states;
mod untouched;

use std::io::Read;
use std::sync::Arc;

use oracle::Listing;
use rand_chacha::ChaCha8Rng;

use super::{CallRecording, Tree};
use crate::posix::build;
use crate::{CrashState, PlanRequest, Recording, UnflushedPolicy};

fn listing(tree: &Tree) -> Listing {
    let bytes = |inode| {
        let mut bytes = Vec::new();
        tree.reader(inode).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    tree.walk().skip(1).map(|(path, inode)| (path, (inode, bytes(inode)))).collect()
}

fn listings(recording: &CallRecording, state: &CrashState) -> Vec<Listing> {
    build::trees(recording, state).unwrap().iter().map(listing).collect()
}

/// The first states of a recording's plan.
fn plan(recording: &Arc<CallRecording>, count: usize, rng: &mut ChaCha8Rng) -> Vec<CrashState> {
    let request = PlanRequest::of_workload(&UnflushedPolicy::ALL);
    let plan = Recording::Posix(recording.clone()).plan(request, rng).unwrap();
    plan.take(count).map(Result::unwrap).collect()
}
