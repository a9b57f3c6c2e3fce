//! Gives the ELF files of a guest tree their loader and libraries.
//!
//! A library that a file finds through its own search path goes where that path leads in the guest.
//! All others go in one folder, listed in an `ld.so.cache`.
//!
//! Beside a root that has a libc of its own, the linker is *private*: copies of host programs are
//! patched to name a copy of the host's loader, which is patched to read a table of its own. The
//! two sets of programs then share no loader, table or system library, and need no wrapper.

mod elf;
mod ld_cache;
mod search;

use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use elf::Object;
use ld_cache::Table;
use search::{Library, is_system_folder};
pub use search::{Place, Search};

use crate::arch::GLIBC_LOADER;
use crate::host::{self, name_of, position};
use crate::key::{Inputs, Key};
use crate::tree::{Content, Node, Patch, Tree};

const PRELOAD_LIST: &str = "/etc/ld.so.preload";
/// glibc opens these at run time, to unwind threads and (before 2.34) to look up users.
const OPENED_BY_GLIBC: [&str; 2] = ["libgcc_s.so.1", "libnss_files.so.2"];

/// Adds to a key what the search takes from the environment.
pub fn with_environment(key: Key) -> Key {
    key.with_os(env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
}

/// The host's library of which a guest probably has a copy at this path, in a folder of ours.
pub fn library_on_host(in_guest: &Path) -> Option<PathBuf> {
    let name = name_of(in_guest.strip_prefix("/.crashfarm").ok()?);
    ld_cache::parse(&std::fs::read(ld_cache::PATH).ok()?).remove(name)
}

pub struct Linker {
    pub search: Search,
    /// The path of the private table, if the linker is private.
    private: Option<String>,
    table: Table,
}

impl Linker {
    pub fn shared(inputs: &mut Inputs) -> Linker {
        Linker {
            search: Search::new("/.crashfarm/lib".into(), inputs),
            private: None,
            table: Table::new(),
        }
    }

    /// `owner` picks the private paths, so that layers stacked on one another keep theirs apart.
    pub fn private(owner: &Key, inputs: &mut Inputs) -> Linker {
        // As long as the path it replaces in the loader.
        let table = format!("/.crashfarm/{}", owner.hex())[..ld_cache::PATH.len()].to_owned();
        Linker {
            search: Search::new(format!("{table}.d").into(), inputs),
            private: Some(table),
            table: Table::new(),
        }
    }

    /// Brings what the file at `place` loads, and returns the names that the host lacks. A program
    /// that lacks any is left as it is. Files that are not ELF files of our architecture need nothing.
    pub fn link(
        &mut self,
        place: &Place,
        tree: &mut Tree,
        inputs: &mut Inputs,
    ) -> Result<Vec<String>> {
        let Some(object) = self.search.object(&place.host)? else {
            return Ok(Vec::new());
        };
        let mut closure = self.search.closure(place, object.clone(), inputs)?;
        if let Some(loader) = &object.loader {
            if !Path::new(&loader.text).is_file() {
                closure.missing.insert(0, loader.text.clone());
            }
            if !closure.missing.is_empty() {
                return Ok(closure.missing);
            }
            self.add_loader(&loader.text, tree, inputs)?;
            self.patch(&place.guest, &object, tree);
        }
        for library in &closure.libraries {
            self.add_library(library, tree).with_context(|| {
                format!("cannot bring the libraries of {}", place.host.display())
            })?;
        }
        Ok(closure.missing)
    }

    /// Writes the table. Call it once, after the last `link`.
    pub fn finish(mut self, tree: &mut Tree, inputs: &mut Inputs) -> Result<()> {
        if self.table.is_empty() {
            return Ok(());
        }
        let needed = OPENED_BY_GLIBC.map(str::to_owned).into();
        let glibc = Rc::new(Object { needed, ..Object::default() });
        let nowhere = Place { host: PathBuf::new(), guest: PathBuf::new() };
        for library in self.search.closure(&nowhere, glibc, inputs)?.libraries {
            self.add_library(&library, tree)?;
        }
        let path = self.private.as_deref().unwrap_or(ld_cache::PATH);
        tree.put(path, Node::bytes(ld_cache::encode(&self.table))).map(drop)
    }

    fn private_loader(&self) -> PathBuf {
        self.search.folder.join("ld.so")
    }

    fn add_loader(&mut self, loader: &str, tree: &mut Tree, inputs: &mut Inputs) -> Result<()> {
        let host = Path::new(loader);
        inputs.watch(host);
        let Some(table) = self.private.as_deref().filter(|_| loader == GLIBC_LOADER) else {
            return add_file(&Place { host: host.into(), guest: host.into() }, tree).map(drop);
        };
        if tree.get(self.private_loader()).is_some() {
            return Ok(());
        }
        let bytes = host::read(host)?;
        let find = |text: &str| position(&bytes, format!("{text}\0").as_bytes());
        let table_at = find(ld_cache::PATH).with_context(|| {
            format!("{loader} cannot be kept apart from the guest's own libc; put the program in the rootfs instead")
        })?;
        let mut patches = vec![(table_at, table.as_bytes().to_vec())];
        patches.extend(find(PRELOAD_LIST).map(spoil));
        tree.put(
            self.private_loader(),
            Node::new(Content::Copy { source: host.into(), patches }, 0o755),
        )
        .map(drop)
    }

    fn add_library(&mut self, library: &Library, tree: &mut Tree) -> Result<()> {
        let guest = &library.place.guest;
        if add_file(&library.place, tree)? {
            self.patch(guest, &library.object, tree);
        }
        if library.by_name {
            self.table.insert(name_of(guest).to_owned(), guest.clone());
        }
        Ok(())
    }

    /// Turns the copy at `guest` away from the root's own loader and system libraries.
    fn patch(&self, guest: &Path, object: &Object, tree: &mut Tree) {
        if self.private.is_none() {
            return;
        }
        let system = object.search.iter().filter(|folder| is_system_folder(&folder.text));
        let mut all: Vec<Patch> = system.map(|folder| spoil(folder.offset)).collect();
        if let Some(loader) = object.loader.as_ref().filter(|loader| loader.text == GLIBC_LOADER) {
            let mut path = self.private_loader().into_os_string().into_encoded_bytes();
            path.resize(GLIBC_LOADER.len(), 0);
            all.push((loader.offset, path));
        }
        if let Some(Node { content: Content::Copy { patches, .. }, .. }) = tree.get_mut(guest) {
            *patches = all;
        }
    }
}

/// Makes the absolute path at `offset` lead nowhere. Only its start changes, since the linker may
/// have let another string share its end.
fn spoil(offset: usize) -> Patch {
    (offset + 1, b"-".to_vec())
}

/// Puts a loader or a library in the tree, and tells whether the file there is now a host copy.
fn add_file(place: &Place, tree: &mut Tree) -> Result<bool> {
    let wanted = Node::copy(&place.host)?;
    let Some(present) = tree.get(&place.guest) else {
        tree.put(&place.guest, wanted)?;
        return Ok(true);
    };
    if !present.is_copy_of(&place.host) {
        let mut unpatched = present.clone();
        if let Content::Copy { patches, .. } = &mut unpatched.content {
            patches.clear();
        }
        if unpatched.read()? != wanted.read()? {
            bail!(
                "{} must go to {} in the guest, where {} has a different one; give the program another guest path",
                place.host.display(),
                tree.resolve(&place.guest)?.display(),
                if present.from_rootfs { "the rootfs" } else { "another program" },
            );
        }
    }
    let is_ours = !present.from_rootfs;
    // A path such as `bin/../lib` only works if every folder on the way exists.
    tree.put(host::folder_of(&place.guest), Node::folder())?;
    Ok(is_ours)
}

pub fn lacks(file: &Path, missing: &[String]) -> anyhow::Error {
    anyhow::anyhow!(
        "{} needs {}, which the host does not have; install it, or add its folder to LD_LIBRARY_PATH",
        file.display(),
        missing.join(" and "),
    )
}
