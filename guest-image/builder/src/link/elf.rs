//! What an ELF file asks of the dynamic loader. The file is read, never run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use goblin::elf::{Elf, dynamic, header, program_header, symver};

use crate::host;

/// A string in the file, and where it is, so that a copy can be patched.
#[derive(Debug)]
pub struct Located {
    pub text: String,
    pub offset: usize,
}

#[derive(Debug, Default)]
pub struct Object {
    pub loader: Option<Located>,
    pub needed: Vec<String>,
    /// The folders of `DT_RUNPATH`, else those of `DT_RPATH`.
    pub search: Vec<Located>,
    /// `DT_RPATH` also serves the libraries below this one; `DT_RUNPATH` does not.
    pub has_runpath: bool,
    /// Each a library, and a version of its symbols that this file cannot start without.
    pub needed_versions: Vec<(String, String)>,
    pub defined_versions: Vec<String>,
}

impl Object {
    /// `None` for anything but an ELF file of our architecture.
    pub fn read(path: &Path) -> Result<Option<Object>> {
        if !host::head(path)?.starts_with(header::ELFMAG) {
            return Ok(None);
        }
        let bytes = host::read(path)?;
        let elf = Elf::parse(&bytes).ok();
        Ok(elf
            .filter(|elf| elf.is_64 && elf.header.e_machine == crate::arch::ELF_MACHINE)
            .map(|elf| Object::of(&elf)))
    }

    /// A version that this file needs of `name` and that `library` is too old to have.
    pub fn unmet_version(&self, name: &str, library: &Object) -> Option<&str> {
        // The loader accepts a library that has no versions at all.
        let defined = &library.defined_versions;
        let mut needed =
            self.needed_versions.iter().filter(|(file, _)| file == name && !defined.is_empty());
        needed.find(|(_, version)| !defined.contains(version)).map(|(_, version)| version.as_str())
    }

    fn of(elf: &Elf) -> Object {
        let segment =
            elf.program_headers.iter().find(|segment| segment.p_type == program_header::PT_INTERP);
        let loader = segment.zip(elf.interpreter).map(|(segment, text)| Located {
            text: text.trim_end_matches('\0').to_owned(),
            offset: segment.p_offset as usize,
        });
        let runpath = folders(elf, dynamic::DT_RUNPATH);
        Object {
            loader,
            needed: elf.libraries.iter().map(|name| (*name).to_owned()).collect(),
            needed_versions: needed_versions(elf),
            defined_versions: defined_versions(elf),
            has_runpath: runpath.is_some(),
            search: runpath.or_else(|| folders(elf, dynamic::DT_RPATH)).unwrap_or_default(),
        }
    }
}

fn folders(elf: &Elf, tag: u64) -> Option<Vec<Located>> {
    let section = elf.dynamic.as_ref()?;
    let index = section.dyns.iter().find(|entry| entry.d_tag == tag)?.d_val as usize;
    let mut offset = section.info.strtab + index;
    let located = elf.dynstrtab.get_at(index)?.split(':').map(|text| {
        let folder = Located { text: text.to_owned(), offset };
        offset += text.len() + 1;
        folder
    });
    Some(located.collect())
}

fn needed_versions(elf: &Elf) -> Vec<(String, String)> {
    let string = |index| elf.dynstrtab.get_at(index).unwrap_or_default().to_owned();
    let mut versions = Vec::new();
    for library in elf.verneed.iter().flat_map(|section| section.iter()) {
        let firm = library.iter().filter(|version| version.vna_flags & symver::VER_FLG_WEAK == 0);
        versions.extend(firm.map(|version| (string(library.vn_file), string(version.vna_name))));
    }
    versions
}

fn defined_versions(elf: &Elf) -> Vec<String> {
    let versions = elf.verdef.iter().flat_map(|section| section.iter());
    let names =
        versions.filter_map(|version| elf.dynstrtab.get_at(version.iter().next()?.vda_name));
    names.map(str::to_owned).collect()
}

/// A search folder as seen from a file in `origin`. `None` if it depends on the working folder.
pub fn expand(folder: &str, origin: &Path) -> Option<PathBuf> {
    match folder.strip_prefix("$ORIGIN").or_else(|| folder.strip_prefix("${ORIGIN}")) {
        Some(rest) => Some(origin.join(rest.trim_start_matches('/'))),
        None => folder.starts_with('/').then(|| folder.into()),
    }
}
