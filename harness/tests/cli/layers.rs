//! Imports run one way, and the core has no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const HARNESS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
const CORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/src");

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

#[test]
fn a_module_uses_only_those_that_are_listed_before_it() {
    let lib = fs::read_to_string(Path::new(HARNESS).join("lib.rs")).unwrap();
    let layers: Vec<&str> =
        lib.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
    let (mut imports, rank) = (0, |name: &str| layers.iter().position(|layer| *layer == name));
    for (file, code) in sources(Path::new(HARNESS)) {
        let Some(own) = rank(part_of(&file, Path::new(HARNESS))) else { continue };
        for used in names_after("crate::", &code) {
            assert!(rank(used) <= Some(own), "{} uses the later module {used}", file.display());
            imports += 1;
        }
    }
    assert!(imports > 100, "only {imports} imports were seen");
}

#[test]
fn no_folder_has_a_circle_of_imports() {
    let all = [sources(Path::new(HARNESS)), sources(Path::new(CORE))].concat();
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
    let core = sources(Path::new(CORE));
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
