//! Expands a `matrix` into its cells.
//!
//! Cells come in the order of the file, with the last axis changing fastest. They are counted
//! before any is made.

use super::error::{Place, Result};
use super::merge;
use super::set::{Set, parse_path};
use super::tree::{KeyValue, Node, Value};

const MAX_CELLS: usize = 256;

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

/// Applies the matrix and then `sets`. An axis that one of `sets` overrides is left out.
pub fn expand(mut tree: Node, sets: &[Set]) -> Result<Vec<Cell>> {
    let (on_matrix, sets): (Vec<_>, Vec<_>) = sets.iter().partition(|set| set.path[0] == "matrix");
    on_matrix.iter().try_for_each(|set| set.apply(&mut tree))?;
    let matrix = tree.remove("matrix");
    let mut axes = matrix.as_ref().map_or(Ok(Vec::new()), read_axes)?;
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
        let mut labels = Vec::new();
        let mut stride = count;
        for axis in &axes {
            stride /= axis.values.len();
            let value = &axis.values[number / stride % axis.values.len()];
            labels.push(format!("{}={value}", axis.label));
            merge::assign(&mut tree, &axis.path, axis.place, value.clone())?;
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

fn read_axes(matrix: &Node) -> Result<Vec<Axis<'_>>> {
    let Value::Map(entries) = &matrix.value else {
        return Err(matrix.mismatch("a map such as {volumes.data.fs: [ext4, xfs]}"));
    };
    let non_null = entries.iter().filter(|entry| !entry.node.is_null());
    non_null.map(read_axis).collect()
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
