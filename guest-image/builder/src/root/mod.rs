//! Builds a machine's read-only root: an ext4 image for a guest, or a folder for a sandbox.
//!
//! The tree is planned in a fixed order: the rootfs, the user's files, the programs, what all of
//! those need, then the basics that are still missing. The user's files are never replaced.

mod archive;
mod basics;
mod ext4;
mod folder;
mod given;
mod host_view;
mod needs;
mod on_host;
mod plan;
mod programs;
mod python;
mod request;
mod rootfs;
mod scripts;
mod sparse;
mod stage;
mod users;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use folder::Ownership;
use given::{GivenFiles, Origins};
pub use host_view::{HostView, Layer, PrivateFile, Use};
pub use request::RootSpec;
use request::{FORMAT, Request};

use crate::cache::Cache;
use crate::host;
use crate::key::Key;
use crate::tree::{Content, Tree};

const IMAGE: &str = "root.ext4";
const FOLDER: &str = "root";
const OWNER: &str = "owner";
const DIGEST: &str = "digest";
const CONTENTS: &str = "contents";

/// One layer of a machine's root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RootImage {
    /// An ext4 image, or a folder.
    pub path: PathBuf,
    /// The hex of a [`Key`] of what is at `path`, and of the given files.
    pub digest: String,
    /// The files that lie below it and are served, if there are any. No digest covers the host's own.
    pub served: Option<Arc<HostView>>,
}

impl RootImage {
    pub fn is_host(&self) -> bool {
        self.served.as_ref().is_some_and(|it| it.has(Layer::Host))
    }

    pub fn is_folder(&self) -> bool {
        self.path.ends_with(FOLDER)
    }

    /// Writes a layer that is a folder as a tar, with the owners and modes that a guest would see.
    pub fn write_tar(&self, out: impl Write) -> Result<()> {
        folder::write_tar(&self.path, out)
    }

    /// A hash of the files in an image that [`build_root`] built. Unlike `digest`, it is the same
    /// whenever and wherever the same files are put in.
    pub fn contents_hash(&self) -> Result<String> {
        read_text(&self.path.with_file_name(CONTENTS))
    }
}

fn hash_contents(tree: &Tree) -> Result<String> {
    let mut key = Key::new();
    for (path, node) in tree.nodes() {
        // The folder of private libraries has a name that depends on the environment.
        let name = if path.starts_with("/.crashfarm") { path.file_name() } else { None };
        let name = name.unwrap_or(path.as_os_str());
        key = match &node.content {
            Content::Copy { source, .. } => key.with_os(name).with_file(source)?,
            Content::Link(target) if node.from_rootfs => key.with_os(name).with_os(target),
            // These follow from the files.
            Content::Link(_) | Content::Folder | Content::Bytes(_) => key,
        };
    }
    Ok(key.hex())
}

/// What a layer is kept as.
#[derive(Clone, Copy, PartialEq)]
pub enum RootForm {
    /// An ext4 image, for a guest.
    Image,
    /// A folder, for a sandbox. It needs no tool of the host's.
    Folder,
}

impl RootForm {
    /// Its kind in the cache, and its name within an entry.
    fn names(self) -> (&'static str, &'static str) {
        if self == RootForm::Image { ("root", IMAGE) } else { ("root-folder", FOLDER) }
    }

    /// Returns the digest of what it has made at `path`.
    fn write(self, tree: &Tree, scratch: &Path, path: &Path) -> Result<Key> {
        match self {
            RootForm::Image => {
                ext4::write(tree, scratch, path).and_then(|()| Key::new().with_file(path))
            }
            RootForm::Folder => folder::write(tree, path),
        }
    }
}

/// Builds a layer of just what a tar holds. No name in the tar leads out of it.
pub fn root_of_tar(cache: &Cache, tar: &Path, form: RootForm) -> Result<RootImage> {
    let (kind, name) = form.names();
    let dir = cache.tracked(kind, Key::new().with(FORMAT).with_os(tar), |dir, inputs| {
        let (scratch, mut tree) = (tempfile::tempdir_in(dir)?, Tree::default());
        inputs.watch(tar);
        rootfs::add_tar(&mut tree, tar, scratch.path())?;
        let digest = form.write(&tree, scratch.path(), &dir.join(name))?;
        Ok(fs::write(dir.join(DIGEST), digest.hex())?)
    })?;
    Ok(RootImage { path: dir.join(name), digest: read_text(&dir.join(DIGEST))?, served: None })
}

pub fn build_root(cache: &Cache, spec: &RootSpec, form: RootForm) -> Result<RootImage> {
    let (request, (kind, name)) = (Request::new(spec)?, form.names());
    let dir = cache.tracked(kind, request.key(), |dir, inputs| {
        let scratch = tempfile::tempdir_in(dir)?;
        let mut tree = if request.on_host {
            let (tree, (uid, gid)) = on_host::plan(&request, inputs)?;
            fs::write(dir.join(OWNER), format!("{uid}:{gid}"))?;
            tree
        } else {
            request.plan(scratch.path(), inputs)?
        };
        fs::write(dir.join(CONTENTS), hash_contents(&tree)?)?;
        let Request { named, installed, .. } = &request;
        let origins = Origins { named, installed, scratch: scratch.path() };
        let given = (!spec.bare).then(|| given::take_out(&mut tree, &origins, dir)).transpose()?;
        let digest = form.write(&tree, scratch.path(), &dir.join(name))?;
        let digest = given.flatten().into_iter().fold(digest, |digest, it| digest.with(it.hex()));
        Ok(fs::write(dir.join(DIGEST), digest.hex())?)
    })?;
    let read_owner = || -> Result<(u32, u32)> {
        let owner = read_text(&dir.join(OWNER))?;
        let (uid, gid) = owner.split_once(':').context("the root's owner is damaged")?;
        Ok((uid.parse()?, gid.parse()?))
    };
    let (owner, given) = (spec.on_host.then(read_owner).transpose()?, GivenFiles::open(&dir)?);
    Ok(RootImage {
        path: dir.join(name),
        digest: read_text(&dir.join(DIGEST))?,
        served: (owner.is_some() || given.is_some()).then(|| Arc::new(HostView::new(owner, given))),
    })
}

fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8(host::read(path)?)?)
}
