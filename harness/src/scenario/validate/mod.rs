//! Refuses scenarios that are well formed and still cannot run or cannot be judged.
//!
//! Every rule is a pure function of the scenario, so it also holds for a stored one. The cursor
//! only says where to point.

mod faults;
mod guest;
mod target;
mod workload;

use std::time::Duration;

use super::error::Result;
use super::tree::Cursor;
use super::{CrashBy, Expect, Scenario, Span, Target, Treatment};

const MAX_STATES: u64 = 1_000_000;

pub fn validate(scenario: &Scenario, root: &Cursor) -> Result<()> {
    root.at("name").ensure(
        !scenario.name.trim().is_empty() && !scenario.name.contains(char::is_control),
        "must be one line of text",
    )?;
    guest::check(scenario, root)?;
    workload::check(scenario, root)?;
    target::check(scenario, root)?;
    check_crash(scenario, &root.at("crash"))?;
    faults::check(scenario, &root.at("faults"))?;

    let timeouts = &scenario.timeouts;
    for (key, span) in [("start", timeouts.start), ("op", timeouts.op), ("check", timeouts.check)] {
        check_span(span, &root.at("timeouts").at(key))?;
    }
    root.at("expect").ensure(
        scenario.expect != Expect::Kinds(Vec::new()),
        "an empty list can never be met; write `pass`, or name a kind",
    )
}

fn check_crash(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let crash = &scenario.crash;
    at.at("states").ensure_within(crash.states, 1, MAX_STATES)?;

    let unflushed = at.at("unflushed");
    unflushed
        .ensure(!crash.unflushed.is_empty(), "needs at least one of keep, drop, reorder, tear")?;
    for (index, treatment) in crash.unflushed.iter().enumerate() {
        let at = unflushed.at(index);
        at.ensure(
            !crash.unflushed[..index].contains(treatment),
            format_args!("`{treatment}` is given twice"),
        )?;
        at.ensure(
            crash.by != CrashBy::Process || *treatment == Treatment::Keep,
            "with `by: process` the kernel lives on and loses no write, so only `keep` is possible",
        )?;
    }
    if crash.during_setup {
        let at = at.at("during_setup");
        at.ensure(
            matches!(&scenario.target, Target::Command(command) if command.setup.is_some()),
            "needs a command target with `setup`",
        )?;
        at.ensure(crash.by == CrashBy::Snapshot, "needs `crash.by: snapshot`")?;
    }
    Ok(())
}

/// The upper limit keeps every deadline within what a clock can add.
fn check_span(span: Span, at: &Cursor) -> Result<()> {
    at.ensure_within(span, Span(Duration::from_millis(1)), Span::seconds(24 * 60 * 60))
}

fn check_volume_exists(scenario: &Scenario, name: &str, at: &Cursor) -> Result<()> {
    if scenario.volumes.contains_key(name) {
        return Ok(());
    }
    let names: Vec<_> = scenario.volumes.keys().collect();
    Err((at.error(format_args!("there is no volume `{name}`"))).choose_from(name, &names))
}

fn check_not_blank(text: Option<&String>, at: &Cursor) -> Result<()> {
    at.ensure(text.is_none_or(|text| !text.trim().is_empty()), "cannot be empty")
}

/// Whether `word` is ASCII letters, digits and `others`, and does not start like an option.
fn is_simple(word: &str, others: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
