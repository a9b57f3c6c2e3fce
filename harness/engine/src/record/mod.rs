//! Recording: running the workload on a target, while the volumes note all that it does to them.

mod conditions;
mod driver;
mod options;
mod play;
mod recording;

pub use conditions::{RecordingPlan, note_on_setup, plan_recordings};
pub use driver::{STOP_TIMEOUT, run_workload};
pub use options::{Purpose, Start, WorkloadOptions};
pub use play::{Played, Staging};
pub use recording::{Ready, Recorded, begin, record, usage};
