//! Scenario files: reading, merging, validating and describing them.
//!
//! Text becomes a tree that remembers positions. `extends`, `matrix` and `--set` merge trees, and
//! only the result is given types and validated, so an error points at whichever file or argument
//! supplied the value. A `Scenario` that leaves this module has passed every rule.

mod all_faults;
mod commands;
mod document;
mod host;
mod model;
mod own_setup;
mod resolve;
mod schema;
mod shell_text;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::{BTreeMap, BTreeSet};

pub use all_faults::untried_faults;
pub use commands::{Command, commands};
use crashfarm_config::yaml::{Cursor, Error, Node, Place, Set, Source, Value, matrix};
use document::Document;
pub use document::{Builtin, builtins};
pub use model::Scenario;
pub use own_setup::{SetupKind, setup_kind};
pub use schema::schema;

/// What `crashfarm init` writes: a commented scenario that passes with only the guest's own tools.
pub const TEMPLATE: &str = include_str!("templates/script.yaml");
/// The other templates pass with the host's Python.
pub const LIBRARY_TEMPLATE: &str = include_str!("templates/library.yaml");
pub const COMMANDS_TEMPLATE: &str = include_str!("templates/commands.yaml");
pub const QUEUE_TEMPLATE: &str = include_str!("templates/queue.yaml");
pub const SERVER_TEMPLATE: &str = include_str!("templates/server.yaml");
pub const HTTP_TEMPLATE: &str = include_str!("templates/http.yaml");

/// Loads files, folders and built-in names, with `--set` arguments applied to each.
///
/// There is one scenario for each matrix cell, and no two share a name. A name is free text, so
/// it is not fit for a file name as it is.
pub fn load(arguments: &[String], sets: &[String]) -> Result<Vec<Scenario>, Error> {
    load_and_warn(arguments, sets, |_| ())
}

/// Loads as `load` does, and tells `warn` once of each thing that is valid and may be a mistake.
pub fn load_and_warn(
    arguments: &[String],
    sets: &[String],
    mut warn: impl FnMut(&str),
) -> Result<Vec<Scenario>, Error> {
    let (sets, mut warned) = (Set::parse_all(sets)?, BTreeSet::new());
    let mut scenarios: Vec<Scenario> = Vec::new();
    let mut seen = BTreeMap::new();
    for argument in arguments {
        for document in Document::find(argument)? {
            for (scenario, warnings) in load_cells(&document, &sets)? {
                let warnings = warnings.iter().map(Error::to_string);
                warnings.filter(|it| warned.insert(it.clone())).for_each(|it| warn(&it));
                let name = &scenario.name;
                let (index, first) = (seen.entry(name.clone()))
                    .or_insert_with(|| (scenarios.len(), document.label()));
                match scenarios.get(*index) {
                    None => scenarios.push(scenario),
                    Some(earlier) if *earlier == scenario => {}
                    Some(_) => {
                        return Err(Error::new(format_args!(
                            "{first} and {} are different scenarios, both named `{name}`; \
                             give one of them another `name`",
                            document.label()
                        )));
                    }
                }
            }
        }
    }
    Ok(scenarios)
}

fn load_cells(document: &Document, sets: &[Set]) -> Result<Vec<(Scenario, Vec<Error>)>, Error> {
    let tree = document.read()?;
    let start = tree.place.clone();
    // An error elsewhere does not say which of several scenarios ran into it.
    let blame = |error: Error, cell: &str| {
        if cell.is_empty() && error.is_in(&start.source) {
            return error;
        }
        error.note(format_args!("while loading {}{cell}", document.label()))
    };
    let cells = matrix::expand(tree, sets).map_err(|error| blame(error, ""))?;
    let load_cell = |mut cell: matrix::Cell| {
        let name = cell.tree.slot("name", &start);
        if name.is_null() {
            name.value = Value::Text(document.default_name());
        }
        let scenarios = all_faults::expand(&mut cell.tree, |tree| finish(tree, None));
        let scenarios = scenarios.map_err(|error| blame(error, &cell.suffix))?;
        let named = scenarios.into_iter().map(|(mut scenario, fault)| {
            scenario.name += &format!("{}{fault}", cell.suffix);
            let warnings = shell_text::warnings(&scenario, &Cursor::new(&cell.tree));
            (scenario, warnings)
        });
        Ok(Vec::from_iter(named))
    };
    let loaded = cells.into_iter().map(load_cell).collect::<Result<Vec<_>, Error>>()?;
    Ok(loaded.into_iter().flatten().collect())
}

/// Checks what must hold even of a scenario from a finding. Today's other rules do not apply to
/// it: they may be stricter than those under which it ran.
pub fn check_stored(scenario: &Scenario) -> Result<(), Error> {
    validate::check_machine(scenario, &Cursor::new(&stored_tree(scenario)?))
}

fn stored_tree(scenario: &Scenario) -> Result<Node, Error> {
    let stored = Place::start_of(Source::Stored);
    let json = serde_json::to_value(scenario).map_err(|error| stored.error(error))?;
    let mut tree = Node::from_json(json, &stored);
    // Where `data` was deleted, this leaves a null that keeps the default from coming back.
    tree.slot("volumes", &stored).slot("data", &stored);
    Ok(tree)
}

/// Applies `--set` arguments to a scenario from a finding. It refuses what they break, and lets
/// pass a rule that the scenario already broke. The only host paths that it looks at are those
/// that `sets` name.
pub fn amend(scenario: &Scenario, sets: &[String]) -> Result<Scenario, Error> {
    let mut tree = stored_tree(scenario)?;
    let already =
        validate::validate(scenario, &Cursor::new(&tree)).err().map(|error| error.to_string());
    for set in Set::parse_all(sets)? {
        if set.path[0] == "matrix" {
            return Err(set.place.error("a stored scenario is one cell, and has no matrix"));
        }
        set.apply(&mut tree)?;
    }
    finish(&mut tree, already)
}

/// Gives the tree types, and checks it. The error `tolerated` does not count.
fn finish(tree: &mut Node, tolerated: Option<String>) -> Result<Scenario, Error> {
    let mut scenario = resolve::resolve(tree)?;
    let root = Cursor::new(tree);
    validate::check_machine(&scenario, &root)?;
    match validate::validate(&scenario, &root) {
        Err(error) if Some(error.to_string()) != tolerated => return Err(error),
        _ => host::check(&mut scenario, &root)?,
    }
    Ok(scenario)
}
