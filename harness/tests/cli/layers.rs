//! Imports run one way, and the core has no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The folder of each crate, from that of this one.
const CRATES: [&str; 9] = [
    ".",
    "config",
    "machine",
    "scenario",
    "engine",
    "results",
    "../core",
    "../guest-image/builder",
    "../guest-image/agent",
];

fn source_folder(of: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(of).join("src")
}

/// Each source file below `path` with its code, less comments and tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.file_stem() == Some("tests".as_ref()) {
        return Vec::new();
    }
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let text = (path.extension() == Some("rs".as_ref())).then(|| fs::read_to_string(path).unwrap());
    let code = |text: String| {
        let lines = text.lines().take_while(|line| !line.ends_with("mod tests {"));
        lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
    };
    Vec::from_iter(text.map(|text| (path.to_owned(), code(text))))
}

/// The names that follow `prefix` in some code, those in a `{...}` list included.
fn names_after<'a>(prefix: &str, code: &'a str) -> BTreeSet<&'a str> {
    let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let names = code.split(prefix).skip(1).flat_map(|rest| {
        let list = rest.strip_prefix('{').and_then(|list| list.split(';').next());
        list.unwrap_or(rest).split(is_separator).take(if list.is_some() { usize::MAX } else { 1 })
    });
    names.collect()
}

/// The part of the tree at `dir` that a file belongs to: its top folder, or itself.
fn part_of<'a>(file: &'a Path, dir: &Path) -> &'a str {
    let first = file.strip_prefix(dir).unwrap().iter().next().unwrap();
    first.to_str().unwrap().trim_end_matches(".rs")
}

/// The parts that are left once those that use no remaining part have been taken away.
fn in_circles(mut uses: BTreeMap<&str, BTreeSet<&str>>) -> Vec<String> {
    let is_leaf = |part: &str, all: &BTreeMap<_, BTreeSet<&str>>| {
        all[part].iter().all(|used| *used == part || !all.contains_key(used))
    };
    while let Some(leaf) = uses.keys().copied().find(|part| is_leaf(part, &uses)) {
        uses.remove(leaf);
    }
    uses.into_keys().map(str::to_owned).collect()
}

/// Methods need no import, so a type that has them everywhere would hide circles.
#[test]
fn no_type_has_methods_in_more_than_two_files() {
    for folder in CRATES {
        let mut files: BTreeMap<String, BTreeSet<PathBuf>> = BTreeMap::new();
        for (file, code) in sources(&source_folder(folder)) {
            let heads =
                code.lines().filter(|line| line.starts_with("impl") && !line.contains(" for "));
            for name in heads.filter_map(|head| {
                head.split([' ', '<']).find(|it| {
                    it.len() > 2
                        && it.starts_with(char::is_uppercase)
                        && !head.contains(&format!(": {it}"))
                })
            }) {
                files.entry(name.to_owned()).or_default().insert(file.clone());
            }
        }
        assert!(!files.is_empty(), "{folder}");
        files.retain(|_, files| files.len() > 2);
        assert_eq!(files, BTreeMap::new());
    }
}

#[test]
fn no_folder_has_a_circle_of_imports() {
    let all = CRATES.map(|it| sources(&source_folder(it))).concat();
    for folder in all.iter().map(|(file, _)| file.parent().unwrap()).collect::<BTreeSet<_>>() {
        let is_top = folder.ends_with("src");
        let mut uses: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (file, code) in all.iter().filter(|(file, _)| file.starts_with(folder)) {
            if is_top || file.parent() == Some(folder) {
                let used = names_after(if is_top { "crate::" } else { "super::" }, code);
                uses.entry(part_of(file, folder)).or_default().extend(used);
            }
        }
        assert_eq!(in_circles(uses), [""; 0], "in {}", folder.display());
    }
    let circle = BTreeMap::from([("a", ["b"].into()), ("b", ["a"].into()), ("c", [].into())]);
    assert_eq!(in_circles(circle), ["a", "b"]);
}

#[test]
fn the_core_has_no_files_sockets_threads_or_clock() {
    let core = sources(&source_folder("../core"));
    assert!(core.len() > 20);
    for (file, code) in core {
        for banned in ["fs", "net", "os", "process", "thread", "env"] {
            assert!(
                !names_after("std::", &code).contains(banned),
                "{} uses {banned}",
                file.display()
            );
        }
        for banned in ["Instant", "SystemTime", "println!", "rand::rng", "stdout"] {
            assert!(!code.contains(banned), "{} uses {banned}", file.display());
        }
    }
}
