//! Finding the functions at an address in a symbol table, and making their names readable.

use std::ops::Range;

use cpp_demangle::DemangleOptions;
use goblin::elf::sym::{Sym, Symtab};

use crate::arch::elf::{Elf, FORMAT, string_at};

/// What compilers append to the name of a copy or a piece of a function.
const COPY_SUFFIXES: [&str; 7] =
    [".constprop.", ".isra.", ".part.", ".cold", ".llvm.", ".lto_priv.", ".localalias"];

/// The functions of a program or a library.
#[derive(Default)]
pub struct Symbols {
    /// The addresses of each function, and the offset of its name.
    functions: Vec<(Range<u64>, usize)>,
    names: Vec<u8>,
}

impl Symbols {
    /// Reads the full table. A stripped library still has the functions that it exports.
    pub fn read(elf: &Elf) -> Symbols {
        Symbols::read_table(elf, ".symtab", ".strtab")
            .or_else(|| elf.is_library().then(|| Symbols::read_table(elf, ".dynsym", ".dynstr"))?)
            .unwrap_or_default()
    }

    fn read_table(elf: &Elf, table: &str, names: &str) -> Option<Symbols> {
        let table = elf.content(elf.section(table)?)?;
        let count = table.len() / Sym::size(FORMAT.container);
        let functions = Symtab::parse(&table, 0, count, FORMAT)
            .ok()?
            .iter()
            .filter(|symbol| symbol.is_function() && symbol.st_shndx != 0)
            .map(|symbol| {
                (symbol.st_value..symbol.st_value.saturating_add(symbol.st_size), symbol.st_name)
            })
            .collect();
        Some(Symbols { functions, names: elf.content(elf.section(names)?)? })
    }

    /// The readable names of the functions that cover an address. There are several for aliases,
    /// and for functions that were merged because their code is the same.
    pub fn names_at(&self, address: u64) -> Vec<String> {
        let covering = self.functions.iter().filter(|(addresses, _)| addresses.contains(&address));
        let mut names: Vec<String> =
            covering.filter_map(|(_, name)| string_at(&self.names, *name)).map(readable).collect();
        names.dedup();
        names
    }

    /// Where the function with a name starts.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let is_named = |offset: usize| string_at(&self.names, offset) == Some(name);
        let (addresses, _) = self.functions.iter().find(|(_, offset)| is_named(*offset))?;
        Some(addresses.start)
    }
}

/// A function's name as its source has it: not mangled, and with no hash, suffix or parameters.
pub fn readable(symbol: &str) -> String {
    let suffix_start = COPY_SUFFIXES.iter().filter_map(|suffix| symbol.find(suffix)).min();
    // In Go a dot follows the package, so `main.coldStart` has no suffix.
    let is_word_end = |at: &usize| {
        let rest = symbol[*at..].strip_prefix(".cold").unwrap_or_default();
        rest.is_empty() || rest.starts_with('.')
    };
    let symbol = &symbol[..suffix_start.filter(is_word_end).unwrap_or(symbol.len())];
    match rustc_demangle::try_demangle(symbol) {
        Ok(name) => format!("{name:#}"),
        Err(_) => demangle_cpp(symbol).unwrap_or_else(|| symbol.to_owned()),
    }
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    // Without this prefix, a C function called `f` would be read as the type `float`.
    let mangled = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol))?.ok()?;
    mangled.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
}
