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

#[derive(Args)]
pub struct List {
    /// Describe the scenarios that have this in their names
    word: Option<String>,
}

/// A pipe gets a line for each scenario. A terminal gets them in groups, wrapped to its width.
pub fn list(List { word }: &List) -> Result<(), Failure> {
    let mut builtins = scenario::builtins();
    let part = word.as_deref().unwrap_or_default();
    builtins.retain(|it| it.name.contains(part));
    let longest = builtins.iter().map(|builtin| builtin.name.len()).max();
    let longest = longest.with_context(|| format!("no built-in scenario has {part:?} in its name"));
    let longest = longest.map_err(Failure::Usage)?;
    let Ok(window) = rustix::termios::tcgetwinsize(std::io::stdout()) else {
        builtins.iter().for_each(|it| say(&format!("{:longest$}  {}", it.name, it.description)));
        return Ok(());
    };
    let width = if window.ws_col == 0 { 80 } else { window.ws_col.into() };
    let wrapped = textwrap::Options::new(width).initial_indent("  ").subsequent_indent("  ");
    let wrapped = wrapped.word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false);
    let show =
        |title: &str, text: &str| say(&format!("{title}\n{}", textwrap::fill(text, &wrapped)));
    if word.is_some() {
        builtins.iter().for_each(|it| show(&it.name, &it.description));
        return Ok(());
    }
    let program = |it: &scenario::Builtin| it.name.split('-').next().unwrap_or_default().to_owned();
    for group in builtins.chunk_by(|one, next| program(one) == program(next)) {
        show(&program(&group[0]), &Vec::from_iter(group.iter().map(|it| &*it.name)).join("  "));
    }
    say("\n`crashfarm list WORD` describes those with WORD in their names.");
    Ok(())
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
