//! A guest's file tree, planned in memory before any of it is written.
//!
//! Symlinks are followed here, with the guest's `/` as the top. Every stored path is absolute,
//! holds no `..`, and has only folders above it, so writing the tree out cannot leave its folder.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::host::{self, cannot_read};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// For files that we make up. Not 0, which some programs take for "no time".
const FIXED_MTIME: i64 = 1;

/// Bytes that replace those of a file at an offset.
pub type Patch = (usize, Vec<u8>);

#[derive(Clone, Debug)]
pub enum Content {
    Folder,
    Link(PathBuf),
    Bytes(Vec<u8>),
    Copy { source: PathBuf, patches: Vec<Patch> },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Kept for host files, since Python's bytecode is only valid for a source of the same age.
    pub mtime: i64,
    pub from_rootfs: bool,
}

impl Node {
    pub fn new(content: Content, mode: u32) -> Node {
        Node { content, mode, uid: 0, gid: 0, mtime: FIXED_MTIME, from_rootfs: false }
    }

    pub fn folder() -> Node {
        Node::new(Content::Folder, 0o755)
    }

    pub fn link(target: impl Into<PathBuf>) -> Node {
        Node::new(Content::Link(target.into()), 0o777)
    }

    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Node {
        Node::new(Content::Bytes(bytes.into()), 0o644)
    }

    /// A host file, owned by root and readable by all.
    pub fn copy(source: &Path) -> Result<Node> {
        let meta = fs::metadata(source).with_context(|| cannot_read(source))?;
        ensure!(meta.is_file(), "{} is neither a file nor a folder", source.display());
        Ok(Node::copy_with(source, &meta))
    }

    pub fn copy_with(source: &Path, meta: &Metadata) -> Node {
        let mode = if meta.mode() & 0o111 == 0 { 0o644 } else { 0o755 };
        let content = Content::Copy { source: source.to_owned(), patches: Vec::new() };
        Node { mtime: meta.mtime(), ..Node::new(content, mode) }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.content, Content::Folder)
    }

    pub fn is_copy_of(&self, host: &Path) -> bool {
        matches!(&self.content, Content::Copy { source, .. } if source == host)
    }

    /// The bytes of a file, or the target of a link.
    pub fn read(&self) -> Result<Vec<u8>> {
        Ok(match &self.content {
            Content::Folder => Vec::new(),
            Content::Link(target) => target.as_os_str().as_encoded_bytes().to_vec(),
            Content::Bytes(bytes) => bytes.clone(),
            Content::Copy { source, patches } => {
                let mut bytes = host::read(source)?;
                for (offset, patch) in patches {
                    let place = bytes.get_mut(*offset..offset + patch.len());
                    place
                        .with_context(|| format!("{} changed while it was read", source.display()))?
                        .copy_from_slice(patch);
                }
                bytes
            }
        })
    }
}

#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Node>);

impl Tree {
    /// Every node but the top, each folder before its contents.
    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_path(), node))
    }

    /// Where `path` leads, whether or not anything is there.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.walk(path, true, &mut Vec::new())
    }

    /// What `path` leads to.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.0.get(&self.resolve(path.as_ref()).ok()?)
    }

    pub fn get_mut(&mut self, path: impl AsRef<Path>) -> Option<&mut Node> {
        let path = self.resolve(path.as_ref()).ok()?;
        self.0.get_mut(&path)
    }

    /// What is at `path` itself, which may be a link.
    pub fn at(&self, path: &Path) -> Option<&Node> {
        self.0.get(&self.walk(path, false, &mut Vec::new()).ok()?)
    }

    /// Takes out the files that `picks`, and leaves their folders.
    pub fn take_files(&mut self, picks: impl Fn(&Node) -> bool) -> Vec<(PathBuf, Node)> {
        self.0.extract_if(.., |_, node| !node.is_folder() && picks(node)).collect()
    }

    pub fn remove_link(&mut self, path: &Path) {
        if matches!(self.0.get(path), Some(Node { content: Content::Link(_), .. })) {
            self.0.remove(path);
        }
    }

    /// Puts a node at `path`, making the folders above it, and returns where it went. A folder
    /// merges with one that is there, even through a link; anything else replaces a file or a link.
    pub fn put(&mut self, path: impl AsRef<Path>, node: Node) -> Result<PathBuf> {
        let path = path.as_ref();
        let mut passed = Vec::new();
        let place = self.walk(path, node.is_folder(), &mut passed)?;
        for folder in passed.into_iter().filter(|folder| *folder != place) {
            let above = self.0.entry(folder.clone()).or_insert_with(|| implied_folder(&folder));
            ensure!(
                above.is_folder(),
                "cannot make {} in the guest: {} is a file",
                path.display(),
                folder.display()
            );
            if !node.from_rootfs {
                // Any user must reach what we add, even below a rootfs's private /root.
                above.mode |= 0o111;
            }
        }
        let is_top = place.parent().is_none();
        let on_folder = is_top || self.0.get(&place).is_some_and(Node::is_folder);
        if on_folder && !node.is_folder() {
            bail!("cannot put a file at {} in the guest: it is a folder", path.display());
        }
        if node.from_rootfs && !is_top || !on_folder {
            let implied = node.is_folder() && !node.from_rootfs && is_temporary(&place);
            self.0.insert(place.clone(), if implied { implied_folder(&place) } else { node });
        }
        Ok(place)
    }

    /// Follows `path`, and notes every name on the way that is not a link.
    fn walk(&self, path: &Path, follow_last: bool, passed: &mut Vec<PathBuf>) -> Result<PathBuf> {
        let mut ahead: Vec<Component> = path.components().rev().collect();
        let mut here = PathBuf::from("/");
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            match part {
                Component::RootDir => here = PathBuf::from("/"),
                Component::ParentDir => drop(here.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    here.push(name);
                    match self.0.get(&here).map(|node| &node.content) {
                        Some(Content::Link(target)) if follow_last || !ahead.is_empty() => {
                            links += 1;
                            ensure!(
                                links <= MAX_LINKS,
                                "{} is a loop of symlinks in the guest",
                                path.display()
                            );
                            here.pop();
                            ahead.extend(target.components().rev());
                        }
                        _ => passed.push(here.clone()),
                    }
                }
            }
        }
        Ok(here)
    }
}

fn is_temporary(path: &Path) -> bool {
    path == Path::new("/tmp") || path == Path::new("/var/tmp")
}

/// An overlay takes a folder's mode from its top layer, so even a layer that only passes through
/// `/tmp` must give it the right one.
fn implied_folder(path: &Path) -> Node {
    Node::new(Content::Folder, if is_temporary(path) { 0o1777 } else { 0o755 })
}
