//! The commands for people who write scenarios. None boots a guest.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use clap::Args;

use super::status::Failure;
use crate::console::{say, warn};
use crate::scenario;

#[derive(Args)]
pub struct Validate {
    /// Files, folders or built-in names
    #[arg(value_name = "SCENARIO", required = true)]
    scenarios: Vec<String>,
    /// Change a key, as in crash.states=500
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
}

pub fn validate(arguments: &Validate) -> Result<(), Failure> {
    for scenario in scenario::load_and_warn(&arguments.scenarios, &arguments.sets, warn)? {
        say(&format!("ok {}", scenario.name));
    }
    Ok(())
}

pub fn list() {
    let builtins = scenario::builtins();
    let width = builtins.iter().map(|builtin| builtin.name.len()).max().unwrap_or(0);
    for builtin in builtins {
        say(&format!("{:width$}  {}", builtin.name, builtin.description));
    }
}

/// Never overwrites a file.
pub fn init(path: &Path) -> Result<(), Failure> {
    let written =
        File::create_new(path).and_then(|mut file| file.write_all(scenario::TEMPLATE.as_bytes()));
    written.with_context(|| format!("writing {}", path.display())).map_err(Failure::Usage)?;
    say(&format!("Wrote {0}. Try it: crashfarm run {0}", path.display()));
    Ok(())
}
