//! How much of what a crash can leave a run has checked, and which of a program's syncs that needed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::Reach;
use crate::word_enum;

word_enum! {
    /// What was checked, of the states that one crash can leave.
    pub enum Level {
        /// Less than `bounded`.
        Sample = "sample",
        /// Every kind of window, and every state with at most `losses` losses.
        Bounded = "bounded",
        /// Every state that the model allows for these recordings.
        All = "all",
    }
}

word_enum! {
    /// The key of `crash` that has ended a run with states still to check.
    pub enum Limit {
        States = "states",
        Budget = "budget",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub level: Level,
    /// With the level `bounded`, the most lost calls up to which every state was checked.
    pub losses: Option<u32>,
    /// How many kinds of window the recordings have.
    pub kinds: u64,
    pub kinds_checked: u64,
    /// How many states of a first crash were recovered.
    pub recoveries: u64,
    /// With the level `all`, how many states those stand for, up to 2^64 - 1, if that is known.
    pub states: Option<u64>,
    pub recordings: u64,
    /// How many states of a second crash were checked.
    pub second_crashes: u64,
    pub limit: Option<Limit>,
}

impl Coverage {
    /// `recoveries` and `second_crashes` are left at 0.
    pub(super) fn of(reach: Reach, limit: Option<Limit>) -> Coverage {
        let has_kinds = reach.kinds > 0 && reach.kinds_given == reach.kinds;
        let level = match reach.losses {
            _ if reach.is_unrepeatable => Level::Sample,
            _ if reach.is_all && reach.recordings > 0 => Level::All,
            Some(losses) if has_kinds && losses < u32::MAX => Level::Bounded,
            _ => Level::Sample,
        };
        Coverage {
            level,
            losses: reach.losses.filter(|_| level == Level::Bounded),
            kinds: reach.kinds,
            kinds_checked: reach.kinds_given,
            recoveries: 0,
            states: reach.states.filter(|_| level == Level::All),
            recordings: reach.recordings,
            second_crashes: 0,
            limit: limit.filter(|_| level != Level::All),
        }
    }
}

/// The syncs that one place in a program makes of files with like names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditedSync {
    pub path: String,
    pub site: String,
    pub calls: u64,
    /// Whether some state fails without them. Null if the budget did not settle that.
    pub needed: Option<bool>,
    /// What that state shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<String>,
}
