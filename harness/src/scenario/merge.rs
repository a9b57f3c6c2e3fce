//! Lays later values over earlier ones.
//!
//! Maps merge and all else replaces, as does a different choice under a "one of". `extends`,
//! `matrix` and `--set` all come through here, so that they agree.

use super::error::{Place, Result};
use super::tree::{Node, Value};

/// Whether the map at `path` holds one choice out of several.
fn is_one_of(path: &[String]) -> bool {
    match path {
        [key] => key == "target" || key == "workload",
        [key, _index] => key == "faults",
        _ => false,
    }
}

/// Whether `path` holds a list that is empty by default.
fn is_list(path: &[String]) -> bool {
    let lists = ["faults", "steps", "guest.programs", "workload.sql.files"];
    lists.contains(&path.join(".").as_str())
}

/// Lays `over` on the value at `path`, making the maps on the way. `place` is where the path
/// was written.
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
            choose(node, step);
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

/// Lays a whole file over the one that it extends.
pub fn merge(base: &mut Node, over: Node) {
    merge_at(base, over, &mut Vec::new());
}

fn merge_at(base: &mut Node, mut over: Node, path: &mut Vec<String>) {
    if is_list(path) && matches!(over.value, Value::Text(_)) {
        over.value = Value::List(vec![over.clone()]);
    }
    if is_one_of(path) {
        spell_out_choice(&mut over);
        if let Some(choice) = over.entries().iter().find(|entry| !entry.node.is_null()) {
            choose(base, &choice.key);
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

/// Drops every other choice.
fn choose(one_of: &mut Node, choice: &str) {
    if let Value::Map(entries) = &mut one_of.value {
        entries.retain(|entry| entry.key == choice);
    }
}

/// `postgres`, and a lone `postgres:` with nothing after it, both mean `postgres: {}`.
fn spell_out_choice(one_of: &mut Node) {
    let (choice, place) = match (&one_of.value, one_of.entries()) {
        (Value::Text(word), _) => (word.clone(), one_of.place.clone()),
        (_, [only]) if matches!(only.node.value, Value::Null { blank: true }) => {
            (only.key.clone(), only.key_place.clone())
        }
        _ => return,
    };
    *one_of.slot(&choice, &place) = Node::new(&place, Value::EMPTY_MAP);
}
