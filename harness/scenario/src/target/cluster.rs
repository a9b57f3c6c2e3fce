//! The servers of a command target. A cluster has several, which hold the same data. Any
//! other target is a cluster of one.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use crashfarm_core::{Difference, Dump, Symptom, TargetFailure, text};
use crashfarm_machine::{Session, Shell};

/// Members may take this share of `timeouts.check` to agree, since a follower can lag.
const CATCH_UP_SHARE: u32 = 6;
const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);

/// One server of a target.
pub struct Member {
    /// It runs commands with this member's variables.
    pub shell: Shell,
    /// Where it listens, if the workload has a port.
    pub port: Option<u16>,
    /// From 1. `None` if the target is no cluster.
    number: Option<u16>,
}

impl Member {
    /// The members of a target with this `members` key. The first listens on `port`.
    pub fn all(count: Option<u16>, shell: Shell, port: Option<u16>) -> Vec<Member> {
        let Some(count) = count else { return vec![Member { shell, port, number: None }] };
        let member = |number: u16| {
            let port = port.map(|first| first.saturating_add(number - 1));
            let shell = shell.clone().with_variable("MEMBER", number);
            let shell = port.into_iter().fold(shell, |it, port| it.with_variable("PORT", port));
            Member { shell, port, number: Some(number) }
        };
        (1..=count).map(member).collect()
    }

    /// The name of the volume of the member with this number.
    pub fn volume(number: u16) -> String {
        format!("data{number}")
    }

    /// Has a failure of the target say which member it is of.
    pub fn blame(&self, mut error: anyhow::Error) -> anyhow::Error {
        if let Some((number, failure)) = self.number.zip(error.downcast_mut::<TargetFailure>()) {
            failure.summary.insert_str(0, &format!("member {number}: "));
        }
        error
    }
}

/// Reads every member, until all show the same.
pub fn agreed_dump(
    session: &Session,
    members: &[&Member],
    mut read: impl FnMut(&Member) -> Result<Dump>,
) -> Result<Dump> {
    let mut catch_up = None;
    loop {
        let dumps = members.iter().map(|member| read(member).map_err(|it| member.blame(it)));
        let mut dumps = dumps.collect::<Result<Vec<Dump>>>()?;
        let Some(other) = dumps.iter().position(|dump| *dump != dumps[0]) else {
            return Ok(dumps.swap_remove(0));
        };
        let timeout = session.timeouts.check.0 / CATCH_UP_SHARE;
        if catch_up.get_or_insert_with(|| session.deadline(timeout)).has_passed() {
            let [first, own] = [0, other].map(|it| members[it].number.unwrap_or(1));
            let summary = format!("member {own} (found) disagrees with member {first} (expected)");
            let failure = TargetFailure::new(Symptom::Inconsistent, summary, "");
            let rows = differences(&dumps[0], &dumps[other]);
            return Err(TargetFailure { rows, ..failure }.into());
        }
        std::thread::sleep(CATCH_UP_PAUSE);
    }
}

/// The rows in which two dumps differ.
pub fn differences(expected: &Dump, found: &Dump) -> Vec<Difference> {
    let keys: BTreeSet<&String> = expected.keys().chain(found.keys()).collect();
    let value = |dump: &Dump, key: &str| dump.get(key).map(|value| text::excerpt(value));
    let keys = keys.into_iter().filter(|&key| expected.get(key) != found.get(key));
    let row = |key: &String| Difference {
        key: key.clone(),
        expected: value(expected, key),
        found: value(found, key),
        op: None,
    };
    keys.map(row).collect()
}
