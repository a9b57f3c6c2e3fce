//! What a root is asked to hold, and the plan of one that has no host root below it.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

use super::plan::Plan;
use super::{basics, needs, plan, programs, rootfs, users};
use crate::host::find_program;
use crate::key::{Inputs, Key};
use crate::link;
use crate::link::Linker;
use crate::tree::Tree;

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

/// A spec with its host paths made absolute, so that it means the same from any folder.
pub struct Request<'a> {
    pub rootfs: Option<PathBuf>,
    pub programs: Vec<PathBuf>,
    pub files: Vec<(&'a Path, PathBuf)>,
    /// The real paths of what the user has named, and of what is installed for the target.
    pub named: Vec<PathBuf>,
    pub installed: Vec<PathBuf>,
    pub users: &'a [String],
    pub bare: bool,
    pub on_host: bool,
}

impl Request<'_> {
    pub fn new(spec: &RootSpec) -> Result<Request<'_>> {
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

    pub fn key(&self) -> Key {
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
        if self.on_host { with_host(key) } else { programs::with_environment(key) }
    }

    pub fn plan(&self, scratch: &Path, inputs: &mut Inputs) -> Result<Tree> {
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
        needs::settle(&mut plan)?;
        if !self.bare {
            basics::add(&mut plan)?;
            users::add(&mut plan.tree, self.users)?;
            needs::settle(&mut plan)?;
        }
        let mut tree = plan.finish()?;
        if self.bare {
            basics::remove_usr_links(&mut tree);
        }
        Ok(tree)
    }
}

/// Change this when the same inputs would give a different image.
pub const FORMAT: &str = "root 3";

/// Adds to a key all that a layer on the host's files depends on, other than files.
fn with_host(key: Key) -> Key {
    let ours = format!("on the host of {}:{}", geteuid().as_raw(), getegid().as_raw());
    key.with(ours).with_os(find_program("busybox").unwrap_or_default())
}
