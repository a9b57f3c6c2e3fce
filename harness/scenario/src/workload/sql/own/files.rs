//! The SQL files that a scenario names on the host.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use crashfarm_config::settings::check_path;
use crashfarm_config::yaml::{Cursor, Error};

const FILE_BYTES_MAX: u64 = 32 << 20;

pub struct SqlFile {
    pub name: String,
    pub text: String,
}

/// The files in the order in which they run. A folder stands for its `*.sql` files, by name.
pub fn list(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = path.read_dir().with_context(|| format!("listing {}", path.display()))?;
        let mut inside = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        inside.retain(|file| file.extension() == Some("sql".as_ref()) && !file.is_dir());
        ensure!(!inside.is_empty(), "{} holds no .sql file", path.display());
        inside.sort();
        files.extend(inside);
    }
    Ok(files)
}

pub fn read_all(paths: &[PathBuf]) -> Result<Vec<SqlFile>> {
    let file = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(SqlFile {
            name,
            text: read(path).with_context(|| format!("reading {}", path.display()))?,
        })
    };
    list(paths)?.iter().map(file).collect()
}

fn read(path: &Path) -> Result<String> {
    let advice = "the `sql` workload can run it with \\i, once guest.files has copied it in";
    let meta = fs::metadata(path)?;
    // A FIFO or a device would be read without end.
    ensure!(meta.is_file(), "it is not a regular file");
    ensure!(meta.len() <= FILE_BYTES_MAX, "it is larger than 32 MiB; {advice}");
    let text = String::from_utf8(fs::read(path)?);
    let text = text.ok().with_context(|| format!("it is not UTF-8; {advice}"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Checks that the paths under the key `files` exist, and that `load` has nothing against them.
pub fn check_host<T>(
    paths: &[PathBuf],
    at: &Cursor,
    load: impl FnOnce() -> Result<T>,
) -> Result<(), Error> {
    let at = at.at("files");
    for (index, file) in paths.iter().enumerate() {
        at.at(index).look_up(|| check_path(file))?;
    }
    at.look_up(|| load().map_err(|error| Error::new(format_args!("{error:#}")))).map(drop)
}
