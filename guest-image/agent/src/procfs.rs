//! Reading /proc, where a process may end at any moment.

use std::fs;
use std::path::{Path, PathBuf};

/// The id and the folder of each process but the agent.
pub fn others() -> impl Iterator<Item = (i32, PathBuf)> {
    let with_id = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
    children("/proc".as_ref()).filter_map(with_id).filter(|&(pid, _)| pid != 1)
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// What has ended meanwhile reads as empty.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
