//! A list of shell commands. Each is one operation, and the dump after it is what that has written.

use anyhow::{Result, bail};
use crashfarm_agent::protocol::Exit;
use crashfarm_config::settings::check_not_blank;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{
    Contents, Dump, OpOutcome, Position, Resumption, TEXT_KEY, TargetFailure, Transcript, text,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Length, Workload, WorkloadContext};
use crate::target::{Access, Running};

/// The dump after each is kept.
const COMMANDS_MAX: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Commands {
    /// Shell commands, each run by `sh -e`. Exiting with 0 is its ack.
    pub run: Vec<String>,
    /// How often the list is gone through. $ROUND counts that from 1.
    #[serde(default = "Commands::default_rounds")]
    pub rounds: u64,
}

impl Commands {
    fn default_rounds() -> u64 {
        1
    }

    fn count(&self) -> u64 {
        self.rounds.saturating_mul(self.run.len() as u64)
    }

    /// Runs one command, and enters it in the history. `shown` is the dump before it, and then that after it.
    /// Returns whether the next may follow.
    fn run_one(
        &self,
        context: &WorkloadContext<'_>,
        Resumption { next: index, may_be_done }: Resumption,
        model: Option<&Transcript>,
        shown: &mut String,
    ) -> Result<bool> {
        let WorkloadContext { session, history, .. } = context;
        let (command, round) = (&self.run[index % self.run.len()], index / self.run.len() + 1);
        let op = history.begin(&context.client_name(1), Transcript::writes(index, None));
        let spawn = context.shell.clone().with_variable("ROUND", round).command(command);
        let finished = session.run(spawn, session.timeouts.op.0)?;
        if context.keeps_output {
            text::decode(&finished.stdout).lines().for_each(|line| history.print(line));
        }
        if let Some(Exit::Code(_)) = finished.exit {
            history
                .end(op, if finished.is_success() { OpOutcome::Acked } else { OpOutcome::Failed });
        }
        let name = format!("command {} (`{}`)", index + 1, text::first_line(command));
        if let Some(failure) = finished.or_failure(&name).err().filter(|_| !may_be_done) {
            history.record_error(failure);
            return Ok(false);
        }
        let Some(mut dump) = dump(context)? else { return Ok(false) };
        let before = std::mem::replace(shown, dump.remove(TEXT_KEY).unwrap_or_default());
        // Its operation then stands for what it should have left, and the judge finds the difference.
        let usual = model.and_then(|it| it.shortfall(index, [&before, shown]));
        history.fill_in(op, Transcript::writes(index, Some(usual.unwrap_or(shown).clone())));
        Ok(usual.is_none())
    }
}

/// `None` if the target fails, which the history is told of.
fn dump(context: &WorkloadContext<'_>) -> Result<Option<Dump>> {
    let WorkloadContext { session, target, history, .. } = context;
    let mut running = Running::default();
    let dump = target.settle(session, &running).and_then(|()| target.dump(session, &mut running));
    dump.or_else(|error| {
        error.downcast::<TargetFailure>().map(|it| history.record_error(it)).map(|()| None)
    })
}

impl Workload for Commands {
    fn access(&self) -> Access {
        Access::Commands { port: None }
    }

    fn length(&self) -> Length {
        Length::Ops(self.count())
    }

    fn contents(&self) -> Option<Contents> {
        let commands = self.run.iter().cycle().take(self.count() as usize).cloned().collect();
        Some(Contents::Text(Transcript { commands, ..Transcript::default() }.into()))
    }

    fn dry_run_ops(&self) -> u64 {
        self.count()
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        self.run.iter().map(|command| ("run", &**command)).collect()
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("run").ensure(!self.run.is_empty(), "needs at least one command")?;
        for (index, command) in self.run.iter().enumerate() {
            check_not_blank(Some(command), &at.at("run").at(index))?;
        }
        at.at("rounds").ensure_within(self.rounds, 1, COMMANDS_MAX)?;
        at.ensure(
            self.count() <= COMMANDS_MAX,
            format_args!("at most {COMMANDS_MAX} commands can be run in all"),
        )
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let (history, own) = (context.history, context.history.history()?);
        let Some(Contents::Text(transcript)) = &own.contents else {
            bail!("the history has no commands")
        };
        if context.has_harmful_fault && transcript.rehearsed.is_empty() {
            history.invalidate(
                "two runs of the commands with no fault differ in more than ids and times, so nothing \
                 tells what a command should have left under a fault\nhave `dump` print less, or remove the fault"
                    .to_owned(),
            );
            return Ok(());
        }
        let content =
            if context.segment == 0 { Some(context.content.clone()) } else { dump(context)? };
        let (sent, cut) = context.earlier.unwrap_or((&own, Position::END));
        let resumption = content.as_ref().and_then(|it| transcript.resumption(sent, cut, it));
        let mut shown = content.and_then(|mut it| it.remove(TEXT_KEY)).unwrap_or_default();
        let Some(mut at) = resumption.filter(|it| it.next < transcript.commands.len()) else {
            context.earlier.inspect(|_| history.invalidate("no command is left to run".to_owned()));
            return Ok(());
        };
        // A command that is done twice may rightly leave other data than usual.
        let is_compared =
            !at.may_be_done && (context.has_harmful_fault || context.earlier.is_some());
        while at.next < transcript.commands.len()
            && let Some(_permit) = context.scheduler.permit()
            && self.run_one(context, at, is_compared.then_some(transcript), &mut shown)?
        {
            at = Resumption { next: at.next + 1, may_be_done: false };
        }
        if context.earlier.is_some() && !history.has_acks() && history.errors().is_empty() {
            history.invalidate("the last command had done its work".to_owned());
        }
        Ok(())
    }
}
