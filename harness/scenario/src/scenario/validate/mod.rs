//! Refuses scenarios that are well formed and still cannot run or cannot be judged.
//!
//! No rule needs the host's files to be there, so each also holds for a stored scenario. The cursor
//! only says where to point.

mod guest;
mod posix;
mod workload;

use crashfarm_config::settings::CrashBy;
use crashfarm_config::yaml::{Cursor, Place, Result, Source};
use crashfarm_core::{Expect, UnflushedPolicy};

use super::model::Scenario;
use crate::fault::FaultChoice;

const MAX_STATES: u64 = 1_000_000;
const MAX_FAULTS: usize = 32;

impl Scenario {
    /// Checks a scenario that was built in code, by every rule that needs no look at the host.
    pub fn validated(self) -> Result<Scenario> {
        let place = Place::start_of(Source::Code);
        let root = Cursor::without_tree(&place);
        check_machine(&self, &root)?;
        validate(&self, &root).map(|()| self)
    }
}

pub fn validate(scenario: &Scenario, root: &Cursor) -> Result<()> {
    root.at("name").ensure(
        !scenario.name.trim().is_empty() && !scenario.name.contains(char::is_control),
        "must be one line of text",
    )?;
    guest::check(scenario, root)?;
    workload::check(scenario, root)?;
    posix::check(scenario, root)?;
    check_target(scenario, root)?;
    check_crash(scenario, &root.at("crash"))?;
    check_faults(scenario, &root.at("faults"))?;
    for (index, bug) in scenario.known.iter().enumerate() {
        bug.validate(&scenario.shown_roots(), &root.at("known").at(index))?;
    }
    root.at("expect").ensure(
        scenario.expect != Expect::Kinds(Vec::new()),
        "an empty list can never be met; write `pass`, or name a kind",
    )
}

fn check_crash(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let crash = &scenario.crash;
    at.at("states").ensure_within(crash.states.unwrap_or(1), 1, MAX_STATES)?;
    crash.budget.map(|budget| budget.check(&at.at("budget"))).transpose()?;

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
            crash.by != CrashBy::Process || *treatment == UnflushedPolicy::Keep,
            "with `by: process` the kernel lives on and loses no write, so only `keep` is possible",
        )?;
    }
    (at.at("background")).ensure(
        !crash.background.is_empty(),
        "needs at least one of quiet, journal-commits, early-writeback",
    )?;
    let asked = [
        ("during_setup", crash.during_setup == Some(true)),
        ("sync_setup", crash.sync_setup == Some(false)),
    ];
    for at in asked.into_iter().filter(|(_, is_asked)| *is_asked).map(|(key, _)| at.at(key)) {
        at.ensure(
            scenario.target.abilities().has_repeatable_setup,
            "needs a command target with `setup`",
        )?;
        at.ensure(scenario.workload.schema().is_empty(), "cannot go with a workload of SQL")?;
        at.ensure(crash.by == CrashBy::PowerCut, "needs `crash.by: power-cut`")?;
    }
    Ok(())
}

/// The rules that even a stored scenario must meet: its volumes become host paths and sizes, and
/// its timeouts become deadlines.
pub fn check_machine(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let timeouts = &scenario.timeouts;
    for (key, span) in [("start", timeouts.start), ("op", timeouts.op), ("check", timeouts.check)] {
        span.check(&root.at("timeouts").at(key))?;
    }
    posix::check_all_or_none(scenario, &root.at("volumes"))?;
    guest::check_volumes(scenario, &root.at("volumes"))
}

fn check_target(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let name = scenario.target.name();
    let at = root.at("target").at(name);
    if let Some(wal) = scenario.target.abilities().wal_volume {
        root.at("volumes").at("data").ensure(
            scenario.volumes.contains_key("data"),
            format_args!("{name} keeps its tables on this volume, so it cannot be deleted"),
        )?;
        (scenario.common().check_volume_exists(wal, &at.at("wal_volume")))
            .map_err(|error| error.note("`wal_volume: data` puts everything on one volume"))?;
    }
    scenario.target.validate(scenario.common(), &at)
}

fn check_faults(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let (faults, common) = (&scenario.faults, scenario.common());
    at.ensure(faults.len() <= MAX_FAULTS, format_args!("at most {MAX_FAULTS} are possible"))?;
    at.ensure(
        [0, faults.len()].contains(&scenario.bit_rot().count()),
        "`bit_rot` takes the place of the crash, so other faults need a scenario of their own",
    )?;
    for (index, fault) in faults.iter().enumerate() {
        let at = at.at(index).at(fault.name());
        if let Some(volume) = fault.volume() {
            common.check_volume_exists(volume, &at.at("volume"))?;
        }
        let is_same =
            |other: &FaultChoice| (other.name(), other.volume()) == (fault.name(), fault.volume());
        if let Some(why) = fault.why_only_once().filter(|_| faults[..index].iter().any(is_same)) {
            return Err(at.error(why));
        }
        if let FaultChoice::MemberPowerCut(keys) | FaultChoice::MemberPause(keys) = fault {
            let members = scenario.target.member_count().unwrap_or(1);
            at.ensure(members > 1, "needs a cluster; give the target `members`, 2 or more")?;
            keys.check_member(members.into(), &at)?;
            at.ensure(
                faults.iter().all(|it| it.strikes_member()),
                "takes the place of the crash, so other faults need a scenario of their own",
            )?;
            at.ensure(
                ["requests", "http"].contains(&scenario.workload.name()),
                "needs the workload `requests` or `http`, whose clients can go on with another member",
            )?;
        }
        fault.validate(common, &at)?;
    }
    Ok(())
}
