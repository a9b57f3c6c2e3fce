//! Letting programs rename the folders of a sandbox's root.
//!
//! Without privileges, overlayfs refuses to rename a folder that a lower layer has. So a rename is
//! held while such a folder is made anew in the upper layer.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::arch::RENAMING_CALLS;
use crate::intercept::HeldCall;
use crate::procfs::path_argument;

/// Makes movable the folders that a held call is about to rename, if it is. Where that fails, the
/// call is refused as it would have been.
pub fn prepare(call: &HeldCall) {
    let [first, second, third, fourth, flags, _] = call.arguments;
    let paths = match RENAMING_CALLS.iter().position(|&it| it == call.number) {
        None => return,
        Some(2) => vec![(libc::AT_FDCWD, first)],
        Some(1) if flags as u32 & libc::RENAME_EXCHANGE != 0 => {
            vec![(first as i32, second), (third as i32, fourth)]
        }
        Some(_) => vec![(first as i32, second)],
    };
    for path in paths.into_iter().filter_map(|(folder, address)| path_of(call, folder, address)) {
        let is_of_root = |it: fs::Metadata| {
            it.is_dir() && fs::metadata("/").is_ok_and(|root| root.dev() == it.dev())
        };
        if fs::symlink_metadata(&path).is_ok_and(is_of_root) {
            let _ = lift(&path);
        }
    }
}

/// The path at an address of the caller's memory, as the agent can reach it.
fn path_of(call: &HeldCall, folder: i32, address: u64) -> Option<PathBuf> {
    let [from, path] = path_argument(call.thread, folder, address)?;
    Some(from.join(path).components().collect())
}

/// Leaves a folder as it was, but with no part in a lower layer.
fn lift(folder: &Path) -> io::Result<()> {
    let beside = folder.with_file_name(format!(".crashfarm-{:?}", std::thread::current().id()));
    move_all(folder, &beside)?;
    fs::rename(beside, folder)
}

fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        moved => return moved,
    }
    let old = fs::symlink_metadata(from)?;
    // Another filesystem is mounted there.
    if old.dev() != fs::metadata("/")?.dev() {
        return Err(io::ErrorKind::CrossesDevices.into());
    }
    fs::create_dir(to)?;
    let names =
        fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>();
    let moved = names
        .and_then(|names| names.iter().try_for_each(|it| move_all(&from.join(it), &to.join(it))));
    if moved.is_err() {
        for entry in fs::read_dir(to)? {
            let name = entry?.file_name();
            fs::rename(to.join(&name), from.join(&name))?;
        }
        return fs::remove_dir(to).and(moved);
    }
    File::open(to)?.set_modified(old.modified()?)?;
    fs::set_permissions(to, old.permissions())?;
    fs::remove_dir(from)
}
