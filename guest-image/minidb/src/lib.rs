//! A small storage engine with planted durability bugs.

mod bug;
mod settings;

pub use bug::Bug;
pub use settings::Settings;

/// Runs the `minidb` command. `args` leaves out the program's name.
pub fn main(_args: Vec<String>) -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
