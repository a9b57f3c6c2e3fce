//! `member_power_cut` and `member_pause`: one member of a cluster fails while the others go on.
//!
//! The two make one schedule together, which the engine plays, and it counts their firings.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use crashfarm_config::settings::{Common, CrashBy, Filesystem};
use crashfarm_config::yaml::{Cursor, Error, Span, Word};
use crashfarm_core::Aim;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Fault, FaultConfig, FaultContext};

const TIMES_MAX: u32 = 16;
const ANY: &str = "any";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemberFault {
    /// The number of the member that it strikes, or `any`.
    pub member: Word,
    /// How often it strikes in each schedule, 16 times at most.
    pub times: u32,
    /// The longest that a member stays away while no write is acknowledged. Make it longer than an election.
    pub away: Span,
}

impl Default for MemberFault {
    fn default() -> Self {
        Self { member: Word(ANY.to_owned()), times: 3, away: Span(Duration::from_secs(3)) }
    }
}

impl MemberFault {
    pub fn aim(&self) -> Aim {
        Aim {
            member: self.member.0.parse::<usize>().ok().and_then(|it| it.checked_sub(1)),
            times: self.times,
        }
    }

    /// Checks that it names one of so many members.
    pub fn check_member(&self, members: usize, at: &Cursor) -> Result<(), Error> {
        at.at("member").ensure(
            self.member.0 == ANY || self.aim().member.is_some_and(|it| it < members),
            format_args!("must be `any`, or a number from 1 to {members}"),
        )
    }
}

impl FaultConfig for MemberFault {
    fn volume(&self) -> Option<&str> {
        None
    }

    fn error_text(&self) -> Option<&'static str> {
        None
    }

    fn is_harmful(&self) -> bool {
        true
    }

    fn strikes_member(&self) -> bool {
        true
    }

    fn why_only_once(&self) -> Option<String> {
        Some("is given twice; use `times` to have it strike more than once".to_owned())
    }

    fn checks_midway(&self) -> bool {
        false
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        at.at("times").ensure_within(self.times, 1, TIMES_MAX)?;
        self.away.check(&at.at("away"))?;
        at.ensure(
            common.volumes.values().all(|it| it.fs == Filesystem::Posix),
            "needs `fs: posix`, since the members share one kernel",
        )?;
        at.ensure(
            common.crash.by == CrashBy::PowerCut && common.crash.during_setup != Some(true),
            "takes the place of the crash; take out `crash.by` and `during_setup`",
        )
    }

    fn start(&self, _: &FaultContext<'_>, _: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        Ok(Box::new(Arc::<AtomicU64>::default()))
    }
}
