//! Works out which host libraries an ELF file loads, in the order that glibc's loader searches.
//!
//! A file may sit at different paths on the host and in the guest, so each `$ORIGIN` folder is
//! followed on both sides at once.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{env, fs};

use anyhow::Result;

use super::elf::{Object, expand};
use super::ld_cache::{self, Table};
use crate::arch::{LIBRARY_FOLDERS, LOADER_NAMES};
use crate::host::{folder_of, name_of};
use crate::key::Inputs;

/// One file or folder, on both sides.
#[derive(Clone)]
pub struct Place {
    pub host: PathBuf,
    pub guest: PathBuf,
}

pub struct Library {
    pub place: Place,
    pub object: Rc<Object>,
    /// Found by its name alone, so the guest's table must list it.
    pub by_name: bool,
}

#[derive(Default)]
pub struct Closure {
    pub libraries: Vec<Library>,
    /// Each starts with a library's name, up to the first space.
    pub missing: Vec<String>,
}

pub struct Search {
    /// The guest folder for libraries that are found by name.
    pub folder: PathBuf,
    /// Libraries that the user named, which come before the host's.
    pub preferred: Table,
    /// Libraries inside the user's folders, for when the host has none.
    pub spare: Table,
    library_path: Vec<PathBuf>,
    system: Table,
    objects: HashMap<PathBuf, Option<Rc<Object>>>,
}

pub fn is_system_folder(folder: &str) -> bool {
    LIBRARY_FOLDERS.contains(&folder.trim_end_matches('/'))
}

impl Search {
    pub fn new(folder: PathBuf, inputs: &mut Inputs) -> Search {
        inputs.watch(ld_cache::PATH.as_ref());
        let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        Search {
            folder,
            preferred: Table::new(),
            spare: Table::new(),
            library_path: env::split_paths(&library_path).filter(|dir| dir.is_absolute()).collect(),
            system: ld_cache::parse(&fs::read(ld_cache::PATH).unwrap_or_default()),
            objects: HashMap::new(),
        }
    }

    pub fn object(&mut self, path: &Path) -> Result<Option<Rc<Object>>> {
        if !self.objects.contains_key(path) {
            self.objects.insert(path.to_owned(), Object::read(path)?.map(Rc::new));
        }
        Ok(self.objects[path].clone())
    }

    /// Everything that loading `object` loads.
    pub fn closure(
        &mut self,
        place: &Place,
        object: Rc<Object>,
        inputs: &mut Inputs,
    ) -> Result<Closure> {
        let mut closure = Closure::default();
        let mut loaded: BTreeSet<String> = LOADER_NAMES.map(str::to_owned).into();
        let mut queue = VecDeque::from([(place.clone(), object, Vec::new())]);
        while let Some((place, object, inherited)) = queue.pop_front() {
            let own = own_folders(&place, &object);
            let (folders, passed_on) = if object.has_runpath {
                (own, inherited)
            } else {
                let all = [own, inherited].concat();
                (all.clone(), all)
            };
            for name in object.needed.iter().filter(|name| loaded.insert((*name).clone())) {
                match self.find(name, &folders, object.has_runpath, inputs)? {
                    Some(library) => {
                        if let Some(version) = object.unmet_version(name, &library.object) {
                            closure.missing.push(format!("{name} with {version}"));
                        }
                        queue.push_back((
                            library.place.clone(),
                            library.object.clone(),
                            passed_on.clone(),
                        ));
                        closure.libraries.push(library);
                    }
                    None => closure.missing.push(name.clone()),
                }
            }
        }
        Ok(closure)
    }

    fn find(
        &mut self,
        name: &str,
        folders: &[Place],
        is_runpath: bool,
        inputs: &mut Inputs,
    ) -> Result<Option<Library>> {
        // Each candidate is a host path, and the guest path too if the file dictates it.
        let mut candidates: Vec<(PathBuf, Option<PathBuf>)> = Vec::new();
        if name.contains('/') {
            candidates.push((name.into(), Some(name.into())));
        } else {
            let own = folders.iter().map(|dir| (dir.host.join(name), Some(dir.guest.join(name))));
            let from_env = self.library_path.iter().map(|dir| (dir.join(name), None));
            if is_runpath {
                candidates.extend(from_env.chain(own));
            } else {
                candidates.extend(own.chain(from_env));
            }
            let listed = [&self.preferred, &self.system].map(|table| table.get(name).cloned());
            let system = LIBRARY_FOLDERS.iter().map(|dir| Path::new(dir).join(name));
            let rest =
                listed.into_iter().flatten().chain(system).chain(self.spare.get(name).cloned());
            candidates.extend(rest.map(|host| (host, None)));
        }
        for (host, guest) in candidates {
            inputs.watch(&host);
            if host.is_file()
                && let Some(object) = self.object(&host)?
            {
                let by_name = guest.is_none();
                let guest = guest.unwrap_or_else(|| self.folder.join(name_of(name.as_ref())));
                return Ok(Some(Library { place: Place { host, guest }, object, by_name }));
            }
        }
        Ok(None)
    }
}

/// System folders are left to the search by name: in a rootfs they hold another libc.
fn own_folders(place: &Place, object: &Object) -> Vec<Place> {
    let folders = object.search.iter().filter(|folder| !is_system_folder(&folder.text));
    let places = folders.filter_map(|folder| {
        Some(Place {
            host: expand(&folder.text, folder_of(&place.host))?,
            guest: expand(&folder.text, folder_of(&place.guest))?,
        })
    });
    places.collect()
}
