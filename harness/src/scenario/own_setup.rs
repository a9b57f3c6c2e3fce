//! Telling a `setup` in which the target creates its own database from one that is shell glue.
//!
//! A program that creates its files must make them safe itself. A shell that writes a fixture
//! promised nothing, and relies on the `sync` that follows `setup`.

use std::path::Path;

use super::model::Scenario;

/// Commands that make only names, which the target's own syncs take along or can do without.
const HARMLESS: [&str; 3] = ["cd", "mkdir", "touch"];
/// Programs that a scenario may list and use everywhere, and that are still not what it tests.
const GLUE: [&str; 9] = ["bash", "cat", "cp", "dd", "install", "mv", "rsync", "sh", "tar"];

impl Scenario {
    /// Whether `setup` only runs a program that the scenario brings along and also uses elsewhere.
    pub fn setup_is_the_targets_own(&self) -> bool {
        // The workload's tables are made after `setup`, and a recording of it would lack them.
        if !self.workload.schema().is_empty() {
            return false;
        }
        let mut texts = self.target.shell_texts();
        texts.extend(self.workload.shell_texts());
        let (setup, others): (Vec<_>, Vec<_>) = texts.into_iter().partition(|it| it.0 == "setup");
        let Some(programs) = setup.first().and_then(|(_, text)| programs_of(text)) else {
            return false;
        };
        let installed = self
            .guest
            .programs
            .iter()
            .map(Path::new)
            .chain(self.guest.files.keys().map(|it| &**it));
        let installed: Vec<_> = installed.filter_map(Path::file_name).collect();
        let is_own = |program: &String| {
            let is_in =
                |text: &str| text.split(|c: char| !is_name_letter(c)).any(|word| word == program);
            installed.iter().any(|name| *name == program.as_str())
                && !GLUE.contains(&program.as_str())
                && others.iter().any(|(_, text)| is_in(text))
        };
        let mut working = programs.iter().filter(|it| !HARMLESS.contains(&it.as_str())).peekable();
        working.peek().is_some() && working.all(is_own)
    }
}

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "._-+".contains(letter)
}

/// The file name of each command's program. `None` unless the text is a list of plain commands.
fn programs_of(text: &str) -> Option<Vec<String>> {
    let (mut unquoted, mut quote, mut letters) = (String::new(), None, text.chars());
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None | Some('"'), '\\') => drop(letters.next()),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '<' | '>' | '|' | '(' | '`' | '#') => return None,
            (None, _) => unquoted.push(letter),
            (Some(open), _) => quote = (open != letter).then_some(open),
        }
    }
    let commands = unquoted.split([';', '&', '\n']);
    let programs = commands.filter_map(|it| it.split_whitespace().find(|word| !word.contains('=')));
    Some(programs.map(|path| path.rsplit('/').next().unwrap_or(path).to_owned()).collect())
}
