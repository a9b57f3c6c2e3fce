//! What is kept of runs, and what people are told of them. Nothing here starts a machine.

pub mod report;
mod results;
pub mod stored;

pub use results::*;
