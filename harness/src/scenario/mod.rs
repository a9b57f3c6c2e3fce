//! Scenario files: reading, merging, validating and describing them.
//!
//! Text becomes a tree that remembers positions. `extends`, `matrix` and `--set` merge trees, and
//! only the result is given types and validated, so an error points at whichever file or argument
//! supplied the value. A `Scenario` that leaves this module has passed every rule.

mod de;
mod document;
mod error;
mod host;
mod matrix;
mod merge;
mod model;
mod postgres_settings;
mod resolve;
mod schema;
mod set;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod validate;
mod values;
mod yaml;

use std::collections::BTreeMap;

use document::Document;
pub use document::{Builtin, builtins};
pub use error::Error;
use error::{Place, Source};
pub use host::postgres_bindir;
pub use model::*;
pub use schema::schema;
use set::Set;
use tree::{Cursor, Node, Value};
pub use values::{Size, Span, Word};

/// What `crashfarm init` writes: a commented scenario that passes with only the guest's own tools.
pub const TEMPLATE: &str = include_str!("template.yaml");

/// Loads files, folders and built-in names, with `--set` arguments applied to each.
///
/// There is one scenario for each matrix cell, and no two share a name. A name is free text, so
/// it is not fit for a file name as it is.
pub fn load(arguments: &[String], sets: &[String]) -> Result<Vec<Scenario>, Error> {
    let sets = Set::parse_all(sets)?;
    let mut scenarios: Vec<Scenario> = Vec::new();
    let mut seen = BTreeMap::new();
    for argument in arguments {
        for document in Document::find(argument)? {
            for scenario in load_cells(&document, &sets)? {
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

fn load_cells(document: &Document, sets: &[Set]) -> Result<Vec<Scenario>, Error> {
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
        let mut scenario = finish(cell.tree).map_err(|error| blame(error, &cell.suffix))?;
        scenario.name += &cell.suffix;
        Ok(scenario)
    };
    cells.into_iter().map(load_cell).collect()
}

/// Applies `--set` arguments to a scenario from a finding.
///
/// The scenario is not trusted: it is validated again, and the only host paths that are looked at
/// are those that `sets` name.
pub fn amend(scenario: &Scenario, sets: &[String]) -> Result<Scenario, Error> {
    let stored = Place::start_of(Source::Stored);
    let json = serde_json::to_value(scenario).map_err(|error| stored.error(error))?;
    let mut tree = Node::from_json(json, &stored);
    // Where `data` was deleted, this leaves a null that keeps the default from coming back.
    tree.slot("volumes", &stored).slot("data", &stored);
    for set in Set::parse_all(sets)? {
        if set.path[0] == "matrix" {
            return Err(set.place.error("a stored scenario is one cell, and has no matrix"));
        }
        set.apply(&mut tree)?;
    }
    finish(tree)
}

fn finish(mut tree: Node) -> Result<Scenario, Error> {
    let mut scenario = resolve::resolve(&mut tree)?;
    let root = Cursor::new(&tree);
    validate::validate(&scenario, &root)?;
    host::check(&mut scenario, &root)?;
    Ok(scenario)
}
