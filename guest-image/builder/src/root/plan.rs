//! Copies host files into the planned tree, and keeps the list of those whose needs are unmet.
//!
//! Every host path is watched before it is read.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::host::{self, cannot_read, children, folder_of, name_of, real_path};
use crate::key::Inputs;
use crate::link::{Linker, Place};
use crate::tree::{Node, Tree};

/// The agent mounts over these, which would hide anything below them.
pub const MOUNT_POINTS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// How much it matters that a file can run.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Asked for by name: anything missing is an error.
    Required,
    /// Found in a user's folder, where it may never be run: bring what the host has.
    Wanted,
    /// Part of a program's support files: libraries, but no interpreters for stray scripts.
    LibrariesOnly,
}

pub struct Plan<'a> {
    pub tree: Tree,
    pub inputs: &'a mut Inputs,
    pub linker: Linker,
    pub bare: bool,
    /// The files whose libraries and interpreters have yet to be brought.
    pub unmet: VecDeque<(Place, Need)>,
    /// Virtual environments among the user's folders.
    pub venvs: Vec<Place>,
    done: BTreeSet<(&'static str, PathBuf)>,
}

impl<'a> Plan<'a> {
    pub fn new(linker: Linker, bare: bool, inputs: &'a mut Inputs) -> Plan<'a> {
        Plan {
            tree: Tree::default(),
            inputs,
            linker,
            bare,
            unmet: VecDeque::new(),
            venvs: Vec::new(),
            done: BTreeSet::new(),
        }
    }

    /// True the first time that `job` is asked for `path`.
    pub fn first_time(&mut self, job: &'static str, path: &Path) -> bool {
        self.done.insert((job, path.to_owned()))
    }

    /// Adds one entry of `files`.
    pub fn add_users_file(&mut self, guest: &Path, host: &Path) -> Result<()> {
        ensure!(guest.is_absolute(), "the guest path {} must start with /", guest.display());
        self.inputs.watch(host);
        let real = host.canonicalize().with_context(|| {
            format!(
                "cannot read {} for the guest's {}; build it, or correct the path",
                host.display(),
                guest.display()
            )
        })?;
        // A file that keeps its host path keeps the links to it too: it may look beside itself.
        let place =
            Place { guest: if guest == host { real.clone() } else { guest.into() }, host: real };
        self.check_visible(&place.guest)?;
        if place.host.is_dir() {
            self.copy_folder(&place, Need::Wanted, true, &|_| true)?;
        } else {
            self.copy_file(&place, Node::copy(&place.host)?, Need::Required, true)?;
            if is_library(guest) {
                self.linker.search.preferred.insert(name_of(guest).to_owned(), place.host.clone());
            }
        }
        if guest == host {
            self.copy_links(host, &place.guest)?;
        }
        Ok(())
    }

    /// Makes a host file or folder appear at its host path, and returns its real path.
    pub fn mirror(&mut self, path: &Path, need: Need) -> Result<PathBuf> {
        self.mirror_some(path, need, &|_| true)
    }

    /// Like `mirror`, but takes from a folder only the paths that `keep` accepts.
    pub fn mirror_some(
        &mut self,
        path: &Path,
        need: Need,
        keep: &dyn Fn(&Path) -> bool,
    ) -> Result<PathBuf> {
        self.inputs.watch(path);
        let real = real_path(path)?;
        self.check_visible(&real)?;
        let place = Place { host: real.clone(), guest: real.clone() };
        if !real.is_dir() {
            self.copy_file(&place, Node::copy(&real)?, need, false)?;
        } else if self.first_time("folder", &real) {
            self.copy_folder(&place, need, false, keep)?;
        }
        self.copy_links(path, &real)?;
        Ok(real)
    }

    /// Puts a host file at another guest path, unless the user has put one there.
    pub fn bring(&mut self, host: &Path, guest: &Path) -> Result<()> {
        self.inputs.watch(host);
        let place = Place { host: real_path(host)?, guest: guest.into() };
        self.copy_file(&place, Node::copy(host)?, Need::Required, false)
    }

    pub fn finish(mut self) -> Result<Tree> {
        self.linker.finish(&mut self.tree, self.inputs)?;
        Ok(self.tree)
    }

    fn check_visible(&self, guest: &Path) -> Result<()> {
        match MOUNT_POINTS.iter().find(|dir| guest.starts_with(dir)) {
            Some(dir) => bail!(
                "{} would be hidden by the guest's {dir}; use another folder",
                guest.display()
            ),
            None => Ok(()),
        }
    }

    fn is_taken(&self, guest: &Path) -> bool {
        self.tree.at(guest).is_some_and(|node| !node.from_rootfs)
    }

    fn copy_file(&mut self, place: &Place, node: Node, need: Need, replace: bool) -> Result<()> {
        if !replace && self.is_taken(&place.guest) {
            // It may have come in with a folder, when less was asked of it.
            let is_same =
                matches!(self.tree.at(&place.guest), Some(node) if node.is_copy_of(&place.host));
            if !is_same || need != Need::Required || !self.first_time("required", &place.guest) {
                return Ok(());
            }
        }
        let guest = self.tree.put(&place.guest, node)?;
        self.unmet.push_back((Place { host: place.host.clone(), guest }, need));
        Ok(())
    }

    fn copy_folder(
        &mut self,
        folder: &Place,
        need: Need,
        replace: bool,
        keep: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        // Python rewrites its bytecode as it runs on the host, and checks it against the source.
        let watched = name_of(&folder.host) != "__pycache__";
        if watched {
            self.inputs.watch(&folder.host);
        }
        self.tree.put(&folder.guest, Node::folder())?;
        if replace && host::is_venv(&folder.host) {
            self.venvs.push(folder.clone());
        }
        let need =
            if name_of(&folder.host) == "site-packages" { Need::LibrariesOnly } else { need };
        for host in
            children(&folder.host)?.into_iter().filter(|path| keep(path) && !is_results(path))
        {
            let place =
                Place { guest: folder.guest.join(host.file_name().unwrap_or_default()), host };
            let meta =
                fs::symlink_metadata(&place.host).with_context(|| cannot_read(&place.host))?;
            if replace && is_library(&place.host) {
                self.linker
                    .search
                    .spare
                    .insert(name_of(&place.host).to_owned(), place.host.clone());
            }
            if meta.is_dir() {
                self.copy_folder(&place, need, replace, keep)?;
            } else if meta.is_file() {
                if watched {
                    self.inputs.watch(&place.host);
                }
                self.copy_file(&place, Node::copy_with(&place.host, &meta), need, replace)?;
            } else if meta.is_symlink() && (replace || !self.is_taken(&place.guest)) {
                self.tree.put(&place.guest, Node::link(fs::read_link(&place.host)?))?;
            }
        }
        Ok(())
    }

    /// Makes `path` lead to `real` in the guest, through the same links as on the host if it can.
    fn copy_links(&mut self, path: &Path, real: &Path) -> Result<()> {
        self.copy_links_on(path)?;
        if self.tree.resolve(path)? != self.tree.resolve(real)?
            && !self.is_taken(path)
            && !real.is_dir()
        {
            self.tree.put(path, Node::link(real))?;
        }
        Ok(())
    }

    /// The host has resolved `path` already, so the recursion ends.
    fn copy_links_on(&mut self, path: &Path) -> Result<()> {
        let mut here = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                self.tree.put(&here, Node::folder())?;
            }
            here.push(part);
            if let Ok(target) = fs::read_link(&here) {
                self.copy_links_on(&folder_of(&here).join(&target))?;
                if self.tree.at(&here).is_none() {
                    self.tree.put(&here, Node::link(target))?;
                }
                here = real_path(&here)?;
            }
        }
        Ok(())
    }
}

fn is_library(path: &Path) -> bool {
    name_of(path).starts_with("lib") && name_of(path).contains(".so")
}

/// Whether a folder holds crashfarm's own results, or is the default place for them. A project's
/// folder is often given whole, and each finding would then carry all earlier ones.
fn is_results(folder: &Path) -> bool {
    let is_of_a_run =
        |it: &Path| ["journal.jsonl", "summary.json"].iter().all(|name| it.join(name).exists());
    let is_run_or_new =
        |it: &PathBuf| is_of_a_run(it) || children(it).is_ok_and(|all| all.is_empty());
    is_of_a_run(folder)
        || name_of(folder) == "results"
            && children(folder).is_ok_and(|all| !all.is_empty() && all.iter().all(is_run_or_new))
}

/// Two builds of a language's library in one folder would suit neither interpreter.
pub fn refuse_to_mix(plan: &Plan, folder: &Path) -> Result<()> {
    let guest = plan.tree.resolve(folder)?;
    let mut inside = plan.tree.nodes().filter(|(path, _)| path.starts_with(&guest));
    ensure!(
        !inside.any(|(_, node)| node.from_rootfs && !node.is_folder()),
        "the rootfs has its own {}; use the rootfs's interpreter, or a host one installed elsewhere",
        folder.display(),
    );
    Ok(())
}
