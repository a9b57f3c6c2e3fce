//! Turns a merged tree into a `Scenario`: host paths become absolute, spellings become one, and
//! the defaults that depend on other keys are filled in.
//!
//! Nothing here looks at the host's files. Resolving a resolved scenario changes nothing.

use std::path::{Component, Path, PathBuf};

use crashfarm_config::settings::{Crash, Filesystem, Guest, Volume};
use crashfarm_config::yaml::{Node, Place, Result, Size, Source, Value};
use serde::Deserialize;

use super::model::Scenario;
use crate::target::Member;

pub fn resolve(tree: &mut Node) -> Result<Scenario> {
    // The first reading only tells which target and workload there are, and so their host paths.
    anchor_host_paths(Scenario::deserialize(&*tree)?, tree)?;
    let mut scenario = Scenario::deserialize(&*tree)?;
    scenario.description = scenario.description.split_whitespace().collect::<Vec<_>>().join(" ");
    add_default_volumes(&mut scenario, tree)?;
    // A finding's disks have the size that they were recorded with.
    if !matches!(*tree.place.source, Source::Stored) {
        add_room_to_grow(&mut scenario);
    }

    if tree.get(&["crash", "unflushed"]).is_none() {
        scenario.crash.unflushed = Crash::defaults(scenario.crash.by).unflushed;
    }
    scenario.target.normalize();
    scenario.workload.normalize();
    Ok(scenario)
}

fn add_default_volumes(scenario: &mut Scenario, tree: &Node) -> Result<()> {
    let written = tree.get(&["volumes"]).map_or(&[][..], Node::entries);
    let wal = scenario.target.abilities().wal_volume.filter(|name| *name == "wal");
    for name in ["data"].into_iter().chain(wal) {
        if written.iter().all(|entry| entry.key != name) {
            // One `fs: posix` is enough for a database, whose other volume is not written out.
            let volume = match scenario.volumes.values().find(|it| it.fs == Filesystem::Posix) {
                Some(&Volume { fs, fsync_saves_name, ordered_appends, sector_size, .. }) => {
                    Volume {
                        fs,
                        fsync_saves_name,
                        ordered_appends,
                        sector_size,
                        ..Volume::default()
                    }
                }
                None => Volume::default(),
            };
            scenario.volumes.insert(name.into(), volume);
        }
    }
    // The members of a cluster each get what the scenario says of `data`.
    if let Some(count) = scenario.target.member_count()
        && let Some(shared) = scenario.volumes.remove("data")
    {
        for name in (1..=count).map(Member::volume) {
            scenario.volumes.entry(name).or_insert_with(|| shared.clone());
        }
    }
    // `logs:` with nothing after it is null to YAML, but its author may well want a volume.
    let unclear = written.iter().find(|entry| {
        matches!(entry.node.value, Value::Null { blank: true })
            && entry.key != "data"
            && entry.key != "wal"
    });
    unclear.map_or(Ok(()), |entry| {
        Err(entry.key_place.error(format_args!(
            "write `{0}: {{}}` for a volume with the defaults, or `{0}: null` to delete it",
            entry.key
        )))
    })
}

fn add_room_to_grow(scenario: &mut Scenario) {
    for name in scenario.faults.iter().filter(|it| it.grows_volume()).filter_map(|it| it.volume()) {
        if let Some(volume) = scenario.volumes.get_mut(name) {
            volume.disk_size.get_or_insert(Size(volume.size.0.saturating_mul(2)));
        }
    }
}

/// Makes each host path absolute, relative to the source that wrote it.
fn anchor_host_paths(mut scenario: Scenario, tree: &mut Node) -> Result<()> {
    let (target, workload) = (scenario.target.name(), scenario.workload.name());
    let mut fields = vec![vec!["guest", "files"]];
    fields.extend(scenario.target.host_folder().map(|(key, _)| vec!["target", target, key]));
    fields.extend(scenario.workload.host_key().map(|key| vec!["workload", workload, key]));
    for keys in fields {
        tree.get_mut(&keys).map(|node| anchor_all(node, |_| true)).transpose()?;
    }
    let rootfs = tree.get_mut(&["guest", "rootfs"]);
    rootfs.map(|node| anchor_all(node, |rootfs| rootfs != Guest::HOST_ROOT)).transpose()?;
    let programs = tree.get_mut(&["guest", "programs"]);
    programs.map_or(Ok(()), |node| anchor_all(node, |program| program.contains('/')))
}

fn anchor_all(node: &mut Node, is_path: fn(&str) -> bool) -> Result<()> {
    match &mut node.value {
        Value::Text(text) if is_path(text) => *text = anchor(text, &node.place)?,
        Value::List(items) => items.iter_mut().try_for_each(|item| anchor_all(item, is_path))?,
        Value::Map(entries) => {
            (entries.iter_mut()).try_for_each(|entry| anchor_all(&mut entry.node, is_path))?;
        }
        _ => {}
    }
    Ok(())
}

fn anchor(typed: &str, place: &Place) -> Result<String> {
    if typed.is_empty() {
        return Err(place.error("a host path cannot be empty"));
    }
    let mut path = match &*place.source {
        Source::Stored if Path::new(typed).is_absolute() => return Ok(typed.into()),
        Source::Stored => {
            return Err(place.error(format_args!("the host path `{typed}` is not absolute")));
        }
        Source::File { folder: Some(folder), .. } => folder.clone(),
        _ => std::env::current_dir().map_err(|error| {
            place.error(format_args!("cannot find the current folder: {error}"))
        })?,
    };
    // The folder holds no symbolic link, so a leading `..` can be taken at its word. Links in the
    // rest stay: a virtual environment's `python` is one, and works only under its own path.
    let relative = expand_home(typed);
    let mut parts = relative.components().filter(|part| *part != Component::CurDir).peekable();
    while parts.next_if_eq(&Component::ParentDir).is_some() {
        path.pop();
    }
    path.extend(parts);
    (path.into_os_string().into_string())
        .map_err(|path| place.error(format_args!("the path {} is not valid UTF-8", path.display())))
}

/// Reads a leading `~/` as the shell would.
pub fn expand_home(typed: &str) -> PathBuf {
    match (typed.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => typed.into(),
    }
}
