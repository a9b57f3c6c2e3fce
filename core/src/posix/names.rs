//! Telling the names that a program always uses from those that it makes up.
//!
//! Numbers show in the spelling. A random name need not, so it is known by a second recording, which
//! has another name in its place.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::{Level, MadeUpNames};
use super::recording::CallRecording;
use crate::text::{is_byte, pattern};

/// A name of another length takes the place of one only if this many do, as with made-up words.
const COUNTERPARTS_MIN: usize = 3;

/// The names in the paths that a recording's calls change, as the user knows those.
fn names_in(recording: &CallRecording) -> BTreeMap<Level, BTreeSet<String>> {
    let mut names: BTreeMap<Level, BTreeSet<String>> = BTreeMap::new();
    for call in recording.changes.iter().map(|change| recording.call(change.at)) {
        for (depth, name) in recording.known_path(call).split('/').enumerate() {
            names.entry((call.volume, depth)).or_default().insert(name.to_owned());
        }
    }
    names
}

/// The names of one level that the other recording has and ours lacks.
struct Counterparts {
    /// For each length: whether one of them has a pattern that ours lacks too.
    lengths: BTreeMap<usize, bool>,
    new_patterns: BTreeSet<String>,
    has_byte: bool,
}

impl Counterparts {
    fn of(ours: &BTreeSet<String>, theirs: &BTreeSet<String>) -> Counterparts {
        let patterns: BTreeSet<String> = ours.iter().map(|it| pattern(it)).collect();
        let (lengths, new_patterns, has_byte) = Default::default();
        let mut all = Counterparts { lengths, new_patterns, has_byte };
        for name in theirs.difference(ours) {
            let new_pattern = Some(pattern(name)).filter(|it| !patterns.contains(it));
            *all.lengths.entry(name.len()).or_default() |= new_pattern.is_some();
            all.new_patterns.extend(new_pattern);
            all.has_byte |= is_byte(name) && name.parse::<u8>().is_err();
        }
        all
    }
}

/// The names that a program has made up. `other` is a recording of the same scenario with another seed.
pub fn made_up(recording: &CallRecording, other: &CallRecording) -> MadeUpNames {
    let (mut all, mut others) = (names_in(recording), names_in(other));
    for (level, ours) in &mut all {
        let theirs = others.remove(level).unwrap_or_default();
        let their_patterns: BTreeSet<String> = theirs.iter().map(|it| pattern(it)).collect();
        let counterparts = Counterparts::of(ours, &theirs);
        let are_words = counterparts.new_patterns.len() >= COUNTERPARTS_MIN;
        ours.retain(|name| match counterparts.lengths.get(&name.len()) {
            // So short a name comes again by chance.
            _ if is_byte(name) => counterparts.has_byte,
            _ if theirs.contains(name) => false,
            Some(true) => true,
            alike => (alike.is_some() || are_words) && !their_patterns.contains(&pattern(name)),
        });
    }
    MadeUpNames(all)
}
