//! The record of what a cache entry held when it was published.
//!
//! Cleaners of temporary files delete files and leave their folders, so a folder alone proves
//! nothing. The record is `KEY.files`, beside the entry, because callers list and copy an entry's
//! own files. It holds one `SIZE PATH` for each file and folder, each ended by a NUL, then `END`.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Tells a whole record from one that was cut short.
const END: &[u8] = b"end\n";

/// Whether `entry` has a record, and everything in that is there at its size. It costs one `stat`
/// a file.
pub fn is_whole(entry: &Path) -> bool {
    let is_there = |item: &[u8]| {
        let (size, name) = item.split_at(item.iter().position(|&byte| byte == b' ')?);
        let name = OsStr::from_bytes(name[1..].strip_suffix(b"\0")?);
        Some(size_of(&fs::symlink_metadata(entry.join(name)).ok()?).as_bytes() == size)
    };
    let record = fs::read(path_of(entry)).unwrap_or_default();
    let Some(items) = record.strip_suffix(END) else {
        return false;
    };
    entry.is_dir()
        && items.split_inclusive(|&byte| byte == 0).all(|item| is_there(item) == Some(true))
}

/// Records the contents of `staging`, which is about to become `entry`.
pub fn write(staging: &Path, entry: &Path) -> io::Result<()> {
    let mut record = Vec::new();
    list(staging, Path::new(""), &mut record)?;
    record.extend(END);
    let mut file = File::create(path_of(entry))?;
    file.write_all(&record)?;
    file.sync_all()
}

fn list(top: &Path, folder: &Path, record: &mut Vec<u8>) -> io::Result<()> {
    for child in fs::read_dir(top.join(folder))? {
        let child = child?;
        let (name, meta) = (folder.join(child.file_name()), child.metadata()?);
        record
            .extend([size_of(&meta).as_bytes(), b" ", name.as_os_str().as_bytes(), b"\0"].concat());
        if meta.is_dir() {
            list(top, &name, record)?;
        }
    }
    Ok(())
}

/// A folder's own size depends on the filesystem and on its past, so it is not recorded.
fn size_of(meta: &Metadata) -> String {
    if meta.is_dir() { "folder".to_owned() } else { meta.len().to_string() }
}

fn path_of(entry: &Path) -> PathBuf {
    entry.with_extension("files")
}
