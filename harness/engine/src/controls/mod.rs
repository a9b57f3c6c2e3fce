//! The control experiments of a run: what the scenario does with no crash, or with no fault. They keep
//! the target from being blamed, or praised, for a mistake in its scenario.

mod blame;
mod clean_restart;
mod dry_run;
mod excuses;
mod mismatch;
mod missing;
mod repeatable;
mod sandbox_trial;
mod shortcuts;
mod steady;
mod survivors;
mod value_sizes;

pub use blame::{FaultSuspects, blame_faults};
pub use dry_run::{Uncrashed, dry_run, learn_checks, record_checked, record_then, rehearse};
pub use excuses::{Excuse, Excuses};
pub use missing::with_advice;
pub use repeatable::is_repeatable;
pub use sandbox_trial::choose_machine;
pub use shortcuts::{SecondOpinions, choose_shortcuts};
pub use survivors::learn_survivors;
pub use value_sizes::{ValueLimits, why_too_large};
