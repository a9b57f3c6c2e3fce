//! The commands for people who write scenarios. None boots a guest.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use crashfarm_scenario as scenario;

use super::status::Failure;
use crate::console::{say, warn};

#[derive(Args)]
pub struct Validate {
    /// Files, folders or built-in names
    #[arg(value_name = "SCENARIO", required = true)]
    scenarios: Vec<String>,
    /// Change a key, as in crash.states=500
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
}

#[derive(Args)]
pub struct Init {
    #[arg(default_value = "scenario.yaml")]
    file: PathBuf,
    /// The kind of program to be tested
    #[arg(long, value_enum, default_value_t = Template::Script)]
    template: Template,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    /// A script that announces its own writes
    Script,
    /// A library, behind a small driver
    Library,
    /// A server that takes lines on a TCP port
    Server,
    /// An HTTP service
    Http,
    /// An application, as a list of its commands
    Commands,
    /// A queue
    Queue,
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
pub fn init(Init { file: path, template }: &Init) -> Result<(), Failure> {
    let text = match template {
        Template::Script => scenario::TEMPLATE,
        Template::Library => scenario::LIBRARY_TEMPLATE,
        Template::Server => scenario::SERVER_TEMPLATE,
        Template::Http => scenario::HTTP_TEMPLATE,
        Template::Commands => scenario::COMMANDS_TEMPLATE,
        Template::Queue => scenario::QUEUE_TEMPLATE,
    };
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("writing {}", path.display())).map_err(Failure::Usage)?;
    say(&format!("Wrote {0}. Try it: crashfarm run {0}", path.display()));
    Ok(())
}
