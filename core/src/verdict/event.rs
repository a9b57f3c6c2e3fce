//! What happens in a run. The terminal shows these events, and the run's results are made of them.

use std::time::Duration;

use super::coverage::{AuditedSync, Limit};
use super::fault::FaultReport;
use super::finding::Finding;
use super::reason::Reason;
use crate::case::CrashCase;
use crate::judge::{Logs, RotOutcome, Stakes, Violation};
use crate::plan::Reach;
use crate::word_enum;

pub enum RunEvent {
    /// The run has begun to do this.
    Doing(Activity),
    /// The workload has been recorded once.
    Recorded(Box<WorkloadReport>),
    /// The reports are to draw the recording of this case, in place of any other.
    Shown(CrashCase),
    /// Every state of the recording of this case is to be checked, as far as that can be done.
    Exploring(CrashCase),
    /// The checking of states begins. With a cap, at most this many are to come.
    Planned(Option<u64>),
    /// A state has been judged. A violation of a kind that is new has been confirmed.
    Checked(CrashCase, Box<JudgedState>),
    /// A state could not be checked.
    Unchecked(Reason),
    /// The fault with this index has made one more state. For bit rot, it comes with the damaged
    /// file and what the target made of that.
    Fired(usize, Option<(String, RotOutcome)>),
    /// The checking of states has ended.
    Searched { time: Duration, reach: Reach, limit: Option<Limit> },
    /// The program's syncs have been left out, site by site.
    Audited(Vec<AuditedSync>),
    /// The run's violations do not show without the fault with this index.
    Blamed(usize),
    /// These findings, one for each cause, take the place of those that only look alike.
    Explained(Vec<Finding>),
    /// Something speaks against a pass.
    Doubted(Reason),
    /// No further state of the run could be believed.
    Abandoned(Reason),
    /// The run was told to stop, which may be what caused its other doubts.
    Interrupted,
    /// `--fail-fast` leaves states unchecked.
    FailedFast,
    /// Nothing that has been told so far counts.
    StartedOver,
    /// Work was begun again because a machine failed.
    Retried,
    /// A reader should know this, though it changes no verdict.
    Noted(String),
}

word_enum! {
    /// A step of a run that may take a while.
    pub enum Activity {
        Preparing = "preparing the machine",
        Recording = "recording",
        FillingDisk = "filling the disk",
        Restarting = "trying a restart with nothing lost",
        Confirming = "confirming a violation on a new machine",
        TryingWithoutFaults = "trying without the faults",
        AuditingSyncs = "leaving out each sync in turn",
        FindingCauses = "looking for the cause",
        Rescheduling = "playing the schedule again",
        ForcingSyncs = "recording again with the missing syncs",
    }
}

/// What the workload and the faults did in one recording.
pub struct WorkloadReport {
    /// The last state of the recording.
    pub case: CrashCase,
    /// Whether it goes on from the recording before it, and ends in a real crash.
    pub is_round: bool,
    pub faults: Vec<FaultReport>,
    /// What went wrong after a fault had healed. Some crash state had better show it too.
    pub unexplained: Option<Reason>,
    /// The first error that an operation was answered with.
    pub first_refusal: Option<String>,
    /// What the workload printed, if it is one that keeps that.
    pub output: Vec<u8>,
    pub notes: Vec<String>,
}

/// What the judge made of one state, with the evidence.
#[derive(Clone, Default)]
pub struct JudgedState {
    /// At most one of each kind.
    pub violations: Vec<Violation>,
    pub stakes: Stakes,
    /// They are fetched only if there is a violation.
    pub logs: Logs,
    /// Whether it is a state of disks that the sandbox has recovered.
    pub has_left_guest: bool,
    /// Whether a cold boot has shown its violations.
    pub is_confirmed: bool,
    /// Whether it was judged by the recovery of another state, which had the same files.
    pub is_inferred: bool,
    pub times: StateTimes,
}

/// Where the time of one state went.
#[derive(Clone, Copy, Debug, Default)]
pub struct StateTimes {
    pub build: Duration,
    /// Next to nothing in a warm guest.
    pub boot: Duration,
    pub mount: Duration,
    pub recover: Duration,
    /// The dump, and the target's own checks.
    pub dump: Duration,
    pub judge: Duration,
    /// Writing more, and the second start with its dump. Most states have none.
    pub write_after: Duration,
    pub clean_up: Duration,
}

impl StateTimes {
    pub fn of_programs(&self) -> Duration {
        self.recover + self.dump + self.write_after
    }

    pub fn total(&self) -> Duration {
        self.build + self.boot + self.mount + self.of_programs() + self.judge + self.clean_up
    }
}
