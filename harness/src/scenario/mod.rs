//! Scenario files: reading, merging, validating and describing them.

mod model;
mod values;

pub use model::*;
pub use values::{Size, Span, Word};
