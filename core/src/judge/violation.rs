//! A way in which a crash state breaks the promise, with the evidence.

use crate::text;
use crate::words::Kind;

/// A violation lists this many rows, and counts the rest.
const DIFFERENCES_MAX: usize = 200;
/// How many are displayed, unless the format has a precision.
const DIFFERENCES_SHOWN: usize = 4;

/// One way in which a state breaks the promise.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub kind: Kind,
    /// One line.
    pub summary: String,
    /// What the target printed, when that is the evidence.
    pub detail: String,
    pub differences: Vec<Difference>,
    /// How many rows differ, listed or not.
    pub difference_count: usize,
    /// Whether it showed only once the recovered target was given more writes.
    pub needs_more_writes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub key: String,
    /// `None` means absent.
    pub expected: Option<String>,
    pub found: Option<String>,
    /// The operation in question, as an index into the history.
    pub op: Option<usize>,
}

impl Violation {
    pub fn new(kind: Kind, summary: impl Into<String>, detail: impl Into<String>) -> Violation {
        Violation {
            kind,
            summary: summary.into(),
            detail: text::without_colours(&detail.into()),
            differences: Vec::new(),
            difference_count: 0,
            needs_more_writes: false,
        }
    }

    /// Marks it as one that showed only when the recovered target was given more writes. Those are
    /// not in the history, which has `known_ops` operations.
    pub fn after_more_writes(mut self, known_ops: usize) -> Violation {
        self.summary.insert_str(0, "when written to after recovery: ");
        self.needs_more_writes = true;
        self.differences.iter_mut().for_each(|row| row.op = row.op.filter(|&op| op < known_ops));
        self
    }

    /// What `Display` shows, with no line end after it.
    pub fn text(&self) -> String {
        self.to_string().trim_end().to_owned()
    }

    pub fn with_differences(
        mut self,
        differences: impl IntoIterator<Item = Difference, IntoIter: ExactSizeIterator>,
    ) -> Violation {
        let differences = differences.into_iter();
        self.difference_count = differences.len();
        self.differences = differences.take(DIFFERENCES_MAX).collect();
        self
    }
}

impl Difference {
    fn in_words(&self, kind: Kind) -> String {
        let quoted = |value: &str| format!("{:?}", text::excerpt(value));
        let expected = match &self.expected {
            Some(value) => format!("expected {}", quoted(value)),
            // A write of it may have been under way.
            None if kind == Kind::Phantom && self.op.is_none() => {
                "expected a whole value or none".to_owned()
            }
            None => "expected to be absent".to_owned(),
        };
        match self.found.as_deref() {
            None => format!("{expected}, but it is missing"),
            Some("") => format!("{expected}, but it is empty"),
            Some(value) => format!("{expected}, found {}", quoted(value)),
        }
    }
}

/// The summary, the evidence, and the first rows that differ.
impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let most = f.precision().unwrap_or(DIFFERENCES_SHOWN);
        writeln!(f, "{}", self.summary)?;
        write!(f, "{}", text::indent(&self.detail, 2))?;
        for row in self.differences.iter().take(most) {
            writeln!(f, "  {}: {}", text::one_line(&row.key), row.in_words(self.kind))?;
        }
        match self.difference_count.saturating_sub(self.differences.len().min(most)) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}
