//! The files of a root that may be the user's own. They stay out of its image, and are served like
//! the host's files, so that a finding can carry only those that were read.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::folder::{self, Ownership};
use crate::host;
use crate::key::Key;
use crate::tree::{Content, Node, Tree};

/// Where the host's packages keep their programs and libraries, which are nobody's secret.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr", "/bin", "/sbin", "/lib", "/lib64"];
const FOLDER: &str = "given";
const FILES: &str = "files";
/// It has the guest's path and the host's for each private file, each ended by a NUL.
const PRIVATE_LIST: &str = "private";

/// The host's paths that a root is made from.
pub struct Origins<'a> {
    /// Those that the user has named.
    pub named: &'a [PathBuf],
    /// Those that crashfarm brings for a target.
    pub installed: &'a [PathBuf],
    /// Where a tar has been unpacked for the moment.
    pub scratch: &'a Path,
}

#[derive(Debug)]
pub struct GivenFiles {
    pub folder: PathBuf,
    pub owners: BTreeMap<PathBuf, Ownership>,
    /// Where the host has each private one.
    pub private: BTreeMap<PathBuf, PathBuf>,
}

impl Origins<'_> {
    fn is_private(&self, source: &Path, node: &Node) -> bool {
        if source.starts_with(self.scratch) {
            node.mode & 0o004 == 0
        } else {
            host::is_private(source)
        }
    }

    fn is_given(&self, node: &Node) -> bool {
        let Content::Copy { source, .. } = &node.content else { return false };
        let is_in = |paths: &[PathBuf]| paths.iter().any(|it| source.starts_with(it));
        let is_of_system = SYSTEM_FOLDERS.iter().any(|it| source.starts_with(it));
        node.from_rootfs
            || is_in(self.named)
            || !is_in(self.installed) && (!is_of_system || self.is_private(source, node))
    }
}

/// Moves the user's files from a tree to a folder in `dir`. Returns their digest, if there are any.
pub fn take_out(tree: &mut Tree, origins: &Origins<'_>, dir: &Path) -> Result<Option<Key>> {
    let (dir, mut given, mut private) = (dir.join(FOLDER), Tree::default(), Vec::new());
    for (path, node) in tree.take_files(|node| origins.is_given(node)) {
        if let Content::Copy { source, .. } = &node.content
            && origins.is_private(source, &node)
        {
            let source = Some(&**source).filter(|it| !it.starts_with(origins.scratch));
            for path in [&path, source.unwrap_or("".as_ref())] {
                private.extend([path.as_os_str().as_bytes(), b"\0"].concat());
            }
        }
        given.put(path, node)?;
    }
    if given.nodes().next().is_none() {
        return Ok(None);
    }
    fs::create_dir(&dir)?;
    fs::write(dir.join(PRIVATE_LIST), private)?;
    folder::write(&given, &dir.join(FILES)).map(Some)
}

impl GivenFiles {
    /// Those that [`take_out`] has put in `dir`, if any.
    pub fn open(dir: &Path) -> Result<Option<GivenFiles>> {
        let (dir, mut private) = (dir.join(FOLDER), BTreeMap::new());
        if !dir.exists() {
            return Ok(None);
        }
        let (folder, list) = (dir.join(FILES), host::read(&dir.join(PRIVATE_LIST))?);
        let mut paths = list.split(|&byte| byte == 0).map(|it| Path::new(OsStr::from_bytes(it)));
        while let Some((path, source)) = paths.next().zip(paths.next()) {
            // The cache has the only copy of a file that came in a tar.
            let source = if source.is_absolute() {
                source.into()
            } else {
                folder.join(path.strip_prefix("/")?)
            };
            private.insert(path.to_owned(), source);
        }
        Ok(Some(GivenFiles { owners: folder::owners(&folder)?, folder, private }))
    }
}
