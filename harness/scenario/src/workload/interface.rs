//! What the rest of crashfarm asks of a workload, and what a workload is given.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use crashfarm_config::yaml::{Cursor, Error, Word};
use crashfarm_core::{Contents, Dump, History, Position, Promise, Seed};
use crashfarm_machine::{Session, Shell};

use super::recorder::HistoryRecorder;
use super::scheduler::OpScheduler;
use super::values::ValueSizes;
use super::visit::Visit;
use crate::target::sql::run_schema;
use crate::target::{Access, Target};

pub const OPS_MAX: u64 = 1_000_000;

/// What a target has been sent: the part of a history before a cut.
pub type Sent<'a> = (&'a History, Position);

/// A workload, as a scenario describes it and at work.
pub trait Workload: Send + Sync {
    fn access(&self) -> Access;

    /// Whether no other database would understand it.
    fn needs_postgres(&self) -> bool {
        false
    }

    fn length(&self) -> Length;

    /// What it has the target hold, if that is not keys with values.
    fn contents(&self) -> Option<Contents> {
        None
    }

    /// Whether it may tell of an operation only after that has begun to write.
    fn announces_late(&self) -> bool {
        false
    }

    /// The headers of its HTTP requests.
    fn headers(&self) -> Vec<(String, Word)> {
        Vec::new()
    }

    /// Whether the scenario leaves it to crashfarm how many operations it does.
    fn is_open_ended(&self) -> bool {
        false
    }

    /// Whether a write must survive once a read has shown it.
    fn promises_reads(&self) -> bool {
        true
    }

    /// The most operations that a dry run needs, to show that the scenario works.
    fn dry_run_ops(&self) -> u64;

    /// Whether it makes up its values, and leaves their sizes to crashfarm.
    fn takes_any_value_size(&self) -> bool {
        false
    }

    /// Its keys that hold shell text, each with the text.
    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Gives each value its one spelling.
    fn normalize(&mut self) {}

    /// Checks its keys, without looking at the host.
    fn validate(&self, at: &Cursor) -> Result<(), Error>;

    /// Its key that names paths on the host.
    fn host_key(&self) -> Option<&'static str> {
        None
    }

    /// Checks that those paths exist.
    fn check_host(&self, _: &Cursor) -> Result<(), Error> {
        Ok(())
    }

    /// The host's files that it reads when it runs.
    fn host_files(&self) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// SQL that makes the starting state, each piece with the database to run it in.
    fn schema(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Runs that SQL. `visit` is to the first server of a command target.
    fn make_tables(&self, session: &Session, _visit: Option<Visit<'_>>) -> Result<()> {
        run_schema(session, &self.schema())
    }

    /// Whether it makes up keys, and has a `checkpoint` to send.
    fn has_checkpoint_request(&self) -> bool {
        false
    }

    /// Whether the program that takes its requests can close its store, and open it again.
    fn can_reopen(&self) -> bool {
        false
    }

    /// Whether it can read back what it wrote, so that a command target needs no `dump`.
    fn reads_back(&self) -> bool {
        false
    }

    /// What one server holds, which has been `sent` this. Where the server fails, the
    /// error is a [`TargetFailure`](crashfarm_core::TargetFailure).
    fn read_back(&self, _: &Visit<'_>, _sent: Sent<'_>) -> Result<Dump> {
        bail!("this workload cannot read back what it wrote")
    }

    /// Whether reading back takes the data out of the target.
    fn is_emptied_by_reading(&self) -> bool {
        false
    }

    /// Has the program that takes its requests recover, and asks nothing of it.
    fn wake(&self, _: &Visit<'_>) -> Result<()> {
        Ok(())
    }

    /// Works until the scheduler says to stop, or no client can go on. It may be called again
    /// after the target has been restarted. An error is the harness's; what the target does wrong
    /// goes to the history.
    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()>;
}

/// How long a workload goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Ops(u64),
    /// Until every fault has fired, and a little longer.
    UntilFault,
    /// The workload decides, and announces its operations from within the guest.
    SelfPaced,
}

/// What a workload has for one segment: the clients' work from when they start until they stop.
pub struct WorkloadContext<'a> {
    pub session: &'a Session,
    pub target: &'a dyn Target,
    pub shell: Shell,
    pub history: &'a Arc<HistoryRecorder>,
    pub scheduler: &'a Arc<OpScheduler>,
    /// What the target held when the segment began.
    pub content: &'a Dump,
    /// It differs from segment to segment.
    pub seed: Seed,
    /// The number of the segment within its recording, from 0.
    pub segment: u32,
    /// For a workload that takes any value size.
    pub value_sizes: ValueSizes,
    /// Whether programs that take its operations are killed at the end, with no chance to tidy up.
    pub ends_by_kill: bool,
    /// What it is to do, if it follows a recovery.
    pub batch: Option<Batch>,
    /// What the target was sent before that recovery.
    pub earlier: Option<Sent<'a>>,
    pub promise: Promise,
    /// Whether a fault may make the target refuse work, or lose some.
    pub has_harmful_fault: bool,
    /// Whether the target has a `check`, which may read what the workload prints.
    pub keeps_output: bool,
    /// Whether members of the cluster come and go, so that clients use them all and never give up.
    pub has_absences: bool,
}

impl WorkloadContext<'_> {
    pub(super) fn client_name(&self, client: impl std::fmt::Display) -> String {
        match self.segment {
            0 => client.to_string(),
            segment => format!("{client}#{segment}"),
        }
    }

    /// Runs `work` for each of `count` clients at once.
    pub(super) fn with_clients(
        &self,
        count: u32,
        work: impl Fn(u32) -> Result<()> + Sync,
    ) -> Result<()> {
        let work = &work;
        std::thread::scope(|scope| {
            let clients: Vec<_> =
                (0..count).map(|client| scope.spawn(move || work(client))).collect();
            clients.into_iter().try_for_each(|client| {
                client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

/// Some work that follows a recovery.
#[derive(Clone, Copy, PartialEq)]
pub enum Batch {
    /// A few writes.
    Writes,
    /// An old key is deleted, and a checkpoint follows, which may take up the files of one that the
    /// crash cut short.
    Checkpoint,
    /// More writes, many of them to old keys.
    Rewrites,
}

impl Batch {
    /// The checkpoint comes second, since it would also mend a log that has a torn record.
    pub fn after_crash(has_checkpoint: bool) -> impl Iterator<Item = Batch> {
        std::iter::once(Batch::Writes).chain(has_checkpoint.then_some(Batch::Checkpoint))
    }
}
