//! The names in a results folder.

use std::path::Path;

pub const JOURNAL: &str = "journal.jsonl";
pub const SUMMARY: &str = "summary.json";
/// The reports, the smallest first: the disk may be nearly full when they are written.
pub const REPORTS: [&str; 3] = ["summary.md", "junit.xml", "report.html"];
pub const DETAILS: &str = "details";
/// A workload's output lies beside the details of its run, with this ending.
pub const OUTPUT_EXTENSION: &str = "log";
/// Where folders go that were not given a path.
pub const DEFAULT_PARENT: &str = "results";

/// The files at the top of the folder.
pub fn top_files() -> impl Iterator<Item = &'static str> {
    [JOURNAL, SUMMARY].into_iter().chain(REPORTS)
}

/// Returns the folder that a path means: its parent if it is a file with one of these names, and
/// otherwise the path itself.
pub fn folder_of<'a>(path: &Path, mut names: impl Iterator<Item = &'a str>) -> &Path {
    let is_named = path.is_file() && names.any(|name| path.ends_with(name));
    match path.parent().filter(|_| is_named) {
        Some(parent) if parent == Path::new("") => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}

/// A scenario's name, made fit for a file.
pub fn file_name(name: &str) -> String {
    let words =
        name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").chars().take(60).collect()
}
