//! One command that changes files. It is one operation, and exiting with 0 is its ack.

use std::collections::BTreeMap;

use anyhow::Result;
use crashfarm_agent::protocol::Request;
use crashfarm_core::OpOutcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Length, Workload, WorkloadContext};
use crate::target::Access;
use crate::yaml::{Cursor, Error};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneCommand {
    /// The program and its arguments. No shell reads them.
    pub run: Vec<String>,
    /// Also run it with the disk filling up at each of its writes. Needs `fs: posix`.
    #[serde(default)]
    pub disk_full: bool,
}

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
        let finished = session.run(context.shell.program(argv), session.timeouts.op.0)?;
        if finished.exit.is_some() {
            history
                .end(op, if finished.is_success() { OpOutcome::Acked } else { OpOutcome::Failed });
        }
        if !finished.is_success() {
            history.record_refusal(finished.ending());
        }
        context.scheduler.count_one();
        session.call("ending the command", Request::KillAll).map(drop)
    }
}
