//! A run with `bit_rot`: record the workload, sync, and check many states with one damaged block.
//!
//! The state with no damage is checked first. It shows which blocks a recovery reads, and it is the
//! control: only if it passes can a violation be put down to the damage.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use crashfarm_agent::protocol::FileLayout;
use crashfarm_core::posix::{BLOCK_BYTES, Tree, blocks_of};
use crashfarm_core::{
    Background, BlockHome, CrashCase, FileBlock, Reason, RotPlan, RotTargets, Sectors, Volumes,
};
use parking_lot::Mutex;

use super::check::CheckResult;
use super::conditions::{RecordingPlan, Start};
use super::options::{Purpose, WorkloadOptions};
use super::power_cuts::{in_parallel, workers_for};
use super::prepared::PreparedScenario;
use super::record::{Recorded, record};
use super::run::{Progress, Run};
use crate::disk::ReadLog;
use crate::machine::Session;

/// With fewer states than this, a second recording does not pay.
const STATES_FOR_TWO_RECORDINGS: u64 = 8;

pub fn run(run: &Run<'_>) -> Result<()> {
    let scenario = run.prepared.scenario;
    let recordings = record_all(run)?;
    let checks = run.learn_from(recordings.iter().flat_map(|it| &it.uncrashed).collect());
    let mut plans = VecDeque::new();
    for (turn, Recorded { case, result, .. }) in recordings.into_iter().enumerate() {
        let case = CrashCase { checks, ..case };
        run.enter_recording(&case, result);
        run.results().keep_recording(case.clone());
        let (found, files) = run.with_retries(|| run.prepared.watch_recovery(&case))?;
        if !found.violations.is_empty() {
            return run.confirm_and_enter(&case, found);
        }
        let rng = run.seed.rng(format_args!("rot {turn}"));
        plans.push_back((RotPlan::new(&case.recording, files, rng)?, case));
    }

    (run.observer)(Progress::Planned(scenario.crash.states));
    let (plans, began) = (Mutex::new(plans), Instant::now());
    in_parallel(workers_for(run, scenario.crash.states), || {
        while let Some(case) = take_turn(&plans).filter(|_| !run.is_over()) {
            match case {
                Ok(case) => run.check(&case, false, 0),
                Err(error) => run.results().add_unchecked_state(error.into()),
            }
        }
    });
    let mut results = run.results();
    results.check_time += began.elapsed();
    ensure!(!results.states.is_empty() || !results.reasons.is_empty(), Reason::NothingToDamage);
    Ok(())
}

/// Takes a state from the recording whose turn it is.
fn take_turn(plans: &Mutex<VecDeque<(RotPlan, CrashCase)>>) -> Option<Result<CrashCase>> {
    let mut plans = plans.lock();
    loop {
        let (mut plan, template) = plans.pop_front()?;
        if let Some(state) = plan.next() {
            let case = state.map(|state| template.with_state(state));
            plans.push_back((plan, template));
            return Some(case);
        }
    }
}

/// One recording leaves the data where a running target keeps it, as in its log. The other has large
/// values and ends with a shutdown, so that the data is in the target's main files.
fn record_all(run: &Run<'_>) -> Result<Vec<Recorded>> {
    (run.observer)(Progress::Doing("recording"));
    let scenario = run.prepared.scenario;
    let (has_server, sizes_vary) =
        (scenario.target.abilities().has_server, scenario.workload.takes_any_value_size());
    let has_two = (has_server || sizes_vary) && scenario.crash.states >= STATES_FOR_TWO_RECORDINGS;
    let recordings = (0..=u64::from(has_two)).map(|turn| {
        let plan = RecordingPlan {
            background: Background::Quiet,
            has_large_values: turn > 0 && sizes_vary,
            start: Start::AfterSetup,
        };
        let options = WorkloadOptions::new(run.seed, Purpose::Recording);
        record(run, plan, WorkloadOptions { turn, stops_target: turn > 0 && has_server, ..options })
    });
    recordings.collect()
}

impl PreparedScenario<'_> {
    /// Checks a state, and returns with the result the blocks that were read and that may rot.
    fn watch_recovery(&self, case: &CrashCase) -> Result<(CheckResult, Vec<RotTargets>)> {
        let volumes = case.volumes()?;
        self.with_session("learning what a recovery reads", &volumes, false, |session| {
            let mut files = Vec::new();
            for rot in self.scenario.bit_rot() {
                let (volume, covers) =
                    (self.scenario.common().volume_index(&rot.volume), rot.covers()?);
                let all = match &volumes {
                    Volumes::Trees(trees) => blocks_in_tree(volume, &rot.volume, &trees[volume]),
                    Volumes::Disks(_) => blocks_on_disk(volume, session)?,
                };
                let chosen =
                    all.into_iter().filter(|it| it.first().is_some_and(|it| covers(&it.path)));
                files.extend(chosen.map(|blocks| RotTargets { blocks, kinds: rot.how.clone() }));
            }
            let (reads, mut found) = (Arc::new(ReadLog::default()), CheckResult::default());
            session.recorder().add_fault_hook(reads.clone());
            self.recover(session, case, &mut found)?;
            files.iter_mut().for_each(|file| file.blocks.retain(|block| reads.has(block)));
            Ok((found, files))
        })
    }
}

/// The blocks of each file.
fn blocks_in_tree(volume: usize, name: &str, tree: &Tree) -> Vec<Vec<FileBlock>> {
    let files = tree.walk().map(|(path, inode)| {
        let mut numbers = Vec::from_iter(tree.sources(inode).flat_map(|it| blocks_of(&it.bytes)));
        numbers.dedup();
        let (path, home) = (format!("/{name}/{path}"), BlockHome::File(inode));
        let block =
            |number| FileBlock { volume, path: path.clone(), offset: number * BLOCK_BYTES, home };
        numbers.into_iter().map(block).collect()
    });
    files.collect()
}

fn blocks_on_disk(volume: usize, session: &Session) -> Result<Vec<Vec<FileBlock>>> {
    let files = session.layout(volume)?;
    let blocks = |file: &FileLayout| {
        let places = file.extents.iter().flat_map(|extent| {
            let starts = extent.disk_bytes.clone().step_by(BLOCK_BYTES as usize);
            starts.filter(|start| start + BLOCK_BYTES <= extent.disk_bytes.end).filter_map(
                |start| {
                    let offset = extent.file_offset + (start - extent.disk_bytes.start);
                    Some((offset, BlockHome::Disk(Sectors::from_bytes(start, BLOCK_BYTES)?)))
                },
            )
        });
        places
            .map(|(offset, home)| FileBlock { volume, path: file.path.clone(), offset, home })
            .collect()
    };
    Ok(files.iter().map(blocks).collect())
}
