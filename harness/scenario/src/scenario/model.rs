//! A scenario after `extends`, `matrix` and `--set` have been applied.
//!
//! Defaults are filled in and host paths are absolute. The doc comments are also the
//! descriptions in the JSON Schema, so they address people who write scenarios.

use std::collections::BTreeMap;

use crashfarm_config::settings::{
    Common, Crash, CrashBy, Filesystem, Guest, KnownBug, Step, Timeouts, Volume,
};
use crashfarm_config::yaml::Word;
use crashfarm_core::{Background, Expect, MemberFaults, Promise};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::FaultChoice;
use crate::fault::bit_rot::BitRot;
use crate::fault::member::MemberFault;
use crate::target::{Access, Member, TargetChoice};
use crate::workload::WorkloadChoice;

/// One crash test: a target, a workload, and what must survive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The name in reports. Default: the file's stem.
    pub name: String,
    /// One line about the scenario.
    #[serde(default)]
    pub description: String,
    /// Environment variables for every command in the guest.
    #[serde(default)]
    pub env: BTreeMap<String, Word>,
    /// More such variables, whose values come from crashfarm's own environment. They are never stored,
    /// and are masked in all output.
    ///
    /// A value needs at least 6 bytes. Recorded bytes get a stand-in of the same length, so set the
    /// variable again for a replay. A value that the program has encoded, compressed or split is not
    /// recognised. Reports also mask `Authorization` and `Cookie` headers, but one that is written out in
    /// the scenario stays in the finding, which needs it for a replay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(default)]
    pub guest: Guest,
    /// The recorded disks, each mounted at /NAME.
    ///
    /// The map is merged over the default: `data`, and for a database `wal`. So `logs: {}` adds a volume,
    /// and `data: null` deletes one. A name is up to 32 letters, digits, `_` and `-`, and no folder of
    /// the root such as `tmp`. All volumes are posix, or none; one that is not written out follows the others.
    #[serde(default)]
    pub volumes: BTreeMap<String, Volume>,
    pub target: TargetChoice,
    pub workload: WorkloadChoice,
    #[serde(default)]
    pub promise: Promise,
    #[serde(default)]
    pub crash: Crash,
    /// What goes wrong besides the crash. A run in which a fault never fires is inconclusive.
    ///
    /// `all` runs the scenario with no fault, and again with each that suits it, under names such as
    /// `store[disk_full]`. There, one that cannot fire gets only a note. It needs `expect: pass`.
    #[serde(default)]
    pub faults: Vec<FaultChoice>,
    /// Whether `faults: all` has made it. Its fault then need not fire.
    #[serde(skip)]
    pub is_of_all_faults: bool,
    /// Things to do during the workload, in order.
    #[serde(default)]
    pub steps: Vec<Step>,
    #[serde(default)]
    pub timeouts: Timeouts,
    #[serde(default)]
    pub expect: Expect,
    /// Bugs whose findings do not fail the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known: Vec<KnownBug>,
}

impl Scenario {
    /// Whether the workload's reads stand for a dump, since the target has none.
    pub fn dumps_by_reads(&self) -> bool {
        self.workload.reads_back() && !self.target.has_dump()
    }

    /// A scenario with the volume `data`, and defaults for all else.
    pub fn new(name: &str, target: TargetChoice, workload: WorkloadChoice) -> Scenario {
        let (description, env, secrets, guest, promise, crash) = Default::default();
        let (faults, steps, timeouts, expect, known) = Default::default();
        let (name, volumes) = (name.to_owned(), [("data".to_owned(), Volume::default())].into());
        Scenario {
            name,
            description,
            env,
            secrets,
            guest,
            volumes,
            target,
            workload,
            promise,
            crash,
            faults,
            is_of_all_faults: false,
            steps,
            timeouts,
            expect,
            known,
        }
    }

    pub fn common(&self) -> Common<'_> {
        let Scenario { env, secrets, guest, volumes, promise, crash, .. } = self;
        Common {
            env,
            secrets,
            guest,
            volumes,
            promise: *promise,
            crash,
            is_read_back: self.workload.reads_back(),
            dumps_text: matches!(self.workload, WorkloadChoice::Commands(_)),
        }
    }

    /// Whether its workload goes on after some recoveries. Under `prefix`, the dump does not tell where
    /// a list of commands would.
    pub fn writes_after_crash(&self) -> bool {
        self.crash.write_after
            && self.workload.access().allows_more_writes()
            && !(self.common().dumps_text && self.promise != Promise::Durable)
    }

    /// Its cap on crash states, or else how many a default run checks at least, if there are so many.
    pub fn usual_states(&self) -> u64 {
        self.crash.states.unwrap_or(match self.crash.by {
            CrashBy::PowerCut if self.is_one_command() => 200,
            CrashBy::PowerCut if self.member_faults().is_some() => 8,
            CrashBy::PowerCut => 100,
            CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process => 5,
        })
    }

    /// Where each volume is mounted.
    pub fn mount_points(&self) -> Vec<String> {
        let path = |(name, volume): (&String, &Volume)| match &volume.copy_of {
            Some(folder) => folder.to_string_lossy().into_owned(),
            None => format!("/{name}"),
        };
        self.volumes.iter().map(path).collect()
    }

    /// What the paths of each volume begin with, for a reader. Those in a copy of the user's own
    /// folder are relative to it.
    pub fn shown_roots(&self) -> Vec<String> {
        let root = |(name, volume): (&String, &Volume)| {
            volume.copy_of.as_ref().map_or(format!("/{name}"), |_| String::new())
        };
        self.volumes.iter().map(root).collect()
    }

    /// Whether its crash states are those of the posix model. All volumes are posix, or none.
    pub fn is_posix(&self) -> bool {
        self.volumes.values().any(|volume| volume.fs == Filesystem::Posix)
    }

    /// Whether one of its faults kills the target.
    pub fn kills_target(&self) -> bool {
        self.faults.iter().any(|fault| fault.kills_target())
    }

    /// The backgrounds of its recordings. The posix model's own states include all that one could bring about.
    pub fn backgrounds(&self) -> &[Background] {
        if self.is_posix() { &[Background::Quiet] } else { &self.crash.background }
    }

    /// Whether its workload is one command, whose files are judged, as for `crashfarm check`.
    pub fn is_one_command(&self) -> bool {
        self.workload.access() == Access::Files
    }

    /// The same scenario on posix volumes on which an fsync saves a new file's name, as on Linux.
    pub fn on_posix(&self, ordered_appends: bool) -> Scenario {
        let mut other = Scenario { name: format!("{} on posix", self.name), ..self.clone() };
        for volume in other.volumes.values_mut() {
            *volume = Volume {
                fs: Filesystem::Posix,
                size: volume.size,
                sector_size: volume.sector_size,
                copy_of: volume.copy_of.take(),
                fsync_saves_name: true,
                ordered_appends,
                ..Volume::default()
            };
        }
        other.faults.retain(|fault| !fault.needs_held_calls());
        other
    }

    /// The same scenario, with this filesystem on every volume.
    pub fn on_filesystem(&self, fs: Filesystem) -> Scenario {
        let mut other = self.clone();
        for volume in other.volumes.values_mut().filter(|it| it.fs != fs) {
            let Volume { size, disk_size, sector_size, .. } = *volume;
            let copy_of = volume.copy_of.take();
            *volume = Volume { fs, size, disk_size, sector_size, copy_of, ..Volume::default() };
        }
        other
    }

    /// Has the credentials in its workload's headers masked from now on.
    pub fn admit_credentials(&self) {
        for (name, value) in self.workload.headers() {
            crashfarm_config::secrets::admit_header(&name, &value.0);
        }
    }

    /// Whether one of its faults can make the target refuse work, or lose some.
    pub fn has_harmful_fault(&self) -> bool {
        self.faults.iter().any(|fault| fault.is_harmful())
    }

    /// Its `bit_rot` faults. With any, it has no others.
    pub fn bit_rot(&self) -> impl Iterator<Item = &BitRot> {
        self.faults
            .iter()
            .filter_map(|it| if let FaultChoice::BitRot(it) = it { Some(it) } else { None })
    }

    /// Its `member_power_cut` and its `member_pause`.
    pub fn member_fault_keys(&self) -> [Option<&MemberFault>; 2] {
        let (mut cuts, mut pauses) = (None, None);
        for fault in &self.faults {
            match fault {
                FaultChoice::MemberPowerCut(it) => cuts = Some(it),
                FaultChoice::MemberPause(it) => pauses = Some(it),
                _ => {}
            }
        }
        [cuts, pauses]
    }

    /// What its schedules are made of, if it has either of those. It then has no other fault.
    pub fn member_faults(&self) -> Option<MemberFaults> {
        let [cuts, pauses] = self.member_fault_keys().map(|it| it.map(MemberFault::aim));
        let members = cuts.or(pauses).and(self.target.member_count())?.into();
        Some(MemberFaults { members, cuts, pauses })
    }

    /// The number of the volume of a cluster's member, which is counted from 0.
    pub fn volume_of_member(&self, member: usize) -> usize {
        self.common().volume_index(&Member::volume(member as u16 + 1))
    }

    /// How many recoveries in a row are crashed.
    pub fn recovery_depth(&self) -> u32 {
        self.faults.iter().map(|fault| fault.recovery_depth()).max().unwrap_or(0)
    }
}
