//! Explaining a finding of the block model: what was lost, and which file is the cause.
//!
//! An explanation names a file as the cause only on evidence, and otherwise says that it cannot
//! tell. Only `places` and `restore` use a guest; the rest is pure.

mod aligned;
mod cause;
mod clock;
mod crashed;
mod display;
mod facts;
mod files;
mod mention;
mod places;
mod restore;
mod rules;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use crashfarm_core::{CrashCase, Phase, Violation};

use crate::engine::PreparedScenario;
use crate::scenario::Scenario;
use aligned::AlignedTrace;
use cause::CrashFacts;
pub use cause::{Cause, CauseFile, Evidence};
use crashed::CrashedFiles;
pub use facts::{LostOp, VolumeAtCut};
pub use files::ChangeKind;
pub use places::{LostRange, LostWrite};
use restore::Restoring;

/// What a crash lost, and why. Its `Display` is the text that users see.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The earliest of the acknowledged operations that the violation lists.
    pub lost: Option<LostOp>,
    pub cause: Cause,
    pub volumes: Vec<VolumeAtCut>,
    /// The writes that the crash dropped or tore.
    pub damage: Vec<LostWrite>,
}

/// Explains a violation. With `prepared`, guests look at the files of a few states, and recover a
/// few more. Without it, this needs no kernel and no QEMU.
pub fn explain(
    prepared: Option<&PreparedScenario<'_>>,
    scenario: &Scenario,
    case: &CrashCase,
    violation: &Violation,
) -> Result<Explanation> {
    let disks = case.recording.as_block().context("the recording is not one of disks")?;
    case.state.check(disks)?;
    let roots = scenario.mount_points();
    let (lost, mut damage) =
        (facts::lost_op(case, violation), places::damage(&roots, disks, &case.state));
    let history = (case.phase == Phase::Workload).then_some(&*case.history);
    let trace = AlignedTrace::new(&roots, case.recording.entries(), history, case.state.cut);
    let error_text = mention::error_text(violation);
    let (mut restoring, mut crashed) = (Restoring::ShowsNothing, None);
    if let Some(prepared) = prepared {
        places::locate(prepared, disks, case.state.cut, &mut damage)?;
        restoring = restore::try_restoring(prepared, case, &damage, violation);
        if !matches!(restoring, Restoring::Fixes(_))
            && let Ok(trace) = &trace
            && let Some(files) = places::list(prepared, disks, &case.state)?
        {
            crashed = Some(CrashedFiles::new(files, scenario, case, trace, &error_text));
        }
    }
    let places: Vec<&LostRange> =
        damage.iter().flat_map(|write| write.places.iter().flatten()).collect();
    let known = CrashFacts {
        lost_op: lost.as_ref().map(|lost| lost.op),
        error_text: &error_text,
        has_torn_write: restoring != Restoring::ChangesNothing
            && damage.iter().any(|write| write.is_torn),
        crashed: crashed.as_ref(),
        places: &places,
        fixed_by_restoring: if let Restoring::Fixes(path) = &restoring { Some(path) } else { None },
    };
    let cause = if violation.is_after_more_writes() {
        let why = "the recovery itself passed, so look at what it leaves behind for later writes, \
                   such as a lock or a torn record";
        Cause::CannotTell { why: why.to_owned(), unsynced: Vec::new() }
    } else {
        rules::cause(&trace, &known)
    };
    Ok(Explanation { lost, cause, volumes: facts::volumes(scenario, disks, &case.state), damage })
}
