//! Reads a kernel file: its release, and the form of it that boots fastest.
//!
//! Offsets are those of the x86 boot protocol's setup header.

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;

use crate::compression;
use crate::host::{c_string, position, u32_at};

const SETUP_SECTORS: usize = 0x1f1;
const MAGIC: usize = 0x202;
const VERSION_POINTER: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const SECTOR_BYTES: usize = 512;
/// `XEN_ELFNOTE_PHYS32_ENTRY`: where QEMU enters an ELF kernel.
const PVH_NOTE: u32 = 18;

pub fn release(image: &[u8]) -> Result<String> {
    let banner = if is_bzimage(image) {
        u32_at(image, VERSION_POINTER).map(|pointer| (pointer & 0xffff) as usize + SECTOR_BYTES)
    } else if image.starts_with(b"\x7fELF") {
        position(image, b"Linux version ").map(|at| at + "Linux version ".len())
    } else {
        None
    };
    banner
        .and_then(|at| str::from_utf8(c_string(image, at)?).ok()?.split(' ').next())
        .filter(|release| crate::host::is_word(release))
        .map(str::to_owned)
        .context("it is not an x86-64 Linux kernel; give a vmlinuz or a kernel .deb")
}

/// The ELF inside a bzImage if QEMU can enter it, which spares the guest unpacking itself under
/// emulation; else the bzImage.
pub fn bootable(image: Vec<u8>) -> Result<Vec<u8>> {
    if !is_bzimage(&image) {
        ensure!(
            has_pvh_note(&image),
            "QEMU cannot boot an ELF kernel without CONFIG_PVH; give its bzImage"
        );
        return Ok(image);
    }
    let payload = payload(&image).context("the kernel file is cut short")?;
    // A format that we do not know comes back unchanged, and so has no note.
    let elf = compression::unpack(payload).context("the kernel file is damaged")?;
    Ok(if has_pvh_note(&elf) { elf } else { image })
}

fn is_bzimage(image: &[u8]) -> bool {
    image.get(MAGIC..MAGIC + 4) == Some(b"HdrS")
}

fn payload(image: &[u8]) -> Option<&[u8]> {
    let setup_sectors = match image[SETUP_SECTORS] {
        0 => 4,
        sectors => usize::from(sectors),
    };
    let start = (setup_sectors + 1) * SECTOR_BYTES + u32_at(image, PAYLOAD_OFFSET)? as usize;
    let payload = image.get(start..start + u32_at(image, PAYLOAD_LENGTH)? as usize)?;
    // The unpacked size follows the data, except with gzip, whose own trailer ends in it.
    match payload {
        [0x1f, 0x8b, ..] => Some(payload),
        _ => Some(payload.split_last_chunk::<4>()?.0),
    }
}

fn has_pvh_note(bytes: &[u8]) -> bool {
    let Ok(elf) = Elf::parse(bytes) else {
        return false;
    };
    let notes = elf.iter_note_headers(bytes).into_iter().flatten();
    notes.map_while(Result::ok).any(|note| note.name == "Xen" && note.n_type == PVH_NOTE)
}
