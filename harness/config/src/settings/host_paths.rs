//! Checks of the host paths that a scenario names.

use std::fs;
use std::path::Path;

use crate::yaml::{Error, Result};

/// Checks that the path is a file or a folder that can be read.
pub fn check_path(path: &Path) -> Result<()> {
    let shown = path.display();
    let unreadable = |error| Error::new(format_args!("cannot read {shown}: {error}"));
    match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => {
            fs::File::open(path).map(drop).map_err(unreadable)
        }
        Ok(_) => Err(Error::new(format_args!("{shown} is neither a file nor a folder"))),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let mut neighbours = names_in(path.parent().unwrap_or(path));
            neighbours.retain(|neighbour| *neighbour != name);
            Err(Error::new(format_args!("{shown} does not exist")).suggest(&name, &neighbours))
        }
        Err(error) => Err(unreadable(error)),
    }
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
