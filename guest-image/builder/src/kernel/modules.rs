//! Picks modules from a kernel's module folder, and makes them quick to load.
//!
//! A package has no `modules.dep`, so dependencies come from each module's `.modinfo`. Names are
//! spelt with underscores throughout, as the kernel does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;

use super::source::Source;
use crate::arch::NAME;
use crate::compression;
use crate::host::{self, children, name_of};
use crate::key::Inputs;

const SIGNATURE_MARK: &[u8] = b"~Module signature appended~\n";
/// `struct module_signature`, which ends in the signature's length.
const SIGNATURE_HEADER_BYTES: usize = 12;
const SIGNATURES_ENFORCED: [&str; 3] = [
    "CONFIG_MODULE_SIG_FORCE=y",
    "CONFIG_LOCK_DOWN_KERNEL_FORCE_INTEGRITY=y",
    "CONFIG_LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY=y",
];

struct Module {
    bytes: Vec<u8>,
    needs: Vec<String>,
    /// Soft dependencies: names or aliases that modprobe would load first.
    wants: Vec<String>,
}

pub struct Modules {
    files: BTreeMap<String, PathBuf>,
    built_in: BTreeSet<String>,
    used: BTreeMap<String, Module>,
    may_alter: bool,
}

impl Modules {
    pub fn index(source: &Source, inputs: &mut Inputs) -> Result<Modules> {
        let list = source.modules.join("modules.builtin");
        inputs.watch(&list);
        let built_in = fs::read_to_string(list).unwrap_or_default();
        // Without the configuration we cannot know that an unsigned module would load.
        let config = source.config.as_ref().and_then(|path| fs::read_to_string(path).ok());
        let mut modules = Modules {
            files: BTreeMap::new(),
            built_in: built_in.lines().filter_map(|line| module_name(line.as_ref())).collect(),
            used: BTreeMap::new(),
            may_alter: config
                .is_some_and(|text| !text.lines().any(|line| SIGNATURES_ENFORCED.contains(&line))),
        };
        modules.scan(&source.modules)?;
        Ok(modules)
    }

    fn scan(&mut self, dir: &Path) -> Result<()> {
        for path in children(dir)? {
            if let Some(name) = module_name(&path) {
                self.files.insert(name, path);
            } else if path.is_dir() && !path.is_symlink() {
                self.scan(&path)?;
            }
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.built_in.contains(name) || self.files.contains_key(name)
    }

    /// The modules to load for `name`, each after those it depends on.
    pub fn load_order(&mut self, name: &str, inputs: &mut Inputs) -> Result<Vec<String>> {
        let mut order = Vec::new();
        self.visit(name, &mut BTreeSet::new(), &mut order, inputs)?;
        Ok(order)
    }

    /// Every module that `load_order` has named, decompressed.
    pub fn used(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.used.iter().map(|(name, module)| (name.as_str(), module.bytes.as_slice()))
    }

    fn visit(
        &mut self,
        name: &str,
        seen: &mut BTreeSet<String>,
        order: &mut Vec<String>,
        inputs: &mut Inputs,
    ) -> Result<()> {
        if self.built_in.contains(name) || !seen.insert(name.to_owned()) {
            return Ok(());
        }
        if !self.used.contains_key(name) {
            let path = self.files.get(name).with_context(|| {
                format!("the module {name} is missing; install all of the kernel's module packages")
            })?;
            inputs.watch(path);
            let module = read(path, self.may_alter)
                .with_context(|| format!("{} is not a sound kernel module", path.display()))?;
            self.used.insert(name.to_owned(), module);
        }
        let module = &self.used[name];
        let mut first = module.needs.clone();
        first.extend(module.wants.iter().filter_map(|alias| self.provider(alias)));
        for dependency in first {
            self.visit(&dependency, seen, order, inputs)?;
        }
        order.push(name.to_owned());
        Ok(())
    }

    /// The portable module behind a soft dependency. Those of filesystems are checksums, whose
    /// accelerated modules refuse to load on a CPU without the instructions.
    fn provider(&self, alias: &str) -> Option<String> {
        let algorithm = match alias.trim_start_matches("crypto_") {
            "xxhash64" => "xxhash",
            "blake2b_256" => "blake2b",
            other => other,
        };
        let names = ["_generic", "_cryptoapi", ""].map(|suffix| format!("{algorithm}{suffix}"));
        names.into_iter().find(|name| self.has(name))
    }
}

fn module_name(path: &Path) -> Option<String> {
    let endings = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"];
    let stem = endings.iter().find_map(|ending| name_of(path).strip_suffix(ending))?;
    Some(stem.replace('-', "_"))
}

fn read(path: &Path, may_alter: bool) -> Result<Module> {
    let mut bytes = compression::unpack(&host::read(path)?)?;
    let elf = Elf::parse(&bytes)?;
    let section = |name| {
        let mut sections = elf.section_headers.iter().enumerate();
        sections.find(|(_, section)| elf.shdr_strtab.get_at(section.sh_name) == Some(name))
    };
    let info = section(".modinfo").and_then(|(_, section)| bytes.get(section.file_range()?));
    let info = String::from_utf8_lossy(info.context("it has no .modinfo")?).replace('-', "_");
    let values = |key| info.split('\0').filter_map(move |field| field.strip_prefix(key));
    let needs = values("depends=").flat_map(|list| list.split(',')).filter(|name| !name.is_empty());
    let wants = values("softdep=pre:")
        .flat_map(|list| list.split_whitespace().take_while(|word| *word != "post:"));
    let (needs, wants) = (needs.map(str::to_owned).collect(), wants.map(str::to_owned).collect());
    ensure!(elf.is_64, "it is not for {NAME}");

    if may_alter {
        // The kernel finds type information by the section's name, and checks all of it at load.
        // Starting the name one byte later, as "BTF", hides it and moves nothing.
        if let Some((index, section)) = section(".BTF") {
            let at = elf.header.e_shoff as usize + index * usize::from(elf.header.e_shentsize);
            let name = (section.sh_name as u32 + 1).to_le_bytes();
            bytes
                .get_mut(at..at + 4)
                .context("its section table is cut short")?
                .copy_from_slice(&name);
        }
        bytes.truncate(unsigned_length(&bytes).unwrap_or(bytes.len()));
    }
    Ok(Module { bytes, needs, wants })
}

fn unsigned_length(module: &[u8]) -> Option<usize> {
    let signed = module.strip_suffix(SIGNATURE_MARK)?;
    let signature_bytes = u32::from_be_bytes(*signed.last_chunk()?) as usize;
    signed.len().checked_sub(SIGNATURE_HEADER_BYTES + signature_bytes)
}
