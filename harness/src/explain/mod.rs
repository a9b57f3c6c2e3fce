//! From a finding to its cause, in a screenful.
//!
//! An explanation never guesses. It names a file as the cause only on evidence, and otherwise
//! says that it cannot tell.

mod facts;
mod screen;

use anyhow::Result;
use serde::Serialize;

use crate::judge::Violation;
use crate::run::{Case, Rig};
pub use facts::{Damage, LostOp, VolumeAtCut};

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// Of the acknowledged operations that the violation lists, the earliest.
    pub lost: Option<LostOp>,
    pub volumes: Vec<VolumeAtCut>,
    /// The writes that the crash dropped or tore.
    pub damage: Vec<Damage>,
}

/// With `use_guest`, a guest may be booted to learn which file a write belongs to.
pub fn explain(
    rig: &Rig<'_>,
    case: &Case,
    violation: &Violation,
    _use_guest: bool,
) -> Result<Explanation> {
    case.state.check(&case.recording)?;
    Ok(Explanation {
        lost: facts::lost_op(case, violation),
        volumes: facts::volumes(rig.scenario, case),
        damage: facts::damage(rig.scenario, case),
    })
}
