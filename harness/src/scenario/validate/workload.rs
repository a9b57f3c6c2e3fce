//! The rules for each workload, and for the steps that interrupt it.

use super::check_not_blank;
use crate::scenario::error::Result;
use crate::scenario::tree::Cursor;
use crate::scenario::{CrashBy, Fault, Promise, Requests, Scenario, Target, Workload};

const MAX_CLIENTS: u32 = 64;
const MAX_OPS: u64 = 1_000_000;

pub fn check(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let (target, workload) = (scenario.target.name(), scenario.workload.name());
    let at = root.at("workload").at(workload);
    let runnable: &[&str] = match scenario.target {
        Target::Minidb(_) => &["bank", "append", "ddl", "bulk"],
        Target::Postgres(_) => &["bank", "append", "ddl", "bulk", "sql"],
        Target::Command(_) => &["requests", "script"],
    };
    at.ensure(
        runnable.contains(&workload),
        format_args!(
            "the target `{target}` cannot run this workload; it runs {}",
            runnable.join(", ")
        ),
    )?;
    if let Some(ops) = scenario.workload.ops() {
        at.at("ops").ensure_within(ops, 1, MAX_OPS)?;
    }
    match &scenario.workload {
        Workload::Bank(load)
        | Workload::Append(load)
        | Workload::Ddl(load)
        | Workload::Bulk(load) => {
            at.at("clients").ensure_within(load.clients, 1, MAX_CLIENTS)?;
            at.ensure(
                scenario.workload.ops().is_some() || scenario.faults.iter().any(stops_writes),
                "this would never end; give `ops`, or a disk_full or io_error fault",
            )?;
        }
        Workload::Sql(_) => check_sql(scenario, root)?,
        Workload::Requests(requests) => check_requests(requests, &scenario.target, &at)?,
        Workload::Script(script) => check_not_blank(Some(&script.run), &at.at("run"))?,
    }
    check_steps(scenario, &root.at("steps"))
}

fn stops_writes(fault: &Fault) -> bool {
    matches!(fault, Fault::DiskFull(_) | Fault::IoError(_))
}

/// The sql workload compares two dumps, so everything must have succeeded before the one cut.
fn check_sql(scenario: &Scenario, root: &Cursor) -> Result<()> {
    (root.at("crash").at("by"))
        .ensure(scenario.crash.by == CrashBy::Snapshot, "the sql workload needs `snapshot`")?;
    (root.at("promise"))
        .ensure(scenario.promise == Promise::Durable, "the sql workload needs `durable`")?;
    (root.at("steps")).ensure(scenario.steps.is_empty(), "the sql workload takes no steps")?;
    for (index, fault) in scenario.faults.iter().enumerate() {
        (root.at("faults").at(index).at(fault.name()))
            .ensure(!stops_writes(fault), "the sql workload cannot be judged under this fault")?;
    }
    Ok(())
}

fn check_requests(requests: &Requests, target: &Target, at: &Cursor) -> Result<()> {
    at.at("clients").ensure_within(requests.clients, 1, MAX_CLIENTS)?;
    match (requests.port, &requests.run) {
        (None, None) => return Err(at.error("needs `port` or `run`")),
        (Some(_), Some(_)) => {
            return Err(at.error("takes `port` or `run`, not both; `null` deletes one"));
        }
        (Some(port), None) => {
            at.at("port").ensure_within(port, 1, u16::MAX)?;
            at.at("port").ensure(
                matches!(target, Target::Command(command) if command.start.is_some()),
                "nothing would listen here, since the target has no `start`",
            )?;
        }
        (None, run) => check_not_blank(run.as_ref(), &at.at("run"))?,
    }
    let lines = [
        ("send", Some(&requests.send)),
        ("ack", Some(&requests.ack)),
        ("fail", requests.fail.as_ref()),
    ];
    for (key, line) in lines {
        if let Some(line) = line {
            check_line(line, &at.at(key))?;
        }
    }
    for placeholder in ["{key}", "{value}"] {
        at.at("send")
            .ensure(requests.send.contains(placeholder), format_args!("must hold {placeholder}"))?;
    }
    at.at("fail").ensure(
        (requests.fail.as_ref()).is_none_or(|fail| !requests.ack.starts_with(fail)),
        "`ack` starts with this too, so an acknowledgement would also be a failure",
    )
}

/// Braces are common in JSON and in Redis keys, so only near misses of a placeholder are refused.
fn check_line(line: &str, at: &Cursor) -> Result<()> {
    at.ensure(!line.is_empty(), "cannot be empty")?;
    at.ensure(!line.contains(['\n', '\r']), "must be one line; the line end is added for you")?;
    for (inside, _) in line.split('{').skip(1).filter_map(|rest| rest.split_once('}')) {
        let word = inside.trim().to_lowercase();
        let resembles = |name: &&str| {
            inside != *name
                && word.len() >= 2
                && word.len() <= name.len() + 2
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
                && (name.starts_with(&word) || strsim::damerau_levenshtein(&word, name) <= 1)
        };
        if let Some(name) = ["key", "value"].into_iter().find(resembles) {
            return Err((at.error(format_args!("unknown placeholder {{{inside}}}")))
                .note(format_args!("did you mean `{{{name}}}`?")));
        }
    }
    Ok(())
}

fn check_steps(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let ops = scenario.workload.ops().unwrap_or(MAX_OPS);
    let mut previous = 0;
    let mut promised = false;
    for (index, step) in scenario.steps.iter().enumerate() {
        let at = at.at(index);
        check_not_blank(step.sql.as_ref(), &at.at("sql"))?;
        check_not_blank(step.run.as_ref(), &at.at("run"))?;
        at.ensure(
            step.sql.is_none() || step.run.is_none(),
            "takes `sql` or `run`, not both; write two steps",
        )?;
        at.ensure(
            step.sql.is_some() || step.run.is_some() || step.promise_starts,
            "has nothing to do; give `sql`, `run` or `promise_starts: true`",
        )?;
        at.at("sql").key().ensure(
            step.sql.is_none() || !matches!(scenario.target, Target::Command(_)),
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
