//! Records where a value came from, and reports a mistake in it.
//!
//! Quoted input is escaped and clipped, so that no file can garble or flood the terminal.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use annotate_snippets::{Annotation, AnnotationKind, Level, Renderer, Snippet};

const SHOWN_LINE_CHARS: usize = 100;
const SHOWN_CAUSE_CHARS: usize = 1000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A source is a file, an argument or a finding that gives values to a scenario.
#[derive(Debug)]
pub enum Source {
    /// The values come from a scenario file, which may be a built-in one.
    File {
        label: String,
        text: String,
        /// Host paths in the file are relative to this folder. `None` means the current one.
        folder: Option<PathBuf>,
    },
    /// The values come from the argument of one `--set`.
    Set(String),
    /// The values come from the scenario that is stored in a finding.
    Stored,
    /// The scenario was built in code, and has no text.
    Code,
}

/// A place is a position in a source. Lines and columns count from 1.
#[derive(Clone, Debug)]
pub struct Place {
    pub source: Arc<Source>,
    pub line: usize,
    pub column: usize,
    /// Where in the file the value that starts here is written. Empty if that is not known.
    pub bytes: Range<usize>,
}

impl Place {
    pub fn start_of(source: Source) -> Self {
        Self { source: Arc::new(source), line: 1, column: 1, bytes: 0..0 }
    }

    pub fn moved_to(&self, line: usize, column: usize) -> Self {
        Self { source: self.source.clone(), line, column, bytes: 0..0 }
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error::new(cause).or_at(self)
    }

    /// Returns the source line with a mark under the column, if the source is a file.
    fn excerpt(&self) -> Option<Snippet<'_, Annotation<'_>>> {
        let Source::File { text, .. } = &*self.source else {
            return None;
        };
        let line = text.lines().nth(self.line.saturating_sub(1))?;
        // The renderer lets some control characters through, and clips only by visible width.
        let before = self.column.saturating_sub(1);
        let skipped = before.saturating_sub(SHOWN_LINE_CHARS);
        let left = printable(line.chars().take(before).skip(skipped), SHOWN_LINE_CHARS);
        let right = printable(line.chars().skip(before), SHOWN_LINE_CHARS);
        let mark = AnnotationKind::Primary.span(left.len()..left.len());
        Some(Snippet::source(left + &right).line_start(self.line).annotation(mark))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.source {
            Source::File { label, .. } => {
                let label = printable(label.chars(), SHOWN_CAUSE_CHARS);
                write!(f, "{label}:{}:{}", self.line, self.column)
            }
            Source::Set(argument) => {
                write!(f, "--set {}", printable(argument.chars(), SHOWN_LINE_CHARS))
            }
            Source::Stored => f.write_str("the stored scenario"),
            Source::Code => f.write_str("the scenario"),
        }
    }
}

/// An error says why a scenario is refused, with the position, the source line and the likely fix.
#[derive(Debug)]
pub struct Error {
    place: Option<Place>,
    cause: String,
    notes: Vec<String>,
}

impl Error {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { place: None, cause: cause.to_string(), notes: Vec::new() }
    }

    /// Gives the error a position unless it has one, so the innermost position wins.
    pub fn or_at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    pub fn is_in(&self, source: &Arc<Source>) -> bool {
        (self.place.as_ref()).is_some_and(|place| Arc::ptr_eq(&place.source, source))
    }

    pub fn note(mut self, note: impl fmt::Display) -> Self {
        self.notes.push(note.to_string());
        self
    }

    /// Adds a note with the valid word that is nearest to `typed`, if one is near.
    pub fn suggest(self, typed: &str, valid: &[impl AsRef<str>]) -> Self {
        match nearest(typed, valid) {
            Some(word) => self.note(format_args!("did you mean `{word}`?")),
            None => self,
        }
    }

    /// Adds notes with the nearest valid word and with all valid words.
    pub fn choose_from(self, typed: &str, valid: &[impl AsRef<str>]) -> Self {
        let words: Vec<_> = valid.iter().map(AsRef::as_ref).collect();
        (self.suggest(typed, valid)).note(format_args!("valid here: {}", words.join(", ")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = printable(self.cause.chars(), SHOWN_CAUSE_CHARS);
        let place = self.place.as_ref();
        let title = place.map(|place| format!("{place}: ")).unwrap_or_default() + &cause;
        let notes = self.notes.iter().map(|note| printable(note.chars(), SHOWN_CAUSE_CHARS));
        let report = (Level::ERROR.no_name().primary_title(title))
            .elements(place.and_then(Place::excerpt))
            .elements(notes.map(|note| Level::NOTE.no_name().message(note)));
        f.write_str(&Renderer::plain().term_width(SHOWN_LINE_CHARS).render(&[report]))
    }
}

impl std::error::Error for Error {}

/// Escapes invisible and control characters, and clips the text after `limit` characters.
fn printable(text: impl Iterator<Item = char>, limit: usize) -> String {
    let mut shown = String::new();
    for (count, c) in text.enumerate() {
        if count == limit {
            shown.push_str("...");
            break;
        }
        let zero_width = matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || zero_width || reorders || (c.is_whitespace() && c != ' ') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

fn nearest<'a>(typed: &str, valid: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(SHOWN_LINE_CHARS).collect();
    let score = |word: &str| {
        let word = word.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&typed, &word);
        // `mem` is many edits from `memory`, and still clearly means it.
        let overlaps = word.starts_with(&typed) || typed.starts_with(&word);
        if overlaps { edits.max(0.5) } else { edits }
    };
    let scored = valid.iter().map(|word| (score(word.as_ref()), word.as_ref()));
    let best = scored.rev().max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best.0 >= 0.5).then_some(best.1)
}
