//! Text from guests, made safe to keep and to show.

use std::fmt::Display;

const EXCERPT_CHARS_MAX: usize = 200;
const LISTED_MAX: usize = 5;

/// Formats a number with its noun: "1 row", "2 rows".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    let ending = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// Lists the first few names, each on one line: "a", "a and b", "a, b, c and 4 more".
pub fn list(names: &[impl AsRef<str>]) -> String {
    let mut shown: Vec<String> =
        names.iter().take(LISTED_MAX).map(|it| one_line(it.as_ref())).collect();
    shown.extend((names.len() > LISTED_MAX).then(|| format!("{} more", names.len() - LISTED_MAX)));
    match shown.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => shown.concat(),
    }
}

/// Decodes bytes, with `\xff` for those that are not UTF-8, so that different bytes stay different.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// Spells out the characters that would steer a terminal. Line ends and tabs stay.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || character.is_control() && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_unicode());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Removes the sequences that set colours and styles, such as `ESC [1;31m`.
pub fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .trim_start_matches(|it: char| it.is_ascii_digit() || it == ';')
            .strip_prefix('m')
        {
            Some(rest) => plain += rest,
            None => plain.extend(["\x1b[", piece]),
        }
    }
    plain
}

/// Makes a name safe to print. A line end in it could otherwise forge a line.
pub fn one_line(name: &str) -> String {
    printable(&excerpt(name)).replace('\n', "\\n")
}

/// Returns the start of a line that may be very long.
pub fn excerpt(line: &str) -> String {
    match line.char_indices().nth(EXCERPT_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

/// The first line of a text, cut short.
pub fn first_line(text: &str) -> String {
    excerpt(text.lines().next().unwrap_or_default())
}

/// Returns the last lines of a text that are not blank, each cut short.
pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(count)..];
    last.iter().map(|line| excerpt(line)).collect::<Vec<_>>().join("\n")
}

pub fn indent(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}\n", "")).collect()
}

/// A path with `#` for each word that holds a digit or is part of a UUID, and for each folder that is
/// named by one byte in hex, as in a store of hashes.
pub fn pattern(path: &str) -> String {
    let of_part = |part: &str| -> String {
        let letters: Vec<char> = part.chars().collect();
        let words = letters.chunk_by(|one, next| one.is_alphanumeric() && next.is_alphanumeric());
        let has_uuid = letters.windows(UUID_SHAPE.len()).any(is_uuid);
        let is_number = |word: &[char]| {
            word.iter().any(char::is_ascii_digit)
                || has_uuid && word.len() >= 4 && word.iter().all(char::is_ascii_hexdigit)
        };
        words.flat_map(|word| if is_number(word) { &['#'] } else { word }).collect()
    };
    let mut parts: Vec<&str> = path.split('/').collect();
    parts.iter_mut().rev().skip(1).filter(|part| is_byte(part)).for_each(|part| *part = "#");
    parts.into_iter().map(of_part).collect::<Vec<_>>().join("/")
}

/// The pattern of paths that all have the same one, with the names that they share left as they are.
pub fn shared_pattern(paths: &[String]) -> String {
    let of_first = pattern(&paths[0]);
    let parts = paths[0].split('/').zip(of_first.split('/')).enumerate();
    let is_shared = |index, name| paths.iter().all(|it| it.split('/').nth(index) == Some(name));
    let shown =
        parts.map(|(index, (name, hidden))| if is_shared(index, name) { name } else { hidden });
    Vec::from_iter(shown).join("/")
}

/// The path of a file within a volume, as the user knows it. Either part may be empty.
pub fn shown_path(root: &str, within: &str) -> String {
    match (root, within) {
        ("", "") => ".".to_owned(),
        (path, "") | ("", path) => path.to_owned(),
        (root, within) => format!("{root}/{within}"),
    }
}

/// Whether a text names a file, by any path.
pub fn names_file(text: &str, path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_of_name = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
    text.split(|it| !is_of_name(it)).any(|word| word.trim_end_matches('.') == name)
}

const UUID_SHAPE: &str = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

fn is_uuid(letters: &[char]) -> bool {
    letters.iter().map(|&it| if it.is_ascii_hexdigit() { 'x' } else { it }).eq(UUID_SHAPE.chars())
}

/// Whether a name is one byte in hex.
pub fn is_byte(name: &str) -> bool {
    name.len() == 2 && name.chars().all(|it| it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_pattern_hides_only_the_names_that_differ() {
        assert_eq!(shared_pattern(&["db/v2/1.log".into(), "db/v2/2.log".into()]), "db/v2/#.log");
        assert_eq!(shared_pattern(&["ab/1".into(), "cd/1".into()]), "#/1");
    }

    #[test]
    fn escape_sequences_are_spelt_out() {
        assert_eq!(printable("a\x1b[2J\r\n\tb\r"), "a\\u{1b}[2J\n\tb\\u{d}");
    }

    #[test]
    fn colours_are_removed_and_other_sequences_are_not() {
        assert_eq!(without_colours("\x1b[1;31mmad\x1b[m 2m\x1b[2J\x1b["), "mad 2m\x1b[2J\x1b[");
    }

    #[test]
    fn a_uuid_has_one_pattern_though_a_part_of_it_lacks_digits() {
        assert_eq!(
            pattern("feed/s-3f2a9c1e-abcd-4e5f-beef-0123456789ab.db"),
            "feed/s-#-#-#-#-#.db"
        );
        assert_eq!(pattern("feed-1.db"), "feed-#.db");
    }

    #[test]
    fn a_name_cannot_forge_a_line() {
        assert_eq!(one_line("/v/\x1b[2J\nCause: b"), "/v/\\u{1b}[2J\\nCause: b");
    }
}
