//! Who made a file call.

/// A process, and the place in its own code from which it called.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub process: String,
    /// `None` if the program has no symbols, or its stack could not be followed with certainty.
    pub function: Option<String>,
    /// As in `src/store.c:12`. `None` without debug information.
    pub line: Option<String>,
}
