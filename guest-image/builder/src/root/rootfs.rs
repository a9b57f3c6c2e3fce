//! Reads a user's root filesystem, a folder or a tar, into the planned tree.
//!
//! No name from a tar is ever used on the host here: contents go to numbered files in the scratch
//! folder, and names and links exist only in the tree. Devices, pipes and sockets are left out.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use tar::{Archive, Entry, EntryType};

use super::plan::{MOUNT_POINTS, Plan};
use super::sparse;
use crate::compression;
use crate::host::{cannot_read, children};
use crate::tree::{Content, Node, Tree};

const STICKY: u32 = 0o1000;

pub fn add(plan: &mut Plan, path: &Path, scratch: &Path) -> Result<()> {
    plan.inputs.watch(path);
    if path.is_dir() {
        add_folder(plan, path, Path::new("/"))?;
    } else {
        add_tar(&mut plan.tree, path, scratch)?;
        ensure!(plan.tree.nodes().next().is_some(), "it is empty");
    }
    let has = |path| plan.tree.get(path).is_some();
    ensure!(
        has("/etc") || !(has("/manifest.json") || has("/oci-layout")),
        "it holds an image's layers, as from `docker save` or in an OCI layout; make a container \
         with `docker create`, and give the tar from `docker export`",
    );
    Ok(())
}

pub fn add_tar(tree: &mut Tree, path: &Path, scratch: &Path) -> Result<()> {
    let file = File::open(path).with_context(|| cannot_read(path))?;
    let mut archive = Archive::new(compression::decoder(BufReader::new(file))?);
    let not_a_tar = "it is not a whole tar, plain or packed with gzip, xz or zstd";
    for (index, entry) in archive.entries()?.enumerate() {
        // The tar crate's message quotes the bad header, which may be any bytes at all.
        let mut entry = entry.ok().context(not_a_tar)?;
        let sparse = sparse::Records::of(&mut entry)?;
        let name = sparse.name().unwrap_or(entry.path()?.into_owned());
        add_entry(tree, &mut entry, &name, &sparse, &scratch.join(index.to_string()))
            .with_context(|| format!("cannot unpack {}", name.display()))?;
    }
    // A checksum of the compressed stream comes after the tar's end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context(not_a_tar)?;
    Ok(())
}

/// A folder has lost its owners if it was unpacked without root, and carries somebody's umask. So
/// its files are treated like any others from the host.
fn add_folder(plan: &mut Plan, host: &Path, guest: &Path) -> Result<()> {
    let advice = "make it readable, or give a tar of the folder";
    for source in children(host).context(advice)? {
        let path = guest.join(source.file_name().unwrap_or_default());
        // A folder in use as a chroot has the host's own mounted there.
        if MOUNT_POINTS.iter().any(|dir| path == Path::new(dir)) {
            continue;
        }
        let meta = fs::symlink_metadata(&source).with_context(|| cannot_read(&source))?;
        let node = if meta.is_symlink() {
            Node::link(fs::read_link(&source)?)
        } else if meta.is_dir() {
            plan.inputs.watch(&source);
            Node::new(Content::Folder, if meta.mode() & STICKY == 0 { 0o755 } else { 0o1777 })
        } else if meta.is_file() {
            plan.inputs.watch(&source);
            File::open(&source).with_context(|| format!("{}; {advice}", cannot_read(&source)))?;
            Node::copy_with(&source, &meta)
        } else {
            continue;
        };
        plan.tree.put(&path, Node { from_rootfs: true, ..node })?;
        if meta.is_dir() {
            add_folder(plan, &source, &path)?;
        }
    }
    Ok(())
}

fn add_entry(
    tree: &mut Tree,
    entry: &mut Entry<impl Read>,
    name: &Path,
    sparse: &sparse::Records,
    spool: &Path,
) -> Result<()> {
    ensure!(
        !name.components().any(|part| part == Component::ParentDir),
        "a name in a rootfs must not hold `..`"
    );
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    let content = match entry.header().entry_type() {
        EntryType::Directory => Content::Folder,
        EntryType::Symlink => Content::Link(target),
        EntryType::Link => {
            let first = tree.at(&target).filter(|node| !node.is_folder()).cloned();
            let Some(node) = first else {
                // A second name for a device that was left out.
                if tree.resolve(&target)?.starts_with("/dev") {
                    return Ok(());
                }
                bail!("it is a hard link to {}, which is not in the tar", target.display());
            };
            return tree.put(name, node).map(drop);
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            sparse::unpack(entry, sparse, &mut File::create(spool)?)?;
            Content::Copy { source: spool.to_owned(), patches: Vec::new() }
        }
        _ => return Ok(()),
    };
    let header = entry.header();
    let node = Node {
        mode: if matches!(content, Content::Link(_)) { 0o777 } else { header.mode()? & 0o7777 },
        content,
        uid: header.uid()?.try_into()?,
        gid: header.gid()?.try_into()?,
        mtime: header.mtime()?.try_into()?,
        from_rootfs: true,
    };
    tree.put(name, node).map(drop)
}
