//! From a finding to its cause, in a screenful.
//!
//! An explanation never guesses. It names a file as the cause only on evidence, and otherwise
//! says that it cannot tell. Only `places` and `trial` use a guest; the rest is pure.

mod cause;
mod clock;
mod crashed;
mod facts;
mod files;
mod inquiry;
mod mention;
mod places;
mod screen;
mod story;
#[cfg(test)]
mod tests;
mod trial;

use anyhow::Result;
use crashfarm_core::{CrashCase, Phase, Violation};

use crate::engine::PreparedScenario;
use crate::scenario::Scenario;
use cause::Clues;
pub use cause::{Cause, Culprit, Evidence};
use crashed::Crashed;
pub use facts::{LostOp, VolumeAtCut};
pub use files::Lapse;
pub use places::{Damage, Place};
use story::Story;
use trial::Trial;

#[derive(Clone, Debug)]
pub struct Explanation {
    /// Of the acknowledged operations that the violation lists, the earliest.
    pub lost: Option<LostOp>,
    pub cause: Cause,
    pub volumes: Vec<VolumeAtCut>,
    /// The writes that the crash dropped or tore.
    pub damage: Vec<Damage>,
}

/// Explains a violation. With `prepared`, guests look at the files of a few states, and recover a
/// few more. Without it, this needs no kernel and no QEMU.
pub fn explain(
    prepared: Option<&PreparedScenario<'_>>,
    scenario: &Scenario,
    case: &CrashCase,
    violation: &Violation,
) -> Result<Explanation> {
    case.state.check(&case.recording)?;
    let roots = scenario.mount_points();
    let (lost, mut damage) = (facts::lost_op(case, violation), places::damage(&roots, case));
    let history = (case.phase == Phase::Workload).then_some(&*case.history);
    let story = Story::new(&roots, case.recording.entries(), history, case.state.cut);
    let complaint = mention::complaint(violation);
    let (mut trial, mut crashed) = (Trial::ShowsNothing, None);
    if let Some(prepared) = prepared {
        places::locate(prepared, case, &mut damage)?;
        trial = trial::hold(prepared, case, &damage, violation);
        if !matches!(trial, Trial::Convicts(_))
            && let Ok(story) = &story
            && let Some(files) = places::list(prepared, &case.recording, &case.state)?
        {
            let paths = files.keys().cloned().collect::<Vec<_>>();
            let named = mention::mentioned(&complaint, &paths.iter().map(String::as_str).collect());
            let is_wanted = |path: &str| named.contains(path) || story.is_steady(path);
            crashed = Some(Crashed::new(
                files,
                (&roots, &Vec::from_iter(scenario.volumes.values().cloned())),
                case,
                story,
                is_wanted,
            ));
        }
    }
    let places: Vec<&Place> =
        damage.iter().flat_map(|write| write.places.iter().flatten()).collect();
    let clues = Clues {
        lost_op: lost.as_ref().map(|lost| lost.op),
        complaint: &complaint,
        has_torn_write: trial != Trial::Acquits && damage.iter().any(|write| write.is_torn),
        crashed: crashed.as_ref(),
        places: &places,
        convicted: if let Trial::Convicts(path) = &trial { Some(path) } else { None },
    };
    let cause = inquiry::cause(&story, &clues);
    Ok(Explanation { lost, cause, volumes: facts::volumes(scenario, case), damage })
}
