//! What the engine asks of a crash model.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use crashfarm_config::settings::Volume;
use crashfarm_core::posix::Tree;
use crashfarm_core::{CrashCase, FileBlock, Recording, StateTimes, Volumes};
use crashfarm_image::Key;
use crashfarm_machine::MachineSpec;
use crashfarm_machine::disk::ReadLog;

use crate::prepared::{CachedVolumes, PreparedScenario};

pub trait Model: Send + Sync {
    /// Volumes that belong to the scenario's user, each empty or a copy of a folder of the host.
    /// `key` stands for their names and sizes.
    fn new_volumes(&self, prepared: &PreparedScenario<'_>, key: Key) -> Result<CachedVolumes>;

    /// Whether a guest has to mount a state before its files can be copied.
    fn needs_guest(&self) -> bool;

    /// Whether the scenario's states would be checked faster on copies of their files.
    fn pays_to_copy(&self, prepared: &PreparedScenario<'_>) -> bool;

    /// The spec of a sandbox that could recover such copies, or why there is none.
    fn sandbox(&self, prepared: &PreparedScenario<'_>) -> Result<MachineSpec>;

    /// The files of a crash state.
    fn files_of(&self, prepared: &PreparedScenario<'_>, case: &CrashCase) -> Result<Copying>;

    /// The blocks of each file of one of these volumes.
    fn blocks(
        &self,
        prepared: &PreparedScenario<'_>,
        volumes: &Volumes,
        volume: usize,
    ) -> Result<Vec<Vec<FileBlock>>>;

    /// Fills with zeroes each file of one of these volumes that is not needed, and returns their paths.
    fn blank(
        &self,
        prepared: &PreparedScenario<'_>,
        volumes: &mut Volumes,
        volume: usize,
        needed: &NeededFiles<'_>,
    ) -> Result<Vec<String>>;
}

/// What came of getting the files of a state.
pub enum Copying {
    Done(StateFiles),
    /// Only its own volumes show it as it is, for this reason.
    Refused(String),
}

/// The files of a crash state.
#[derive(Clone)]
pub struct StateFiles {
    pub trees: Vec<Tree>,
    /// Each is as large as leaves the space free that the state has.
    pub volumes: Vec<Volume>,
    /// What it took to get them.
    pub times: StateTimes,
}

/// What tells the files whose old bytes a finding needs.
pub struct NeededFiles<'a> {
    /// The recording, whose writes may leave some of a file's old bytes.
    pub recording: &'a Recording,
    /// The paths whose old content the judge compares.
    pub compared: BTreeSet<&'a str>,
    /// What the recoveries have read.
    pub reads: Arc<ReadLog>,
}
