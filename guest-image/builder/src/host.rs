//! Finds and runs the host's programs, and reads its folders.
//!
//! Results are in a fixed order, and every error names the path or the program.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::install_hint::how_to_install;

/// Searched after `PATH`: Debian leaves them off an ordinary user's.
const SBIN: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

/// The absolute path of a program, given its name or a path. Symlinks are not resolved, since a
/// multi-call program goes by the name it was started under.
pub fn find_program(name: &str) -> Result<PathBuf> {
    if name.contains('/') {
        let path = path::absolute(name)?;
        ensure!(path.exists(), "the program {name} does not exist; build it, or correct the path");
        ensure!(path.is_file(), "the program {name} is not a file");
        ensure!(is_executable(&path), "the program {name} is not executable; run chmod +x on it");
        return Ok(path);
    }
    let search = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let folders = env::split_paths(&search).chain(SBIN.map(PathBuf::from));
    if let Some(path) = folders.map(|dir| dir.join(name)).find(|path| is_executable(path)) {
        return Ok(path::absolute(path)?);
    }
    bail!("the program {name} is not on PATH; {}", how_to_install(name))
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

/// Runs a command to its end. A failure carries what it printed on stderr.
pub(crate) fn run(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}): {}", output.status, stderr.trim());
    Ok(output)
}

/// Runs a command that prints one path a line.
pub(crate) fn ask_paths(command: &mut Command) -> Result<Vec<PathBuf>> {
    let stdout = run(command)?.stdout;
    let lines = stdout.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    Ok(lines.map(|line| OsStr::from_bytes(line).into()).collect())
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| cannot_read(path))
}

/// The start of a file: as much as the kernel reads to decide how to run it.
pub(crate) fn head(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(256).read_to_end(&mut bytes))
        .with_context(|| cannot_read(path))?;
    Ok(bytes)
}

pub(crate) fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| cannot_read(path))
}

pub(crate) fn children(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
        .with_context(|| cannot_read(dir))?;
    paths.sort();
    Ok(paths)
}

/// The last part of a path, for comparing with known names; empty if it is not UTF-8.
pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(crate) fn position(bytes: &[u8], needle: &[u8]) -> Option<usize> {
    bytes.windows(needle.len()).position(|window| window == needle)
}

/// The bytes from `offset` up to the next NUL.
pub(crate) fn c_string(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    bytes.get(offset..)?.split(|&byte| byte == 0).next()
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Whether other users may not read a file, by its own mode or by that of a folder above it. The
/// home and the current folder do not count, nor those above them: they are often closed as a whole.
pub fn is_private(path: &Path) -> bool {
    let lacks = |path: &Path, bit: u32| fs::metadata(path).is_ok_and(|it| it.mode() & bit == 0);
    let own =
        [std::env::home_dir().and_then(|it| it.canonicalize().ok()), std::env::current_dir().ok()];
    let is_own = |folder: &Path| own.iter().flatten().any(|it| it.starts_with(folder));
    lacks(path, 0o004) || path.ancestors().skip(1).any(|it| !is_own(it) && lacks(it, 0o001))
}

/// Whether a release or a module name is safe as one part of a path.
pub fn is_word(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-+~".contains(letter))
}

/// Whether `name` is `stem`, alone or with a version such as `3.13t`.
pub fn is_versioned(name: &str, stem: &str) -> bool {
    name.strip_prefix(stem).is_some_and(|version| {
        version.is_empty()
            || version.starts_with(|first: char| first.is_ascii_digit()) && !version.contains('-')
    })
}

/// Whether a folder is a virtual environment of Python's.
pub fn is_venv(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file()
}
