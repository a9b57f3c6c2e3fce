//! The reasons why a run proves less than it should.

use crate::words::Kind;

/// A run with any of these is not a pass. Texts are the evidence, and may have several lines.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("interrupted")]
    Interrupted,
    #[error("the budget ran out")]
    OutOfTime,
    /// An error of crashfarm, of a machine or of the host.
    #[error("{0}")]
    Harness(String),
    #[error("the scenario fails without any crash: {0}")]
    FailsWithoutCrash(String),
    #[error("the workload failed with no fault to excuse it: {0}")]
    WorkloadFailed(String),
    #[error("no operation was acknowledged{0}")]
    NothingAcknowledged(String),
    #[error("the workload changed no file on any volume, so a crash could lose nothing")]
    NoFileChanged,
    #[error("the workload ended before the step after {0} operations")]
    StepNeverRan(u64),
    #[error("the fault {0} never fired")]
    FaultNeverFired(&'static str),
    #[error("the target acknowledged nothing after space came back")]
    NoAckAfterFault,
    #[error("after space came back: {0}")]
    FailedAfterFault(String),
    #[error("the recording has no state with the treatments in crash.unflushed")]
    NoStateAllowed,
    #[error("no crash state differs from the starting one")]
    NoStateDiffers,
    #[error("no state that was checked had an ack to honour")]
    NoAckChecked,
    /// On a disk that keeps its promises, that is the kernel's failure or ours.
    #[error("in a crash state, {0}")]
    Unmountable(String),
    #[error("the guest ran out of memory: raise guest.memory")]
    OutOfMemory,
    #[error(
        "{0}\na program seems to need an instruction that the emulated processor lacks, such as \
         one of AVX; run it with `--set guest.cpu=max`, or under KVM"
    )]
    MissingInstruction(String),
    #[error("a cold boot did not confirm this {0}: {1}")]
    NotConfirmed(Kind, String),
}

/// An error is the reason that it was made from, and otherwise a failure of the harness.
impl From<anyhow::Error> for Reason {
    fn from(error: anyhow::Error) -> Reason {
        error.downcast().unwrap_or_else(|error| Reason::Harness(format!("{error:#}")))
    }
}
