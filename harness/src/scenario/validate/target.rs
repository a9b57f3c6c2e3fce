//! The rules for each target, and for the promises that it can be held to.

use std::str::FromStr;

use super::{check_not_blank, check_volume_exists, is_simple};
use crate::scenario::error::Result;
use crate::scenario::tree::Cursor;
use crate::scenario::{Command, Minidb, Postgres, Promise, Scenario, Target};

pub fn check(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let name = scenario.target.name();
    let at = root.at("target").at(name);
    if let Some(wal) = scenario.target.wal_volume() {
        root.at("volumes").at("data").ensure(
            scenario.volumes.contains_key("data"),
            format_args!("{name} keeps its tables on this volume, so it cannot be deleted"),
        )?;
        check_volume_exists(scenario, wal, &at.at("wal_volume"))
            .map_err(|error| error.note("`wal_volume: data` puts everything on one volume"))?;
    }
    match &scenario.target {
        Target::Minidb(config) => check_minidb(config, &at),
        Target::Postgres(config) => check_postgres(config, &at),
        Target::Command(command) => check_command(command, scenario.promise, &at),
    }
}

fn check_minidb(config: &Minidb, at: &Cursor) -> Result<()> {
    if minidb::Bug::from_str(&config.bug).is_err() {
        let names: Vec<_> = minidb::Bug::ALL.iter().map(|bug| bug.name()).collect();
        let error = at.at("bug").error(format_args!("unknown bug `{}`", config.bug));
        return Err(error.choose_from(&config.bug, &names));
    }
    let mut settings = minidb::Settings::default();
    for (key, value) in &config.settings {
        let at = at.at("settings").at(key);
        if !minidb::Settings::NAMES.contains(&key.as_str()) {
            return Err((at.key().error("minidb has no such setting"))
                .choose_from(key, minidb::Settings::NAMES));
        }
        settings.set(key, &value.0).map_err(|cause| at.place().error(cause))?;
    }
    Ok(())
}

fn check_postgres(config: &Postgres, at: &Cursor) -> Result<()> {
    for (key, value) in &config.settings {
        let at = at.at("settings").at(key);
        at.key()
            .ensure(is_simple(key, "_."), "a setting's name is letters, digits, `_` and `.`")?;
        at.ensure(!value.0.contains(['\n', '\r']), "a setting's value is one line")?;
    }
    Ok(())
}

fn check_command(command: &Command, promise: Promise, at: &Cursor) -> Result<()> {
    let Command { setup, start, ready, dump, check } = command;
    for (key, text) in
        [("setup", setup), ("start", start), ("ready", ready), ("dump", dump), ("check", check)]
    {
        check_not_blank(text.as_ref(), &at.at(key))?;
    }
    at.at("ready")
        .key()
        .ensure(ready.is_none() || start.is_some(), "there is no `start` to wait for")?;
    match promise {
        Promise::Durable | Promise::Prefix if dump.is_none() => Err(at
            .error(format_args!("the promise `{promise}` cannot be checked without `dump`"))
            .note("add a `dump` that prints KEY VALUE lines, or use `promise: consistent`")),
        _ => at.ensure(
            start.is_some() || dump.is_some() || check.is_some(),
            "the promise `consistent` needs `start`, `dump` or `check`, or nothing would be tested",
        ),
    }
}
