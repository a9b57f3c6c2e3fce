//! YAML as people type it, read into a tree that remembers where each value came from.
//!
//! Trees can be merged, changed by `--set` and multiplied by a `matrix`, and an error still points
//! at the file, line and column that supplied the value.

mod de;
mod error;
pub mod matrix;
pub mod merge;
pub mod parse;
mod set;
pub mod text;
mod tree;
mod values;

pub use error::{Error, Place, Result, Source};
pub use set::Set;
pub use tree::{Cursor, Node, Value};
pub use values::{Size, SizeRange, Span, Word};
