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
mod on_host;
mod plan;
mod programs;
mod python;
mod rootfs;
mod scripts;
mod sparse;
mod stage;
mod users;

use std::fs;
use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use folder::Ownership;
use given::{GivenFiles, Origins};
pub use host_view::{HostView, Layer, PrivateFile, Use};
use plan::Plan;

use crate::cache::Cache;
use crate::host::{self, find_program};
use crate::key::{Inputs, Key};
use crate::link::{self, Linker};
use crate::tree::{Content, Tree};

/// Change this when the same inputs would give a different image.
const FORMAT: &str = "root 3";
const IMAGE: &str = "root.ext4";
const FOLDER: &str = "root";
const OWNER: &str = "owner";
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
    /// More such files, which crashfarm itself brings for a target. A finding carries them all.
    pub installed: Vec<(PathBuf, PathBuf)>,
    /// Added to the guest's `/etc/passwd` and `/etc/group` if missing.
    pub users: Vec<String>,
    /// Only `programs` and `files` with their libraries: a layer to stack on another root.
    pub bare: bool,
    /// Only what the host's own files lack: a layer to stack on those. There is then no `rootfs`,
    /// and the last of `users` owns the files of whoever runs crashfarm.
    pub on_host: bool,
}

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

    /// A hash of the files in an image that [`root_image`] built. Unlike `digest`, it is the same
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

/// A spec with its host paths made absolute, so that it means the same from any folder.
struct Request<'a> {
    rootfs: Option<PathBuf>,
    programs: Vec<PathBuf>,
    files: Vec<(&'a Path, PathBuf)>,
    /// The real paths of what the user has named, and of what is installed for the target.
    named: Vec<PathBuf>,
    installed: Vec<PathBuf>,
    users: &'a [String],
    bare: bool,
    on_host: bool,
}

/// Builds a root as an ext4 image.
pub fn root_image(cache: &Cache, spec: &RootSpec) -> Result<RootImage> {
    build(cache, spec, ("root", IMAGE), write_image)
}

/// Builds the same files as [`root_image`], as a folder. It needs no tool of the host's.
pub fn root_folder(cache: &Cache, spec: &RootSpec) -> Result<RootImage> {
    build(cache, spec, ("root-folder", FOLDER), |tree, _, path| folder::write(tree, path))
}

/// Builds an ext4 image of just what a tar holds. No name in the tar is used on the host.
pub fn image_of_tar(cache: &Cache, tar: &Path) -> Result<RootImage> {
    let dir = cache.tracked("root", Key::new().with(FORMAT).with_os(tar), |dir, inputs| {
        let (scratch, mut tree) = (tempfile::tempdir_in(dir)?, Tree::default());
        inputs.watch(tar);
        rootfs::add_tar(&mut tree, tar, scratch.path())?;
        let digest = write_image(&tree, scratch.path(), &dir.join(IMAGE))?;
        Ok(fs::write(dir.join(DIGEST), digest.hex())?)
    })?;
    Ok(RootImage { path: dir.join(IMAGE), digest: read_text(&dir.join(DIGEST))?, served: None })
}

/// `write` gets the tree, a scratch folder and the path to make, and returns the digest.
fn build(
    cache: &Cache,
    spec: &RootSpec,
    (kind, name): (&str, &str),
    write: impl FnOnce(&Tree, &Path, &Path) -> Result<Key>,
) -> Result<RootImage> {
    let request = Request::new(spec)?;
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
        let digest = write(&tree, scratch.path(), &dir.join(name))?;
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

fn write_image(tree: &Tree, scratch: &Path, image: &Path) -> Result<Key> {
    ext4::write(tree, scratch, image)?;
    Key::new().with_file(image)
}

fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8(host::read(path)?)?)
}

impl Request<'_> {
    fn new(spec: &RootSpec) -> Result<Request<'_>> {
        let absolute =
            |path: &Path| path::absolute(path).with_context(|| format!("{path:?} is not a path"));
        let files = spec.files.iter().chain(&spec.installed);
        let files = files.map(|(guest, host)| Ok((guest.as_path(), absolute(host)?)));
        let real = |files: &[(PathBuf, PathBuf)]| {
            files.iter().flat_map(|(_, host)| host.canonicalize()).collect()
        };
        Ok(Request {
            rootfs: spec.rootfs.as_deref().filter(|_| !spec.bare).map(absolute).transpose()?,
            programs: spec.programs.iter().map(|name| find_program(name)).collect::<Result<_>>()?,
            files: files.collect::<Result<_>>()?,
            named: real(&spec.files),
            installed: real(&spec.installed),
            users: if spec.bare { &[] } else { &spec.users },
            bare: spec.bare,
            on_host: spec.on_host,
        })
    }

    fn key(&self) -> Key {
        let counts =
            format!("{:?}", (self.bare, self.programs.len(), self.files.len(), self.named.len()));
        let key = Key::new()
            .with(FORMAT)
            .with(counts)
            .with_os(self.rootfs.as_deref().unwrap_or("".as_ref()));
        let key = self.programs.iter().fold(key, Key::with_os);
        let key =
            self.files.iter().fold(key, |key, (guest, host)| key.with_os(guest).with_os(host));
        let key = self.users.iter().fold(key, Key::with);
        let key = link::with_environment(key);
        if self.on_host { on_host::with_environment(key) } else { programs::with_environment(key) }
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
