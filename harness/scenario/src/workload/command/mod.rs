//! One command that changes files. It is one operation, and exiting with 0 is its ack.

mod input;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{OpOutcome, Reason, text};
use crashfarm_machine::Process;
pub use input::PipedInput;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Length, Workload, WorkloadContext};
use crate::target::Access;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneCommand {
    /// The program and its arguments. No shell reads them.
    pub run: Vec<String>,
    /// Also run it with the disk filling up at each of its writes. Needs `fs: posix`.
    #[serde(default)]
    pub disk_full: bool,
    /// What is piped into crashfarm, if the command is to get that.
    #[serde(skip)]
    pub input: Option<Arc<PipedInput>>,
}

/// How often to look whether the command's children have ended.
const LOOK_PAUSE: Duration = Duration::from_millis(5);

impl Workload for OneCommand {
    fn access(&self) -> Access {
        Access::Files
    }

    fn length(&self) -> Length {
        Length::Ops(1)
    }

    fn dry_run_ops(&self) -> u64 {
        1
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("run").ensure(!self.run.is_empty(), "needs a program")
    }

    /// What the command wrote is learnt afterwards, from the files.
    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let WorkloadContext { session, history, .. } = context;
        // The shell finds the program, and says why if it cannot be run.
        let argv = ["/bin/sh", "-c", r#"exec "$@""#, "sh"]
            .into_iter()
            .chain(self.run.iter().map(|it| &**it));
        let op = history.begin("the command", BTreeMap::new());
        let (timeout, spawn) = (session.timeouts.op.0, context.shell.program(argv));
        let (deadline, spawn) =
            (session.deadline(timeout), Spawn { input: self.input.is_some(), ..spawn });
        let feed =
            |process: &Process| self.input.iter().for_each(|input| input.feed(process, timeout));
        let finished = session.run_with(spawn, timeout, feed)?;
        self.input.iter().try_for_each(|input| input.check_length())?;
        if finished.exit.is_some() {
            history
                .end(op, if finished.is_success() { OpOutcome::Acked } else { OpOutcome::Failed });
        }
        if !finished.is_success() {
            history.record_refusal(finished.ending());
        }
        context.scheduler.count_one();
        // What its children do after it has ended is its work too.
        while finished.exit.is_some()
            && let children @ [_, ..] = &session.processes()?[..]
        {
            ensure!(
                !deadline.has_passed(),
                Reason::CommandFailed(format!(
                    "left {} running, which did not end within {}\nstop it as part of the command, or raise --timeout",
                    text::list(children),
                    session.timeouts.op
                ))
            );
            std::thread::sleep(LOOK_PAUSE);
        }
        session.kill_all()
    }
}
