//! A way in which a crash state breaks the promise, with the evidence.

use crate::text;
use crate::words::Kind;

/// A violation lists this many rows, and counts the rest.
const DIFFERENCES_MAX: usize = 200;
/// How many are displayed, unless the format has a precision.
const DIFFERENCES_SHOWN: usize = 4;

const AFTER_MORE_WRITES: &str = "when written to after recovery: ";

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
            detail: detail.into(),
            differences: Vec::new(),
            difference_count: 0,
        }
    }

    /// Marks it as one that showed only when the recovered target was given more writes. Those are
    /// not in the history, which has `known_ops` operations.
    pub fn after_more_writes(mut self, known_ops: usize) -> Violation {
        self.summary.insert_str(0, AFTER_MORE_WRITES);
        self.differences.iter_mut().for_each(|row| row.op = row.op.filter(|&op| op < known_ops));
        self
    }

    /// What `Display` shows, with no line end after it.
    pub fn text(&self) -> String {
        self.to_string().trim_end().to_owned()
    }

    pub fn is_after_more_writes(&self) -> bool {
        self.summary.starts_with(AFTER_MORE_WRITES)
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

/// The summary, the evidence, and the first rows that differ.
impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let most = f.precision().unwrap_or(DIFFERENCES_SHOWN);
        writeln!(f, "{}", self.summary)?;
        write!(f, "{}", text::indent(&self.detail, 2))?;
        let show = |value: &Option<String>| {
            value
                .as_deref()
                .map_or("nothing".to_owned(), |value| format!("{:?}", text::excerpt(value)))
        };
        for row in self.differences.iter().take(most) {
            writeln!(
                f,
                "  {}: expected {}, found {}",
                text::excerpt(&row.key),
                show(&row.expected),
                show(&row.found)
            )?;
        }
        match self.difference_count.saturating_sub(self.differences.len().min(most)) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}
