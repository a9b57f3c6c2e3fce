//! Finding the functions and source lines at an address, inlined ones included, in DWARF.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gimli::{Dwarf, LittleEndian, Reader, SectionId, UnitRef, UnitSectionOffset};

use super::symbols::readable;
use crate::arch::elf::{Bytes, Elf};

/// The sections that functions and lines are read from. The others are large and not needed.
const SECTIONS: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// The debug information of a program or a library.
pub struct DebugInfo {
    context: addr2line::Context<Bytes>,
    /// The `dropped_code_end` of each unit that has been looked at.
    dropped_code_ends: RefCell<HashMap<UnitSectionOffset, u64>>,
}

/// A call in the source. Inlining puts several at one address.
#[derive(Default)]
pub struct SourceCall {
    /// The function that makes the call.
    pub function: Option<String>,
    /// The whole path of the source file.
    pub file: Option<String>,
    /// As in `src/store.c:12`.
    pub line: Option<String>,
}

impl DebugInfo {
    /// `None` if the file has none, or it is damaged or too large.
    pub fn read(elf: &Elf) -> Option<DebugInfo> {
        elf.section(SectionId::DebugInfo.name())?;
        let dwarf = Dwarf::load(|id| {
            if SECTIONS.contains(&id) && elf.section(id.name()).is_some() {
                elf.bytes(id.name()).ok_or(())
            } else {
                Ok(Bytes::new([].into(), LittleEndian))
            }
        });
        let context = addr2line::Context::from_dwarf(dwarf.ok()?).ok()?;
        Some(DebugInfo { context, dropped_code_ends: RefCell::default() })
    }

    /// The calls at an address, innermost first. `None` if it is not described.
    pub fn calls_at(&self, address: u64) -> Option<Vec<SourceCall>> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut ends = self.dropped_code_ends.borrow_mut();
        if address < *ends.entry(unit.header.offset()).or_insert_with(|| dropped_code_end(unit)) {
            return None;
        }
        let folder = unit.comp_dir.as_ref().and_then(|folder| folder.to_string_lossy().ok());
        let folder = folder.unwrap_or_default();
        let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut calls = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let function = frame.function.and_then(|name| Some(readable(&name.raw_name().ok()?)));
            let (file, number) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let line = file.zip(number);
            calls.push(SourceCall {
                function,
                file: file.map(str::to_owned),
                line: line.map(|(file, n)| format!("{}:{n}", shorten(file, &folder).display())),
            });
        }
        (!calls.is_empty()).then_some(calls)
    }
}

/// Where the longest function ends that the linker dropped from a unit. Such functions are
/// described as if at address 0, so a long one seems to cover real code.
fn dropped_code_end(unit: UnitRef<Bytes>) -> u64 {
    let lines = unit.line_program.clone().and_then(|lines| lines.sequences().ok());
    let sequences = lines.map(|(_, sequences)| sequences).unwrap_or_default();
    sequences.iter().filter(|code| code.start == 0).map(|code| code.end).max().unwrap_or(0)
}

/// A source file's path from the folder that it was compiled in, if it is under that.
fn shorten(file: &str, folder: &str) -> PathBuf {
    let file = Path::new(file);
    file.strip_prefix(folder).unwrap_or(file).components().collect()
}
