//! Finding the files that a target's error names.

use std::collections::BTreeSet;

use crashfarm_core::Violation;

pub fn error_text(violation: &Violation) -> String {
    format!("{}\n{}", violation.summary, violation.detail)
}

/// Returns the paths that a text names, in full or by an ending that no other path shares.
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
