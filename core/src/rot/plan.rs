//! Choosing what to damage: first a file, then a block of it, and then the harm.

use anyhow::Result;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use crate::harm::{FileBlock, Harm, Rot, RotKind};
use crate::model::{Recording, Volumes};
use crate::state::CrashState;
use crate::timeline::Position;

/// One state in this many damages a file that the workload left as it was. A database has hundreds
/// of those, and its user's data is in few.
const UNCHANGED_FILE_EVERY: usize = 4;
/// After this many draws in a row that are repeats or change nothing, the plan ends.
const VAIN_DRAWS_MAX: usize = 200;

/// The blocks of one file that a recovery reads, and the ways to damage them.
pub struct RotTargets {
    pub blocks: Vec<FileBlock>,
    pub kinds: Vec<RotKind>,
}

/// Damaged states at the end of a recording, each different. The files take turns.
pub struct RotPlan {
    recording: Recording,
    sound: Volumes,
    changed: Vec<RotTargets>,
    unchanged: Vec<RotTargets>,
    draws: usize,
    drawn: Vec<Rot>,
    rng: ChaCha8Rng,
}

impl RotPlan {
    pub fn new(recording: &Recording, files: Vec<RotTargets>, rng: ChaCha8Rng) -> Result<RotPlan> {
        let at = |cut| recording.volumes_in(&recording.keeping_all(cut));
        let (start, sound) = (at(recording.first_cut())?, at(recording.last_cut())?);
        let (changed, unchanged, drawn) = Default::default();
        let recording = recording.clone();
        let mut plan = RotPlan { recording, sound, changed, unchanged, draws: 0, drawn, rng };
        for mut file in files {
            let (mut with_data, mut is_changed) = (Vec::new(), false);
            for block in file.blocks {
                let bytes = block.read(&plan.sound)?;
                // Space that was only set aside holds nothing to lose.
                if bytes.iter().any(|&byte| byte != 0) {
                    is_changed = is_changed || bytes != block.read(&start)?;
                    with_data.push(block);
                }
            }
            file.blocks = with_data;
            let group = if is_changed { &mut plan.changed } else { &mut plan.unchanged };
            group.extend((!file.blocks.is_empty()).then_some(file));
        }
        plan.changed.shuffle(&mut plan.rng);
        plan.unchanged.shuffle(&mut plan.rng);
        Ok(plan)
    }

    /// `None` if the draw gives nothing new.
    fn draw(&mut self) -> Result<Option<Rot>> {
        self.draws += 1;
        let prefers_unchanged = self.draws.is_multiple_of(UNCHANGED_FILE_EVERY);
        let is_unchanged =
            self.changed.is_empty() || prefers_unchanged && !self.unchanged.is_empty();
        let (files, rng) =
            (if is_unchanged { &mut self.unchanged } else { &mut self.changed }, &mut self.rng);
        let turn = files.len().min(1);
        files.rotate_left(turn);
        let choice = files.last().and_then(|it| it.blocks.choose(rng).zip(it.kinds.choose(rng)));
        let Some((block, kind)) = choice else { return Ok(None) };
        let bytes = block.read(&self.sound)?;
        let cuts = self.recording.first_cut().0..=self.recording.last_cut().0;
        let harm = match kind {
            RotKind::Flip => {
                // Most zeroes are padding.
                let used = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
                Harm::Flip { bit: used.choose(rng).unwrap_or(&0) * 8 + rng.random_range(0..8) }
            }
            RotKind::Zero => Harm::Zero,
            RotKind::Junk => Harm::Junk { seed: rng.random() },
            RotKind::Stale => Harm::Stale { cut: Position(rng.random_range(cuts)) },
            RotKind::ReadError => Harm::ReadError,
        };
        let rot = Rot { block: block.clone(), harm };
        let is_harm =
            harm == Harm::ReadError || rot.damaged(&self.recording, bytes.clone())? != bytes;
        Ok(Some(rot).filter(|rot| is_harm && !self.drawn.contains(rot)))
    }
}

impl Iterator for RotPlan {
    type Item = Result<CrashState>;

    fn next(&mut self) -> Option<Result<CrashState>> {
        let rot = (0..VAIN_DRAWS_MAX).find_map(|_| self.draw().transpose())?;
        Some(rot.map(|rot| {
            self.drawn.push(rot.clone());
            let sound = self.recording.last_state();
            sound.with_rot(Some(rot.into()))
        }))
    }
}
