//! A crash state: a cut in the timeline, and what survives it. The crash models give it meaning.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::harm::Rot;
use crate::sectors::Sectors;
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

#[derive(Clone, Debug, PartialEq)]
pub struct CrashState {
    pub cut: Position,
    survival: Survival,
    /// Damage that is done to what survives.
    pub rot: Option<Box<Rot>>,
}

/// What survives a cut, in the terms of one model.
#[derive(Clone, Debug, PartialEq)]
enum Survival {
    /// One for each volume.
    Writes(Vec<Survivors>),
    /// All calls before the cut but these. They may be very many, and a state is copied often.
    Calls(Arc<LostCalls>),
}

/// The writes of one volume that are on its disk after the crash. All others are not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survivors {
    /// This many writes, from the first, are there in full.
    pub intact_prefix: usize,
    /// Of later writes, by index, the sectors that are there.
    pub kept_after_prefix: BTreeMap<usize, Vec<Sectors>>,
}

pub type LostCalls = BTreeMap<Position, Loss>;

/// How much of one file call is lost.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    Whole,
    /// What a write or a truncation did to these bytes of its file, which are whole sectors. `size` is
    /// the size that it leaves. Without one, the file reaches to the last block with a byte that survives.
    Part {
        bytes: Vec<Range<u64>>,
        size: Option<u64>,
    },
}

impl Loss {
    pub fn of_bytes(runs: impl IntoIterator<Item = Range<u64>>) -> Loss {
        Loss::Part { bytes: runs.into_iter().collect(), size: None }
    }

    /// The bytes of its file that the call does not change, as far as it would have.
    pub fn bytes(&self) -> Vec<Range<u64>> {
        match self {
            Loss::Whole => Vec::from([Range { start: 0, end: u64::MAX }]),
            Loss::Part { bytes, .. } => bytes.clone(),
        }
    }
}

/// What became of a write or a call in a crash state.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WriteFate {
    Durable,
    Kept,
    Dropped,
    Torn,
}

/// How many of the writes or calls that were at risk met each fate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FateCounts {
    pub kept: u64,
    pub dropped: u64,
    pub torn: u64,
}

/// Says whether a state shows the violation that is being shrunk, or with `None` ends the search.
pub type Oracle<'a> = &'a mut dyn FnMut(&CrashState) -> Option<bool>;

/// The states among which a simpler one is looked for.
#[derive(Clone, Copy)]
pub struct ShrinkLimits<'a> {
    pub may_move_cut: bool,
    /// No state is tried that is harsher than all of these.
    pub treatments: &'a [UnflushedPolicy],
}

impl CrashState {
    pub fn of_disks(cut: Position, volumes: Vec<Survivors>) -> CrashState {
        CrashState { cut, survival: Survival::Writes(volumes), rot: None }
    }

    pub fn of_calls(cut: Position, lost_calls: LostCalls) -> CrashState {
        CrashState { cut, survival: Survival::Calls(lost_calls.into()), rot: None }
    }

    /// What is on each disk. A posix state has no disks.
    pub fn volumes(&self) -> &[Survivors] {
        if let Survival::Writes(volumes) = &self.survival { volumes } else { &[] }
    }

    /// The calls before the cut that do not survive it. A state of disks has none.
    pub fn lost_calls(&self) -> &LostCalls {
        static NONE: LostCalls = LostCalls::new();
        if let Survival::Calls(lost) = &self.survival { lost } else { &NONE }
    }

    /// The same cut, with other writes on one of its disks.
    pub fn with_volume(&self, volume: usize, survivors: Survivors) -> CrashState {
        let mut volumes = self.volumes().to_vec();
        volumes[volume] = survivors;
        CrashState::of_disks(self.cut, volumes)
    }

    pub fn with_rot(self, rot: Option<Box<Rot>>) -> CrashState {
        CrashState { rot, ..self }
    }
}
