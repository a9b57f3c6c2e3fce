//! Builds the guest's root: a read-only ext4 image.
//!
//! The tree is planned in a fixed order: the rootfs, the user's files, the programs, what all of
//! those need, then the basics that are still missing. The user's files are never replaced.

mod basics;
mod ext4;
mod plan;
mod programs;
mod python;
mod rootfs;
mod scripts;
mod sparse;
mod users;

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::host::{self, find_program};
use crate::key::{Inputs, Key};
use crate::link::{self, Linker};
use crate::tree::{Content, Tree};
use plan::Plan;

/// Change this when the same inputs would give a different image.
const FORMAT: &str = "root 2";
const IMAGE: &str = "root.ext4";
const DIGEST: &str = "digest";
const CONTENTS: &str = "contents";

#[derive(Clone, Debug, Default)]
pub struct RootSpec {
    /// A folder, or a tar (plain, gzip, xz or zstd) from debootstrap or `docker export`.
    pub rootfs: Option<PathBuf>,
    /// Names on the host's `PATH`, or host paths.
    pub programs: Vec<String>,
    /// Each a guest path, then a host file or folder.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Added to the guest's `/etc/passwd` and `/etc/group` if missing.
    pub users: Vec<String>,
    /// Only `programs` and `files` with their libraries: a layer to stack on another root.
    pub bare: bool,
}

#[derive(Clone, Debug)]
pub struct RootImage {
    pub path: PathBuf,
    /// The hex of a [`Key`] of the image file alone.
    pub digest: String,
}

impl RootImage {
    /// A hash of the files in an image that [`root_image`] built. Unlike `digest`, it is the same
    /// whenever and wherever the same files are put in.
    pub fn contents_hash(&self) -> Result<String> {
        Ok(String::from_utf8(host::read(&self.path.with_file_name(CONTENTS))?)?)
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

/// A spec with its host paths made absolute, so that it means the same from any folder.
struct Request<'a> {
    rootfs: Option<PathBuf>,
    programs: Vec<PathBuf>,
    files: Vec<(&'a Path, PathBuf)>,
    users: &'a [String],
    bare: bool,
}

pub fn root_image(cache: &Cache, spec: &RootSpec) -> Result<RootImage> {
    let request = Request::new(spec)?;
    let dir = cache.tracked("root", request.key(), |dir, inputs| {
        let scratch = tempfile::tempdir_in(dir)?;
        let tree = request.plan(scratch.path(), inputs)?;
        fs::write(dir.join(CONTENTS), hash_contents(&tree)?)?;
        ext4::write(&tree, scratch.path(), &dir.join(IMAGE))?;
        Ok(fs::write(dir.join(DIGEST), Key::new().with_file(&dir.join(IMAGE))?.hex())?)
    })?;
    Ok(RootImage {
        path: dir.join(IMAGE),
        digest: String::from_utf8(host::read(&dir.join(DIGEST))?)?,
    })
}

impl Request<'_> {
    fn new(spec: &RootSpec) -> Result<Request<'_>> {
        let absolute =
            |path: &Path| path::absolute(path).with_context(|| format!("{path:?} is not a path"));
        let files = spec.files.iter().map(|(guest, host)| Ok((guest.as_path(), absolute(host)?)));
        Ok(Request {
            rootfs: spec.rootfs.as_deref().filter(|_| !spec.bare).map(absolute).transpose()?,
            programs: spec.programs.iter().map(|name| find_program(name)).collect::<Result<_>>()?,
            files: files.collect::<Result<_>>()?,
            users: if spec.bare { &[] } else { &spec.users },
            bare: spec.bare,
        })
    }

    fn key(&self) -> Key {
        let counts = format!("{} {} {}", self.bare, self.programs.len(), self.files.len());
        let key = Key::new()
            .with(FORMAT)
            .with(counts)
            .with_os(self.rootfs.as_deref().unwrap_or("".as_ref()));
        let key = self.programs.iter().fold(key, Key::with_os);
        let key =
            self.files.iter().fold(key, |key, (guest, host)| key.with_os(guest).with_os(host));
        let key = self.users.iter().fold(key, Key::with);
        programs::with_environment(link::with_environment(key))
    }

    fn plan(&self, scratch: &Path, inputs: &mut Inputs) -> Result<Tree> {
        let linker = if self.bare || self.rootfs.is_some() {
            Linker::private(&self.key(), inputs)
        } else {
            Linker::shared(inputs)
        };
        let mut plan = Plan::new(linker, self.bare, inputs);
        match &self.rootfs {
            Some(path) => rootfs::add(&mut plan, path, scratch)
                .with_context(|| format!("cannot use the rootfs {}", path.display()))?,
            None => basics::add_usr_links(&mut plan)?,
        }
        for (guest, host) in &self.files {
            plan.add_users_file(guest, host)?;
        }
        for path in &self.programs {
            programs::add(&mut plan, path, plan::Need::Required)?;
        }
        plan.settle()?;
        if !self.bare {
            basics::add(&mut plan)?;
            users::add(&mut plan.tree, self.users)?;
            plan.settle()?;
        }
        let mut tree = plan.finish()?;
        if self.bare {
            basics::remove_usr_links(&mut tree);
        }
        Ok(tree)
    }
}
