//! Which files a target speaks of when it fails.

use std::collections::BTreeSet;

use crashfarm_core::Violation;

pub fn complaint(violation: &Violation) -> String {
    format!("{}\n{}", violation.summary, violation.detail)
}

/// Those of the paths that a text speaks of: whole, or by an ending that no other one shares.
pub fn mentioned<'a>(text: &str, paths: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let words = text.split(|letter: char| letter.is_whitespace() || "\"'`():,;".contains(letter));
    let words = words.map(|word| word.trim_end_matches('.').trim_start_matches("./"));
    let named = words.filter(|word| word.contains(['/', '.'])).filter_map(|word| {
        let ending = format!("/{word}");
        let mut fitting = paths.iter().filter(|path| **path == word || path.ends_with(&ending));
        fitting.next().filter(|_| fitting.next().is_none())
    });
    named.copied().collect()
}
