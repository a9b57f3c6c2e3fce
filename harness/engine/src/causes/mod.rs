//! Finding the causes of violations. A cause is proven by experiment, or it is a suspect and is called
//! one. The search can only check a case and run a variant, and it ends before the verdict is given.

mod calls;
mod disk;
mod experiments;
mod posix_rerun;
mod real_filesystem;
mod regroup;
mod schedule;

pub use disk::describe_disks;
pub(crate) use regroup::find;
pub use regroup::of_stored;
