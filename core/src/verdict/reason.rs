//! The reasons why a run proves less than it should.

use crate::text::count;
use crate::words::Kind;

/// A run with any of these is not a pass. Texts are the evidence, and may have several lines.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("interrupted")]
    Interrupted,
    #[error("the budget ran out")]
    OutOfTime,
    #[error("--fail-fast ended the run at its first finding, with states unchecked")]
    FailedFast,
    #[error("the run ended at the hang, since each further one would take a whole timeout")]
    EndedAtHang,
    #[error(
        "no experiment has shown the cause of {}, so a known finding may hide a new one\nif the \
         time ran out, allow more with `--shrink`, as in `--shrink 10m`",
    count(.0, "failing state")
)]
    StatesUntraced(u64),
    /// An error of crashfarm, of a machine or of the host.
    #[error("{0}")]
    Harness(String),
    #[error("the scenario fails without any crash: {0}")]
    FailsWithoutCrash(String),
    #[error("the scenario fails after a restart with nothing lost, so no crash can be blamed: {0}")]
    FailsAfterRestart(String),
    #[error(
        "this scenario runs its workload again on the data of the time before, and that fails \
         even with no crash: {0}\nmake the workload go on from what it finds, or use \
         `crash.by: power-cut` with no fault that restarts the target"
    )]
    FailsWhenRunAgain(String),
    /// The lines that stand for tries and acks cannot be believed.
    #[error("{0}")]
    WrongAnswers(String),
    #[error(
        "{failed} of {tried} operations failed with no fault to excuse them{example}\n\
         so little was written that a pass would mean little; find out why the target refuses them"
    )]
    ManyFailed { failed: u64, tried: u64, example: String },
    #[error(
        "the script's @ack lines arrived in bursts, after its writes, so no crash came right after \
         an ack\nhave it flush its output after each line; a pipe, as in `| tee`, holds lines back"
    )]
    AcksArriveLate,
    #[error(
        "losing all that the workload wrote would have been legal in every state, because it ends \
         as it began\nhave it leave something behind, such as its last few keys"
    )]
    TotalLossIsLegal,
    #[error(
        "no state showed any of the workload's writes, not even after a `sync`, and `prefix` \
         accepts that\ncheck that `dump` works after a crash, and that the workload runs long \
         enough for the target to save something"
    )]
    NothingSurvives,
    #[error(
        "a state showed none of the workload's writes, though some had been synced before its cut, \
         and `prefix` accepts that\ncheck that `dump` hides no error; if it does not, the target \
         throws its data away"
    )]
    SyncedDataVanishes,
    #[error(
        "the target hung in a crash state, though not when that was tried again: {0}\nlook for a race \
         in its recovery, or raise `timeouts` if it is only slow"
    )]
    HangVanished(String),
    #[error(
        "`start` leaves no server running, and the scenario has no `dump` or `check`, so nothing \
         was judged after a crash\nrun the server in the foreground, or add a command that reads its data"
    )]
    NothingToJudge,
    #[error(
        "nothing was ever stored on the volume `{0}`, so its settings were not tested\nthe target \
         writes to {1}; check the volume's name"
    )]
    VolumeUnused(String, String),
    #[error("the workload failed with no fault to excuse it: {0}")]
    WorkloadFailed(String),
    #[error("no operation was acknowledged{0}")]
    NothingAcknowledged(String),
    #[error("the workload changed no file on any volume, so a crash could lose nothing")]
    NoFileChanged,
    #[error("the command {0}")]
    CommandFailed(String),
    #[error(
        "the command changed nothing that is judged, so a crash could lose nothing\nonly the files \
         in {0} are watched; `--dir` names another folder"
    )]
    CommandChangedNothing(String),
    #[error(
        "{0} never looked at a file that the command changes, so it could not have noticed a \
         loss\nhave it read the data that matters"
    )]
    JudgeIsBlind(&'static str),
    #[error(
        "through the link {0}, the command changed {1}, which is not watched\nname a folder that \
         holds both with `--dir`"
    )]
    LinkLeadsOut(String, String),
    #[error(
        "the command reads and removes {0}, and what may take its place, such as {1}, is not \
         watched\nname a folder that holds both with `--dir`"
    )]
    MovedOut(String, String),
    #[error(
        "the command changes {0} in place through a mapping, so a kill can come between two stores, \
         which crashfarm cannot see\nwrite a new file and rename it into place, or judge by `--verify`"
    )]
    EditedThroughMapping(String),
    #[error(
        "after a full disk, {0} was neither as before nor as with enough space, but it differs \
         from run to run, so nothing tells whether it is whole\njudge by `--verify`"
    )]
    VariesAfterFullDisk(String),
    #[error("the workload ended before the step after {0} operations")]
    StepNeverRan(u64),
    #[error(
        "the run ended at the first schedule that failed, so a known finding may hide a new one"
    )]
    EndedAtSchedule,
    #[error(
        "a schedule failed, though not when it was played again: {0}\nlook for a race, or raise \
         `timeouts` if the cluster is only slow"
    )]
    ScheduleNotRepeated(String),
    #[error(
        "no write was acknowledged while a member was away, so no member ever fell behind\nmake the \
         fault's `away` longer than an election, or give the target a `failover`"
    )]
    NoAckWhileAway,
    #[error("the fault {0} never fired")]
    FaultNeverFired(&'static str),
    #[error("the target acknowledged nothing after {0}")]
    NoAckAfterFault(&'static str),
    #[error("after {0}: {1}")]
    FailedAfterFault(&'static str, String),
    #[error("the recording has no state with the treatments in crash.unflushed")]
    NoStateAllowed,
    #[error(
        "`bit_rot` found nothing to damage: no file on its volume that matches its `path` holds \
         data that a recovery reads\ncheck its `volume` and `path`"
    )]
    NothingToDamage,
    #[error("no crash state differs from the starting one")]
    NoStateDiffers,
    #[error("no state that was checked had an ack to honour")]
    NoAckChecked,
    /// On a disk that keeps its promises, that is the kernel's failure or ours.
    #[error("in a crash state, {0}")]
    Unmountable(String),
    #[error(
        "the target ran out of memory: raise guest.memory, unless it has no reason to need so much"
    )]
    OutOfMemory,
    #[error(
        "{0}\na program seems to need an instruction that the emulated processor lacks, such as \
         one of AVX; run it with `--set guest.cpu=max`, or under KVM"
    )]
    MissingInstruction(String),
    #[error("a cold boot did not confirm this {0}: {1}")]
    NotConfirmed(Kind, String),
    #[error(
        "the sandbox and a guest disagree on a crash state: {0}\nits recovery may depend on the \
         kernel or the filesystem; `--machine vm` checks every state in a guest"
    )]
    MachinesDisagree(String),
    #[error(
        "the quick way to check states does not show what a fresh process does: {0}\nif the driver \
         has `close`, have that forget all that it has read; `--fresh` takes no such way"
    )]
    ShortcutRefuted(String),
}

/// An error is the reason that it was made from, and otherwise a failure of the harness.
impl From<anyhow::Error> for Reason {
    fn from(error: anyhow::Error) -> Reason {
        error.downcast().unwrap_or_else(|error| Reason::Harness(format!("{error:#}")))
    }
}
