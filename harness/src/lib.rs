//! The commands of `crashfarm`, and the terminal. This library is internal: no API is promised.

mod campaign;
pub mod cli;
mod console;
mod diagnosis;
mod probe;
mod shell;
