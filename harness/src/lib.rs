//! The commands of `crashfarm`, and the terminal. This library is internal: no API is promised.

pub mod campaign;
pub mod cli;
pub mod console;
mod diagnosis;
pub mod probe;
mod shell;
