//! Merges later values into earlier ones.
//!
//! Maps merge. Any other value replaces the earlier one, and so does another kind of target,
//! workload or fault. `extends`, `matrix` and `--set` all use this module, so that they agree.

use super::error::{Place, Result};
use super::tree::{Node, Value};

/// Tells whether the map at `path` holds one choice out of several.
fn is_one_of(path: &[String]) -> bool {
    match path {
        [key] => key == "target" || key == "workload",
        [key, _index] => key == "faults",
        _ => false,
    }
}

/// Tells whether `path` holds a list that is empty by default.
fn is_list(path: &[String]) -> bool {
    let path = Vec::from_iter(path.iter().map(String::as_str));
    matches!(
        path[..],
        ["faults" | "steps" | "known" | "secrets"]
            | ["guest", "programs"]
            | ["workload", _, "files"]
    )
}

/// Merges `over` into the value at `path`, and creates missing maps on the way. `place` is where
/// the path was written.
pub fn assign(root: &mut Node, path: &[String], place: &Place, over: Node) -> Result<()> {
    let mut node = root;
    for (depth, step) in path.iter().enumerate() {
        let here = &path[..depth];
        if node.is_null() && is_list(here) {
            *node = Node::new(place, Value::List(Vec::new()));
        }
        let deletes = over.is_null() && depth + 1 == path.len();
        if let Value::List(items) = &mut node.value {
            let index = step.parse().ok().filter(|index| *index <= items.len());
            let index = index.ok_or_else(|| {
                place.error(format_args!(
                    "`{}` is a list of {}, so `{step}` must be an index from 0 to {1}",
                    here.join("."),
                    items.len(),
                ))
            })?;
            if index == items.len() {
                items.push(Node::new(place, Value::NULL));
            }
            if deletes {
                items.remove(index);
                return Ok(());
            }
        } else if is_one_of(here) && !deletes {
            drop_other_choices(node, step);
        }
        node = child(node, step, place);
    }
    merge_at(node, over, &mut path.to_vec());
    Ok(())
}

fn child<'a>(node: &'a mut Node, step: &str, place: &Place) -> &'a mut Node {
    match (step.parse::<usize>(), matches!(node.value, Value::List(_))) {
        (Ok(index), true) => match &mut node.value {
            Value::List(items) => &mut items[index],
            _ => unreachable!("it was just seen to be a list"),
        },
        _ => node.slot(step, place),
    }
}

/// Merges a whole file into the one that it extends.
pub fn merge(base: &mut Node, over: Node) {
    merge_at(base, over, &mut Vec::new());
}

fn merge_at(base: &mut Node, mut over: Node, path: &mut Vec<String>) {
    if is_list(path) && matches!(over.value, Value::Text(_)) {
        over.value = Value::List(vec![over.clone()]);
    }
    if is_one_of(path) {
        expand_bare_choice(&mut over);
        if let Some(choice) = over.entries().iter().find(|entry| !entry.node.is_null()) {
            drop_other_choices(base, &choice.key);
        }
    }
    let mut descend = |base: &mut Node, over, step| {
        path.push(step);
        merge_at(base, over, path);
        path.pop();
    };
    match over.value {
        Value::Map(entries) => {
            if !matches!(base.value, Value::Map(_)) {
                base.value = Value::EMPTY_MAP;
            }
            for entry in entries {
                descend(base.slot(&entry.key, &entry.key_place), entry.node, entry.key);
            }
        }
        Value::List(items) => {
            let items = items.into_iter().enumerate().map(|(index, item)| {
                let mut fresh = Node::new(&item.place, Value::NULL);
                descend(&mut fresh, item, index.to_string());
                fresh
            });
            base.value = Value::List(items.collect());
        }
        scalar => base.value = scalar,
    }
    base.place = over.place;
}

fn drop_other_choices(one_of: &mut Node, choice: &str) {
    if let Value::Map(entries) = &mut one_of.value {
        entries.retain(|entry| entry.key == choice);
    }
}

/// Rewrites `postgres`, or a lone `postgres:` with nothing after it, as `postgres: {}`.
fn expand_bare_choice(one_of: &mut Node) {
    let (choice, place) = match (&one_of.value, one_of.entries()) {
        (Value::Text(word), _) => (word.clone(), one_of.place.clone()),
        (_, [only]) if matches!(only.node.value, Value::Null { blank: true }) => {
            (only.key.clone(), only.key_place.clone())
        }
        _ => return,
    };
    *one_of.slot(&choice, &place) = Node::new(&place, Value::EMPTY_MAP);
}
