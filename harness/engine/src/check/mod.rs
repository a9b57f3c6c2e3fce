//! Checking a crash state: a recoverer observes it, and the judge says what that means.

mod checker;
mod write_after;

pub use checker::{Checked, Checker};
pub use write_after::{MoreWrites, write_more};
