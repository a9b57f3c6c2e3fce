//! Catches a misspelt PostgreSQL setting before a guest boots.
//!
//! The server is not run, since validating a file must not execute what the file names. A name
//! is refused only when it occurs nowhere in the server's binary, so a valid one always passes,
//! in every version and in patched builds.

use std::fs;
use std::path::Path;

use super::Postgres;
use super::error::Result;
use super::tree::Cursor;

pub fn check(config: &Postgres, bindir: &Path, at: &Cursor) -> Result<()> {
    // A name with a dot belongs to an extension, which the server does not know either.
    let mut names = config.settings.keys().filter(|name| !name.contains('.')).peekable();
    if names.peek().is_none() {
        return Ok(());
    }
    let mut binary = fs::read(bindir.join("postgres")).unwrap_or_default();
    binary.make_ascii_lowercase();
    // The linker lets a string share the tail of a longer one, so only the end is matched.
    let holds = |name: &str| {
        let name = name.to_ascii_lowercase();
        binary.split(|byte| *byte == 0).any(|text| text.ends_with(name.as_bytes()))
    };
    let is_wrapper = !holds("full_page_writes");
    match names.find(|name| !is_wrapper && !holds(name)) {
        Some(name) => Err((at.at(name).key().error("this PostgreSQL has no such setting"))
            .suggest(name, &documented_names(bindir))),
        None => Ok(()),
    }
}

/// The settings in the installation's sample configuration, if that can be found.
fn documented_names(bindir: &Path) -> Vec<String> {
    let home = bindir.parent().unwrap_or(bindir);
    let debian = Path::new("/usr/share/postgresql").join(home.file_name().unwrap_or_default());
    let sample = [home.join("share"), home.join("share/postgresql"), debian]
        .iter()
        .find_map(|share| fs::read_to_string(share.join("postgresql.conf.sample")).ok());
    let name = |line: &str| {
        let (name, _) = line.trim_start_matches('#').split_once(" = ")?;
        (!name.contains(char::is_whitespace)).then(|| name.to_owned())
    };
    sample.unwrap_or_default().lines().filter_map(name).collect()
}
