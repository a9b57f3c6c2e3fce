//! Checking a state at native speed: on a copy of its files in a sandbox's memory.
//!
//! A posix state is its files. For a state of disks, a guest first mounts them, which replays their
//! journals, and lists what it finds. Nothing is passed over: if one file cannot be brought out as
//! it is, the whole state is checked in the guest.

use std::time::Instant;

use anyhow::{Result, bail};
use crashfarm_agent::protocol::{Answer, Request};
use crashfarm_core::posix::Tree;
use crashfarm_core::{CrashCase, Image, Observation, Phase, StateTimes, Volumes};

use super::check::{CheckResult, timed};
use super::prepared::{Boot, PreparedScenario};
use super::recoveries::FilesKey;
use super::surveys::{Listings, nothing_untouched};
use crate::machine::MachineSpec;
use crate::settings::Volume;

/// The files of a crash state.
pub struct StateFiles {
    trees: Vec<Tree>,
    /// Each is as large as leaves the space free that the state has.
    volumes: Vec<Volume>,
    /// What it took to get them.
    times: StateTimes,
}

impl PreparedScenario<'_> {
    /// The inner error says why only a guest can check this state.
    pub(super) fn files_of(&self, case: &CrashCase) -> Result<Result<StateFiles, String>> {
        let (mut times, began) = (StateTimes::default(), Instant::now());
        let mut volumes = Vec::from_iter(self.scenario.volumes.values().cloned());
        let images = match timed(&mut times.build, || case.volumes())? {
            Volumes::Trees(trees) => return Ok(Ok(StateFiles { trees, volumes, times })),
            Volumes::Disks(images) => images,
        };
        let list_all = |images: &[Image], with_content| {
            Ok(self.list(images, vec![Vec::new(); images.len()], with_content)?.0)
        };
        let survey = match (case.recording.as_block(), case.phase) {
            // The recording of a recovery has too few states to pay for one.
            (None, _) | (_, Phase::Recovery { .. }) => nothing_untouched(images.len()),
            (Some(recording), _) => self.surveys.of(recording, list_all)?,
        };
        let skipped = survey.iter().map(|untouched| untouched.tops.clone()).collect();
        let (listings, replayed) = match self.list(&images, skipped, true)? {
            (Ok(listings), replayed) => (listings, replayed),
            (Err(why), _) => return Ok(Err(why)),
        };
        let (mut trees, sent) = (Vec::new(), self.sent_bytes()?);
        for (index, volume) in volumes.iter_mut().enumerate() {
            match survey[index].tree(&listings[index], &replayed[index], &sent) {
                Ok((tree, size_bytes)) => {
                    volume.size.0 = size_bytes;
                    trees.push(tree);
                }
                Err(why) => return Ok(Err(format!("{why:#}"))),
            }
        }
        times.mount = began.elapsed() - times.build;
        Ok(Ok(StateFiles { trees, volumes, times }))
    }

    /// Has a guest mount these disks and list their files. Also returns the disks as it left them.
    fn list(
        &self,
        images: &[Image],
        skipped: Vec<Vec<u64>>,
        with_content: bool,
    ) -> Result<(Listings, Vec<Image>)> {
        let session = self.open(Volumes::Disks(images.to_vec()), Boot::Warm, false)?;
        let listings = match session.mount(self.mounts())? {
            Err(refusal) => Err(refusal.to_string()),
            Ok(()) => {
                match session
                    .call("listing the files", Request::ListFiles { skipped, with_content })?
                {
                    Answer::Listings(listings) => listings,
                    other => bail!("listing the files: the agent answered {other:?}"),
                }
            }
        };
        let recorder = session.recorder().clone();
        self.close(session)?;
        match recorder.take()?.volumes_at_end() {
            Volumes::Disks(replayed) => Ok((listings, replayed)),
            Volumes::Trees(_) => unreachable!("disks stay disks"),
        }
    }

    /// Judges a state by its files. They are recovered in a sandbox with this spec, unless an
    /// earlier recovery stands for them and the state passes by that.
    pub(super) fn check_files(
        &self,
        sandbox: &MachineSpec,
        case: &CrashCase,
        files: &StateFiles,
    ) -> Result<CheckResult> {
        let mut found = CheckResult::new(files.times, !self.scenario.is_posix());
        let likeness = timed(&mut found.times.build, || FilesKey::of(&files.trees, case));
        if !case.checks.write_after
            && let Some(dump) = self.recoveries.find(&likeness)
        {
            found.seen = Observation { dump, ..Observation::default() };
            self.judge_seen(case, &mut found);
            if found.violations.is_empty() {
                found.is_inferred = true;
                return Ok(found);
            }
            // A violation needs the logs of a recovery of its own.
            found = CheckResult::new(found.times, found.has_left_guest);
        }
        let trees = Volumes::Trees(files.trees.clone());
        let open = || self.open_on(sandbox, files.volumes.clone(), trees, Boot::Warm, false);
        let mut session = timed(&mut found.times.boot, open)?;
        let copy =
            || self.scenario.target.runs_programs() && session.machine().copy_in(&files.trees);
        session.is_copied = timed(&mut found.times.build, copy);
        let (session, _) = self.check_in(session, case, false, &mut found)?;

        let (began, is_copied) = (Instant::now(), session.is_copied);
        let machine = session.close()?;
        if found.seen.failure.is_none() {
            let opened = is_copied.then(|| machine.opened_files()).flatten();
            self.recoveries.add(&likeness, opened, &found.seen.dump);
        }
        self.engine.pool_for(sandbox).put(sandbox.clone(), machine);
        found.times.clean_up += began.elapsed();
        Ok(found)
    }
}
