//! A root that is a folder of the host, as a sandbox needs it.
//!
//! Only root could give its files their owners. So a list beside it has `UID GID MODE PATH` for
//! each, ended by a NUL, from which a tar gets them back.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::archive::{Archive, Member};
use super::stage;
use crate::host::{self, cannot_read};
use crate::key::Key;
use crate::tree::Tree;

const LIST: &str = "owners";

/// Makes the folder and its list. Returns their digest.
pub fn write(tree: &Tree, folder: &Path) -> Result<Key> {
    stage::write(tree, folder)?;
    let mut list = Vec::new();
    for (path, node) in tree.nodes() {
        write!(list, "{} {} {} ", node.uid, node.gid, node.mode)?;
        list.extend([path.as_os_str().as_bytes(), b"\0"].concat());
    }
    fs::write(folder.with_file_name(LIST), list)?;
    let mut tar = blake3::Hasher::new();
    write_tar(folder, &mut tar)?;
    Ok(Key::new().with(tar.finalize().as_bytes()))
}

/// Who owns a file in a guest, and its permissions there.
#[derive(Clone, Copy, Debug)]
pub struct Ownership {
    pub owner: (u32, u32),
    pub mode: u32,
}

/// Reads a folder's list.
pub fn owners(folder: &Path) -> Result<BTreeMap<PathBuf, Ownership>> {
    let list = host::read(&folder.with_file_name(LIST))?;
    let items = list.split(|&byte| byte == 0).filter(|item| !item.is_empty());
    items.map(parse).collect::<Option<_>>().context("the list of a root's owners is damaged")
}

pub fn write_tar(folder: &Path, out: impl Write) -> Result<()> {
    let mut archive = Archive::new(out);
    for (path, &Ownership { owner, mode }) in &owners(folder)? {
        let source = &folder.join(path.strip_prefix("/")?);
        let meta = &fs::symlink_metadata(source).with_context(|| cannot_read(source))?;
        let content = meta.is_file().then(|| File::open(source)).transpose()?;
        archive.add(&Member { path, source, meta, owner, mode }, content)?;
    }
    Ok(archive.finish()?)
}

fn parse(item: &[u8]) -> Option<(PathBuf, Ownership)> {
    let mut fields = item.splitn(4, |&byte| byte == b' ');
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
    let (owner, mode) = ((number()?, number()?), number()?);
    Some((OsStr::from_bytes(fields.next()?).into(), Ownership { owner, mode }))
}
