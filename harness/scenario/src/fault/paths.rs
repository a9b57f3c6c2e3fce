//! The glob by which a fault names files. `*` stays within a folder, and `**` does not.

use crashfarm_config::yaml::{Cursor, Error};
use globset::{GlobBuilder, GlobMatcher};

pub fn matcher(glob: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(glob).literal_separator(true).build()?.compile_matcher())
}

pub fn validate(glob: &str, at: &Cursor) -> Result<(), Error> {
    matcher(glob).map_err(|error| at.error(format_args!("not a valid glob: {}", error.kind())))?;
    at.ensure(
        glob.starts_with(['/', '*', '{']),
        format_args!("the glob is matched against whole guest paths; try `**/{glob}`"),
    )
}
