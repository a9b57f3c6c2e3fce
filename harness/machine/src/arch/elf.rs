//! Reading the parts of an ELF file that are asked for, and no others.

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crashfarm_agent::caller::{HEADER_BYTES, header_digest};
use flate2::read::ZlibDecoder;
use gimli::{EndianArcSlice, LittleEndian};
use goblin::container::{Container, Ctx, Endian};
use goblin::elf::compression_header::{CompressionHeader, ELFCOMPRESS_ZLIB};
use goblin::elf::header::ET_DYN;
use goblin::elf::program_header::{PT_INTERP, PT_LOAD, ProgramHeader};
use goblin::elf::section_header::{SHF_COMPRESSED, SHT_NOBITS, SectionHeader};

/// The most that is read of one file's sections. A larger program is named from its symbols alone.
const SECTION_BYTES_MAX: usize = 128 << 20;
const FUNCTION_BYTES_MAX: u64 = 1 << 20;

/// The word size and byte order of both architectures.
pub const FORMAT: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// The content of a section.
pub type Bytes = EndianArcSlice<LittleEndian>;

/// An open program or library. Its addresses are those that it was linked for.
pub struct Elf {
    file: File,
    is_relocatable: bool,
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
    bytes_read: Cell<usize>,
}

impl Elf {
    /// `None` unless the file is for this architecture, and its header has the given digest.
    pub fn open(path: &Path, digest: u64) -> Option<Elf> {
        // Opening a pipe would block.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        let mut start = [0; HEADER_BYTES];
        file.read_at(&mut start, 0).ok()?;
        let header = goblin::elf::Elf::parse_header(&start).ok()?;
        if header_digest(&start) != digest || header.e_machine != crashfarm_image::arch::ELF_MACHINE
        {
            return None;
        }
        let count = usize::from(header.e_phnum);
        let table = read(&file, header.e_phoff, count * ProgramHeader::size(FORMAT))?;
        let segments = ProgramHeader::parse(&table, 0, count, FORMAT).ok()?;
        let count = usize::from(header.e_shnum);
        let table = read(&file, header.e_shoff, count * SectionHeader::size(FORMAT))?;
        let sections = SectionHeader::parse_from(&table, 0, count, FORMAT).ok()?;
        let mut elf = Elf {
            file,
            is_relocatable: header.e_type == ET_DYN,
            segments,
            sections,
            section_names: Vec::new(),
            bytes_read: Cell::new(0),
        };
        elf.section_names = elf.content(elf.sections.get(usize::from(header.e_shstrndx))?)?;
        Some(elf)
    }

    pub fn is_library(&self) -> bool {
        self.is_relocatable && self.segments.iter().all(|segment| segment.p_type != PT_INTERP)
    }

    /// The size of all the sections that have been read.
    pub fn bytes_read(&self) -> usize {
        self.bytes_read.get()
    }

    /// The address of the code at an offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.code_segments().find_map(|segment| {
            let within = offset.checked_sub(segment.p_offset)?;
            segment.p_vaddr.checked_add(within).filter(|_| within < segment.p_filesz)
        })
    }

    /// The machine code at some addresses, cut short where its segment begins.
    pub fn code(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        self.code_segments().find_map(|segment| {
            let start = addresses.start.saturating_sub(segment.p_vaddr);
            let end = addresses.end.checked_sub(segment.p_vaddr)?;
            let length = end.checked_sub(start)?;
            if end > segment.p_filesz || length > FUNCTION_BYTES_MAX {
                return None;
            }
            read(&self.file, segment.p_offset.checked_add(start)?, length as usize)
        })
    }

    pub fn section(&self, name: &str) -> Option<&SectionHeader> {
        let is_named = |section: &&SectionHeader| {
            string_at(&self.section_names, section.sh_name) == Some(name)
        };
        self.sections.iter().find(is_named).filter(|section| section.sh_type != SHT_NOBITS)
    }

    /// The content of the section with a name, in the form that `gimli` reads.
    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        Some(Bytes::new(self.content(self.section(name)?)?.into(), LittleEndian))
    }

    /// The content of a section, decompressed. `None` if it is damaged or too large.
    pub fn content(&self, section: &SectionHeader) -> Option<Vec<u8>> {
        let room = SECTION_BYTES_MAX - self.bytes_read();
        let length = usize::try_from(section.sh_size).ok().filter(|length| *length <= room)?;
        let mut content = read(&self.file, section.sh_offset, length)?;
        if section.sh_flags & u64::from(SHF_COMPRESSED) != 0 {
            content = decompress(&content, room)?;
        }
        self.bytes_read.set(self.bytes_read() + content.len());
        Some(content)
    }

    fn code_segments(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD && segment.is_executable())
    }
}

/// The string that starts at an offset in a table of strings.
pub fn string_at(table: &[u8], offset: usize) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(table.get(offset..)?).ok()?.to_str().ok()
}

fn read(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

fn decompress(section: &[u8], bytes_max: usize) -> Option<Vec<u8>> {
    let header = CompressionHeader::parse(section, 0, FORMAT).ok()?;
    if header.ch_type != ELFCOMPRESS_ZLIB || header.ch_size > bytes_max as u64 {
        return None;
    }
    let mut content = vec![0; header.ch_size as usize];
    let compressed = section.get(CompressionHeader::size(FORMAT)..)?;
    ZlibDecoder::new(compressed).read_exact(&mut content).ok()?;
    Some(content)
}
