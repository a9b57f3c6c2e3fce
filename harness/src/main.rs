//! One binary plays several parts, by the name that it is called with, so that `cargo install`
//! brings everything that a machine needs.

use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> ExitCode {
    let called_as = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match called_as.file_name().and_then(|name| name.to_str()) {
        Some("init") => crashfarm_agent::guest::main(),
        Some(crashfarm_agent::sandbox::NAME) => crashfarm_agent::sandbox::main(),
        Some("minidb") => minidb::main(std::env::args().skip(1).collect()),
        Some(crashfarm_agent::probe::NAME) => {
            crashfarm_agent::probe::main(&Vec::from_iter(std::env::args().skip(1)))
        }
        _ => crashfarm::cli::main(),
    }
}
