//! The rules on which workload goes with what, and on the steps that interrupt it.

use crashfarm_config::settings::{CrashBy, check_not_blank};
use crashfarm_config::yaml::{Cursor, Result};
use crashfarm_core::{Contents, Promise};

use crate::scenario::model::Scenario;
use crate::target::Access;
use crate::workload::{Length, OPS_MAX, WorkloadChoice};

pub fn check(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let (target, workload) = (&scenario.target, &scenario.workload);
    let (at, access) = (root.at("workload").at(workload.name()), workload.access());
    let needs = match access {
        Access::Commands { port: None } => "a `command` target, or `postgres`",
        Access::Commands { .. } => "a `command` target",
        _ if workload.needs_postgres() => "`postgres`",
        Access::Tables { .. } => "a database; `bank` and `append` take any, given its `client`",
        Access::PgDump | Access::UserTables => "`postgres`",
        Access::Files => "`files`",
    };
    at.ensure(
        target.allows(access) && (!workload.needs_postgres() || target.name() == "postgres"),
        format_args!(
            "the target `{}` cannot run this workload, which needs {needs}",
            target.name()
        ),
    )?;
    workload.validate(&at)?;
    target.validate_access(access, scenario.common(), &root.at("target").at(target.name()))?;
    at.at("port").ensure(
        target.abilities().has_server || !matches!(access, Access::Commands { port: Some(_) }),
        "nothing would listen here, since the target has no `start`",
    )?;
    if let (Access::Commands { port: Some(port) }, Some(count)) = (access, target.member_count()) {
        at.at("port").ensure_within(port, 1, u16::MAX - count.saturating_sub(1))?;
    }
    root.at("target").at(target.name()).at("dump").key().ensure(
        !(target.has_dump() && workload.reads_back() && !workload.schema().is_empty()),
        "the workload reads its own tables back through its `client`; remove this",
    )?;
    check_own_kinds(scenario, root)?;
    if access == Access::PgDump {
        return check_one_operation(scenario, root);
    }
    if let WorkloadChoice::Command(_) = workload {
        let is_plain = scenario.faults.is_empty() && scenario.steps.is_empty();
        let is_plain = is_plain && scenario.crash.by == CrashBy::PowerCut;
        return at
            .ensure(is_plain, "takes no faults and no steps, and needs `crash.by: power-cut`");
    }
    at.ensure(
        workload.length() != Length::UntilFault
            || scenario.faults.iter().any(|fault| fault.error_text().is_some()),
        "this would never end; give `ops`, or a disk_full or io_error fault",
    )?;
    check_steps(scenario, &root.at("steps"))
}

/// The rules of the workloads that leave nothing to a dump of keys that they have chosen.
fn check_own_kinds(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let (target, workload) = (&scenario.target, &scenario.workload);
    let (name, at) = (workload.name(), root.at("target").at(target.name()));
    let why_no_dump = match workload {
        WorkloadChoice::Commands(_) => None,
        WorkloadChoice::Queue(_) => Some("a queue is read back by its `pop`"),
        WorkloadChoice::Test(_) => Some("a test reads its data back by itself"),
        WorkloadChoice::Http(http) if http.captures_ids() => {
            Some("it would show uploads whose ids never arrived, so `get` reads the others")
        }
        _ => return Ok(()),
    };
    at.ensure(target.name() == "command", format_args!("`{name}` needs a `command` target"))?;
    match why_no_dump {
        Some(why) => {
            at.at("dump").key().ensure(!target.has_dump(), format_args!("remove this: {why}"))?
        }
        None => {
            at.ensure(target.has_dump(), "`commands` needs a `dump`, which may print any text")?
        }
    }
    let Some(contents) = workload.contents() else { return Ok(()) };
    root.at("crash").at("by").ensure(
        scenario.crash.by == CrashBy::PowerCut,
        format_args!("`{name}` needs `power-cut`, whose states include those of a kill"),
    )?;
    root.at("promise").ensure(
        scenario.promise != Promise::Prefix || matches!(contents, Contents::Text(_)),
        "a queue has no prefix, since a lost finish brings a message back; use `durable` or `consistent`",
    )
}

/// The sql workload compares two dumps, so everything must have succeeded before the one cut.
fn check_one_operation(scenario: &Scenario, root: &Cursor) -> Result<()> {
    (root.at("crash").at("by")).ensure(
        scenario.crash.by == CrashBy::PowerCut,
        "the sql workload needs `power-cut`; `transactions` takes any",
    )?;
    (root.at("promise"))
        .ensure(scenario.promise == Promise::Durable, "the sql workload needs `durable`")?;
    (root.at("steps")).ensure(scenario.steps.is_empty(), "the sql workload takes no steps")?;
    for (index, fault) in scenario.faults.iter().enumerate() {
        (root.at("faults").at(index).at(fault.name())).ensure(
            !fault.is_harmful(),
            "the sql workload cannot be judged under this fault; `transactions` can",
        )?;
    }
    Ok(())
}

fn check_steps(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let ops = if let Length::Ops(ops) = scenario.workload.length() { ops } else { OPS_MAX };
    let mut previous = 0;
    let mut promised = false;
    for (index, step) in scenario.steps.iter().enumerate() {
        let at = at.at(index);
        check_not_blank(step.sql.as_deref(), &at.at("sql"))?;
        check_not_blank(step.run.as_deref(), &at.at("run"))?;
        at.ensure(
            step.sql.is_none() || step.run.is_none(),
            "takes `sql` or `run`, not both; write two steps",
        )?;
        at.ensure(
            step.sql.is_some() || step.run.is_some() || step.promise_starts,
            "has nothing to do; give `sql`, `run` or `promise_starts: true`",
        )?;
        at.at("sql").key().ensure(
            step.sql.is_none() || scenario.target.abilities().is_database(),
            "a command target takes no SQL; use `run`",
        )?;
        at.at("after_ops").ensure(
            step.after_ops >= previous,
            format_args!("steps go in order, and the one before comes after {previous} operations"),
        )?;
        at.at("after_ops").ensure(
            step.after_ops <= ops,
            format_args!("would never be reached, since the workload ends after {ops} operations"),
        )?;
        at.at("promise_starts")
            .ensure(!(promised && step.promise_starts), "an earlier step starts the promise")?;
        previous = step.after_ops;
        promised |= step.promise_starts;
    }
    Ok(())
}
