//! Expands a `matrix` into its cells.
//!
//! Cells come in the order of the file, with the last axis changing fastest. They are counted
//! before any is made. Under the key `cells`, some of them get an `expect` or `known` of their own.

use std::sync::Arc;

use super::error::{Place, Result};
use super::merge;
use super::set::{Set, parse_path};
use super::tree::{KeyValue, Node, Value};

const MAX_CELLS: usize = 256;
const CELLS: &str = "cells";
/// The keys that an item of `cells` gives. Its other keys say to which cells.
const OWN_KEYS: [&str; 2] = ["expect", "known"];

/// A cell is the scenario with one combination of the matrix's values merged in.
pub struct Cell {
    /// This ends the cell's name, as in `[volumes.data.fs=xfs]`. Without a matrix it is empty.
    pub suffix: String,
    pub tree: Node,
}

struct Axis<'a> {
    label: &'a str,
    place: &'a Place,
    path: Vec<String>,
    values: &'a [Node],
}

/// An item of `cells`.
struct Exception<'a> {
    /// Paths, each with the value that a cell must have there.
    conditions: Vec<(Vec<String>, &'a Node)>,
    own: Vec<&'a KeyValue>,
}

/// Applies the matrix and then `sets`. An axis that one of `sets` overrides is left out.
pub fn expand(mut tree: Node, sets: &[Set]) -> Result<Vec<Cell>> {
    let (on_matrix, sets): (Vec<_>, Vec<_>) = sets.iter().partition(|set| set.path[0] == "matrix");
    on_matrix.iter().try_for_each(|set| set.apply(&mut tree))?;
    let matrix = tree.remove("matrix");
    let mut axes = matrix.as_ref().map_or(Ok(Vec::new()), read_axes)?;
    let exceptions = matrix.as_ref().map_or(Ok(Vec::new()), |it| read_exceptions(it, &axes))?;
    axes.retain(|axis| !sets.iter().any(|set| set.replaces(&axis.path)));

    let mut count = 1;
    for axis in &axes {
        count *= axis.values.len();
        if count > MAX_CELLS {
            return Err((axis.place).error(format_args!("a matrix has at most {MAX_CELLS} cells")));
        }
    }
    let cell = |number: usize| {
        let mut tree = tree.clone();
        let (mut labels, mut chosen) = (Vec::new(), Vec::new());
        let mut stride = count;
        for axis in &axes {
            stride /= axis.values.len();
            let value = &axis.values[number / stride % axis.values.len()];
            labels.push(format!("{}={value}", axis.label));
            merge::assign(&mut tree, &axis.path, axis.place, value.clone())?;
            chosen.push((&axis.path, value));
        }
        for entry in own_keys(&exceptions, &chosen, &tree, &sets)? {
            let path = std::slice::from_ref(&entry.key);
            merge::assign(&mut tree, path, &entry.key_place, entry.node.clone())?;
        }
        sets.iter().try_for_each(|set| set.apply(&mut tree))?;
        let suffix = match labels.as_slice() {
            [] => String::new(),
            labels => format!("[{}]", labels.join(",")),
        };
        Ok(Cell { suffix, tree })
    };
    (0..count).map(cell).collect()
}

/// Returns the keys that `cells` gives to the cell with the `chosen` values. For an axis that has
/// been left out, the value that the cell has anyway counts.
fn own_keys<'a>(
    exceptions: &[Exception<'a>],
    chosen: &[(&Vec<String>, &Node)],
    tree: &Node,
    sets: &[&Set],
) -> Result<Vec<&'a KeyValue>> {
    let mut tree = tree.clone();
    sets.iter().try_for_each(|set| set.apply(&mut tree))?;
    let holds = |(path, wanted): &(Vec<String>, &Node)| {
        let of_axis = chosen.iter().find(|(axis, _)| *axis == path).map(|(_, value)| *value);
        let of_tree = || {
            path.iter().try_fold(&tree, |node, step| match &node.value {
                Value::List(items) => items.get(step.parse::<usize>().ok()?),
                _ => Some(&node.entry(step)?.node),
            })
        };
        of_axis.or_else(of_tree).is_some_and(|value| value.to_string() == wanted.to_string())
    };
    let fitting = exceptions.iter().filter(|it| it.conditions.iter().all(holds));
    Ok(fitting.flat_map(|it| it.own.iter().copied()).collect())
}

fn read_exceptions<'a>(matrix: &'a Node, axes: &[Axis<'_>]) -> Result<Vec<Exception<'a>>> {
    let Some(cells) = matrix.get(&[CELLS]) else { return Ok(Vec::new()) };
    let Value::List(items) = &cells.value else {
        return Err(cells.mismatch("a list such as [{volumes.data.fs: xfs, expect: violation}]"));
    };
    items.iter().map(|item| read_exception(item, matrix, axes)).collect()
}

fn read_exception<'a>(item: &'a Node, matrix: &Node, axes: &[Axis<'_>]) -> Result<Exception<'a>> {
    let (own, conditions): (Vec<_>, Vec<_>) =
        item.entries().iter().partition(|entry| OWN_KEYS.contains(&&*entry.key));
    let read_condition = |entry: &'a KeyValue| {
        let (place, value) = (&entry.key_place, entry.node.to_string());
        let path = parse_path(&entry.key, place)?;
        match axes.iter().find(|axis| axis.path == path) {
            // Another file, or a `--set`, may have narrowed the axis or deleted it.
            Some(axis) if !Arc::ptr_eq(&axis.values[0].place.source, &place.source) => {}
            None if matrix.entry(&entry.key).is_some() => {}
            Some(axis) => {
                let values: Vec<String> = axis.values.iter().map(Node::to_string).collect();
                if !values.contains(&value) {
                    let cause = format!("the axis `{}` has no value `{value}`", axis.label);
                    return Err(entry.node.place.error(cause).choose_from(&value, &values));
                }
            }
            None => {
                let valid: Vec<&str> = axes.iter().map(|axis| axis.label).chain(OWN_KEYS).collect();
                let cause = format!("`{}` is not an axis of this matrix", entry.key);
                return Err(place.error(cause).choose_from(&entry.key, &valid));
            }
        }
        Ok((path, &entry.node))
    };
    let conditions = conditions.into_iter().map(read_condition).collect::<Result<Vec<_>>>()?;
    if own.is_empty() || conditions.is_empty() {
        return Err((item.place)
            .error("an item of `cells` needs the value of an axis, and `expect` or `known`")
            .note("as in {volumes.data.fs: xfs, expect: violation}"));
    }
    Ok(Exception { conditions, own })
}

fn read_axes(matrix: &Node) -> Result<Vec<Axis<'_>>> {
    let Value::Map(entries) = &matrix.value else {
        return Err(matrix.mismatch("a map such as {volumes.data.fs: [ext4, xfs]}"));
    };
    let axes = entries.iter().filter(|entry| !entry.node.is_null() && entry.key != CELLS);
    axes.map(read_axis).collect()
}

fn read_axis(entry: &KeyValue) -> Result<Axis<'_>> {
    let place = &entry.key_place;
    let path = parse_path(&entry.key, place)?;
    if ["name", "extends", "matrix"].contains(&path[0].as_str()) {
        return Err(place.error(format_args!("a matrix cannot vary `{}`", path[0])));
    }
    let values = match &entry.node.value {
        Value::List(values) if values.is_empty() => {
            return Err(place.error("this axis has no values, so nothing would run"));
        }
        Value::List(values) => values.as_slice(),
        Value::Text(_) => std::slice::from_ref(&entry.node),
        _ => {
            return Err((entry.node.mismatch("a list of values"))
                .note("a matrix's keys are dotted paths, as in volumes.data.fs"));
        }
    };
    let mut seen = std::collections::BTreeSet::new();
    if let Some(repeat) = values.iter().find(|value| !seen.insert(value.to_string())) {
        return Err((repeat.place).error(format_args!("this axis has `{repeat}` twice")));
    }
    Ok(Axis { label: &entry.key, place, path, values })
}
