//! What a program or a library says about a call site: whose it is, and how to get past it.

use std::path::Path;

use crashfarm_agent::caller::MappedFile;

use super::debug_info::{DebugInfo, SourceCall};
use super::runtime;
use super::symbols::Symbols;
use crate::arch::elf::Elf;
use crate::arch::machine_code;
use crate::arch::unwind::{Rule, UnwindTables};

/// What is known of an address that a call returns to.
pub struct Site {
    /// Whether the instruction before it can be a call. If not, the stack was misread.
    pub follows_call: bool,
    pub owner: Owner,
    /// How to find the next frame.
    pub rule: Option<Rule>,
}

/// Whose code a site is in.
pub enum Owner {
    Program(Place),
    Runtime,
    /// It may be the program's, but has no name.
    Unknown,
}

/// A place in a program's own code.
#[derive(Clone)]
pub struct Place {
    pub function: String,
    pub line: Option<String>,
    pub is_in_dependency: bool,
}

/// A program or a shared library on the host, which is known to be the one that was mapped.
pub struct Program {
    elf: Elf,
    tables: UnwindTables,
    /// `None` for a library that is all runtime.
    names: Option<Names>,
}

impl Program {
    /// `None` if the file at `path` is not `mapped`, or if it is an interpreter.
    pub fn read(path: &Path, mapped: &MappedFile) -> Option<Program> {
        let file_name = mapped.path.rsplit('/').next()?;
        if runtime::is_interpreter(file_name) {
            return None;
        }
        let elf = Elf::open(path, mapped.header_digest)?;
        let tables = UnwindTables::read(&elf);
        let names = (!runtime::is_library(file_name)).then(|| Names::read(&elf));
        Some(Program { elf, tables, names })
    }

    pub fn bytes_read(&self) -> usize {
        self.elf.bytes_read()
    }

    /// The site that returns to an offset in the file.
    pub fn site(&self, offset: u32) -> Option<Site> {
        // The call's last byte stands for it. The next one may be in another line or function.
        let call = self.elf.address_of(offset.checked_sub(1)?.into())?;
        let end = call.checked_add(1)?;
        let code = self.elf.code(end.saturating_sub(machine_code::CALL_BYTES_MAX)..end)?;
        let owner = self.names.as_ref().map_or(Owner::Runtime, |names| names.owner(call));
        let rule = self.tables.rule(&self.elf, call);
        Some(Site { follows_call: machine_code::ends_in_call(&code), owner, rule })
    }
}

/// The names in a file that may hold the program's own code.
struct Names {
    symbols: Symbols,
    debug_info: Option<DebugInfo>,
    /// Where a statically linked libc starts. It is linked last, and its start-up code comes first.
    libc_start: Option<u64>,
}

impl Names {
    fn read(elf: &Elf) -> Names {
        let symbols = Symbols::read(elf);
        let libc_start = symbols.address_of("__libc_start_main");
        Names { symbols, debug_info: DebugInfo::read(elf), libc_start }
    }

    fn owner(&self, address: u64) -> Owner {
        let calls = self.calls_at(address);
        // Code that has debug information, when libc has none, is not libc's wherever it lies.
        let is_libc = |start| address >= start && calls.is_some() == self.calls_at(start).is_some();
        if self.libc_start.is_some_and(is_libc) {
            return Owner::Runtime;
        }
        calls
            .unwrap_or_else(|| vec![SourceCall::default()])
            .into_iter()
            .map(|call| self.owner_of_call(call, address))
            .find(|owner| !matches!(owner, Owner::Runtime))
            .unwrap_or(Owner::Runtime)
    }

    fn owner_of_call(&self, call: SourceCall, address: u64) -> Owner {
        let is_standard_file = call.file.as_deref().is_some_and(runtime::is_source);
        let is_standard = is_standard_file && call.function.is_some();
        let names = call.function.map_or_else(|| self.symbols.names_at(address), |name| vec![name]);
        if names.iter().any(|name| runtime::is_entry_point(name)) {
            return Owner::Unknown;
        }
        if is_standard || names.iter().any(|name| runtime::is_function(name)) {
            return Owner::Runtime;
        }
        let is_in_dependency = call.file.as_deref().is_some_and(runtime::is_dependency);
        let line = call.line.filter(|_| !is_standard_file);
        match <[String; 1]>::try_from(names) {
            Ok([function]) => Owner::Program(Place { function, line, is_in_dependency }),
            Err(_) => Owner::Unknown,
        }
    }

    fn calls_at(&self, address: u64) -> Option<Vec<SourceCall>> {
        self.debug_info.as_ref()?.calls_at(address)
    }
}
