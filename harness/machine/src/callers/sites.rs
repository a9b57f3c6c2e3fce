//! Remembering call sites, and the programs that they were read from, in bounded memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crashfarm_agent::caller::MappedFile;

use super::program::{Program, Site};

const SITES_MAX: usize = 1 << 15;
/// Each program keeps its file open.
const PROGRAMS_MAX: usize = 32;
/// Once the programs hold this much, they are dropped before another is read.
const PROGRAM_BYTES_MAX: usize = 64 << 20;

type OnHost = Box<dyn Fn(&Path) -> PathBuf + Send>;

/// The call sites seen so far. They outlast their programs, which are large and soon not needed.
pub struct Sites {
    on_host: OnHost,
    sites: HashMap<(Arc<MappedFile>, u32), Option<Site>>,
    programs: HashMap<Arc<MappedFile>, Option<Program>>,
}

impl Sites {
    pub fn new(on_host: OnHost) -> Sites {
        Sites { on_host, sites: HashMap::new(), programs: HashMap::new() }
    }

    /// The site that returns to an offset in a file. `None` if the host does not have that file.
    pub fn get(&mut self, file: &Arc<MappedFile>, offset: u32) -> Option<&Site> {
        let key = (file.clone(), offset);
        if !self.sites.contains_key(&key) {
            if self.sites.len() >= SITES_MAX {
                self.sites.clear();
            }
            let site = self.program(file).and_then(|program| program.site(offset));
            self.sites.insert(key.clone(), site);
        }
        self.sites[&key].as_ref()
    }

    fn program(&mut self, file: &Arc<MappedFile>) -> Option<&Program> {
        if !self.programs.contains_key(file) {
            let bytes: usize = self.programs.values().flatten().map(Program::bytes_read).sum();
            if self.programs.len() >= PROGRAMS_MAX || bytes >= PROGRAM_BYTES_MAX {
                self.programs.clear();
            }
            let path = (self.on_host)(Path::new(&file.path));
            self.programs.insert(file.clone(), Program::read(&path, file));
        }
        self.programs[file].as_ref()
    }
}
