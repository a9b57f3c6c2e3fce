//! Reads a kernel file: its release, and the form of it that boots fastest.
//!
//! On x86-64 it is a bzImage or an ELF, and the offsets are those of the boot protocol's setup header.
//! On arm64 it is an `Image`, which may be packed, and may then lie within a program for EFI.

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;

use crate::arch::{IS_ARM64, NAME};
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
    let image = if IS_ARM64 { &arm64_image(image).unwrap_or_default() } else { image };
    let banner = if is_bzimage(image) {
        u32_at(image, VERSION_POINTER).map(|pointer| (pointer & 0xffff) as usize + SECTOR_BYTES)
    } else if IS_ARM64 || image.starts_with(b"\x7fELF") {
        position(image, b"Linux version ").map(|at| at + "Linux version ".len())
    } else {
        None
    };
    banner
        .and_then(|at| str::from_utf8(c_string(image, at)?).ok()?.split(' ').next())
        .filter(|release| crate::host::is_word(release))
        .map(str::to_owned)
        .with_context(|| {
            format!("it is not an {NAME} Linux kernel; give a vmlinuz or a kernel .deb")
        })
}

/// The plain `Image` in a kernel file for arm64.
fn arm64_image(file: &[u8]) -> Option<Vec<u8>> {
    let packed = match file.get(4..8)? {
        b"zimg" => file.get(u32_at(file, 8)? as usize..)?.get(..u32_at(file, 12)? as usize)?,
        _ => file,
    };
    compression::unpack(packed).ok().filter(|image| image.get(56..60) == Some(b"ARM\x64"))
}

/// The ELF inside a bzImage if QEMU can enter it, which spares the guest unpacking itself under
/// emulation; else the bzImage.
pub fn bootable(image: Vec<u8>) -> Result<Vec<u8>> {
    if IS_ARM64 {
        return arm64_image(&image).context("the kernel file is damaged");
    } else if !is_bzimage(&image) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_for_arm64_is_found_plain_packed_and_within_a_program_for_efi() {
        let image = [&[0; 56], &b"ARM\x64 Linux version 6.1.0"[..]].concat();
        let packed = zstd::encode_all(&*image, 0).unwrap();
        let place = [16, packed.len() as u32].map(u32::to_le_bytes).concat();
        let for_efi = [b"MZ\0\0zimg", &*place, &*packed, b"more"].concat();
        for file in [&image, &packed, &for_efi] {
            assert_eq!(arm64_image(file).as_ref(), Some(&image));
        }
        assert_eq!(arm64_image(&[0; 99]), None);
    }
}
