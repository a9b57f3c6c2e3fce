//! Telling a `setup` in which the target creates its own database from one that is shell glue.
//!
//! A program that creates its files must make them safe itself. A shell that writes a fixture
//! promised nothing, and relies on the `sync` that follows `setup`. Shell text cannot be read with
//! certainty, so whatever is not plainly glue is crashed, and a run says if it was synced from outside.

use std::path::Path;

use super::model::Scenario;

/// Commands that write no file's bytes, unless their output is redirected.
const HARMLESS: &[&str] = &[
    ":", "[", "cat", "cd", "chmod", "chown", "cksum", "date", "echo", "exit", "export", "false",
    "grep", "head", "ln", "ls", "mkdir", "printf", "rm", "seq", "set", "sleep", "sort", "sync",
    "tail", "test", "touch", "tr", "true", "umask", "wc", "yes",
];
/// Standard tools that write the files which their arguments name.
const WRITERS: &[&str] =
    &["cp", "dd", "fallocate", "install", "mv", "rsync", "sed", "tar", "tee", "truncate"];
/// Words that a command may follow.
const PREFIXES: &[&str] = &[
    "!", "{", "}", "do", "done", "elif", "else", "env", "exec", "fi", "if", "then", "time",
    "until", "while",
];
const SHELLS: &[&str] = &["bash", "sh"];

/// What `setup` runs, from the least that is expected of it to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetupKind {
    /// Standard tools, or nothing.
    Glue,
    /// Other programs too.
    Mixed,
    /// Only a program that the scenario brings along and also uses elsewhere writes its files.
    Own,
}

/// One simple command of some shell text.
#[derive(Default)]
struct Command {
    words: Vec<String>,
    /// The files that its output is redirected to.
    outputs: Vec<String>,
}

pub fn setup_kind(scenario: &Scenario) -> SetupKind {
    let mut texts = scenario.target.shell_texts();
    texts.extend(scenario.workload.shell_texts());
    let (setup, others): (Vec<_>, Vec<_>) = texts.into_iter().partition(|it| it.0 == "setup");
    // What is done once the target runs, such as making tables, is missing from a recording of `setup`.
    let can_be_recorded =
        scenario.target.abilities().has_repeatable_setup && scenario.workload.schema().is_empty();
    let Some((_, text)) = setup.first().filter(|_| can_be_recorded) else {
        return SetupKind::Glue;
    };
    let volumes = scenario.mount_points();
    let may_be_on_volume = |path: &String| {
        !path.starts_with('/')
            || path.contains('$')
            || volumes.iter().any(|it| Path::new(path).starts_with(it))
    };
    let (mut programs, mut has_fixture) = (Vec::new(), false);
    for Command { words, outputs } in commands_in(text) {
        let mut words =
            words.iter().skip_while(|it| it.contains('=') || PREFIXES.contains(&it.as_str()));
        has_fixture |= outputs.iter().any(may_be_on_volume);
        match words.next().map(|path| (path, path.rsplit('/').next().unwrap_or(path))) {
            None | Some((_, "for")) => {}
            Some((_, name)) if HARMLESS.contains(&name) => {}
            Some((_, name)) if WRITERS.contains(&name) => {
                has_fixture |= words.any(|it| !it.starts_with('-') && may_be_on_volume(it))
            }
            Some((path, name)) => programs.push((path.clone(), name.to_owned())),
        }
    }
    let is_own = |(path, name): &(String, String)| {
        let is_in = |text: &str| text.split(|c: char| !is_name_letter(c)).any(|word| word == name);
        let brought = scenario
            .guest
            .programs
            .iter()
            .map(Path::new)
            .chain(scenario.guest.files.keys().map(|it| &**it));
        brought.into_iter().any(|it| it.ends_with(name) || Path::new(path).starts_with(it))
            && !SHELLS.contains(&name.as_str())
            && others.iter().any(|(_, text)| is_in(text))
    };
    match programs[..] {
        [] => SetupKind::Glue,
        _ if !has_fixture && programs.iter().all(is_own) => SetupKind::Own,
        _ => SetupKind::Mixed,
    }
}

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "._-+".contains(letter)
}

/// The commands of some shell text, those in substitutions and subshells included.
fn commands_in(text: &str) -> Vec<Command> {
    let (mut commands, mut word) = (vec![Command::default()], String::new());
    let (mut quote, mut redirection) = (None, None);
    let mut letters = text.chars().chain(['\n']).peekable();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None | Some('"'), '\\') => word.extend(letters.next().filter(|&it| it != '\n')),
            (Some('"'), '$') if letters.peek() == Some(&'(') => {
                commands.insert(0, Command { words: vec!["$(".to_owned()], outputs: Vec::new() })
            }
            (Some(open), _) if open == letter => quote = None,
            (None, '\'' | '"') => quote = Some(letter),
            (None, '#') if word.is_empty() => while letters.next_if(|&it| it != '\n').is_some() {},
            (None, ' ' | '\t' | '<' | '>' | ';' | '&' | '|' | '(' | ')' | '`' | '\n') => {
                let command = commands.last_mut().expect("there is always one");
                match std::mem::take(&mut word) {
                    // A number just before a redirection is a descriptor.
                    number if number.parse::<u8>().is_ok() && "<>".contains(letter) => {}
                    empty if empty.is_empty() => {}
                    word => match redirection.take() {
                        Some('>') => command.outputs.push(word),
                        Some(_) => {}
                        None => command.words.push(word),
                    },
                }
                match letter {
                    '<' | '>' => redirection = Some(letters.next_if_eq(&'&').unwrap_or(letter)),
                    ' ' | '\t' => {}
                    _ => commands.push(Command::default()),
                }
            }
            _ => word.push(letter),
        }
    }
    commands
}
