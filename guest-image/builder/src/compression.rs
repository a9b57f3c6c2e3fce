//! Unpacks kernels, modules and tars. The format is told by the first bytes, never by a name.

use std::io::{BufRead, Read};

use anyhow::{Context, Result};

use crate::host::u32_at;

const LZ4_LEGACY: &[u8] = b"\x02\x21\x4c\x18";
const LZ4_LEGACY_BLOCK_BYTES: usize = 8 << 20;

/// Reads gzip, xz or zstd as what it holds, and anything else as it is.
pub fn decoder<'a>(mut input: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(lzma_rust2::XzReader::new(input, true)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(input)?),
        _ => Box::new(input),
    })
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    if let Some(blocks) = packed.strip_prefix(LZ4_LEGACY) {
        return unpack_lz4_legacy(blocks);
    }
    let mut bytes = Vec::new();
    decoder(packed)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The framing of `lz4 -l`, which the kernel uses: a length, then a block, and no end mark.
fn unpack_lz4_legacy(mut blocks: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut buffer = vec![0; LZ4_LEGACY_BLOCK_BYTES];
    while let Some(length) = u32_at(blocks, 0) {
        let (block, rest) =
            blocks[4..].split_at_checked(length as usize).context("the lz4 data is cut short")?;
        let unpacked = lz4_flex::block::decompress_into(block, &mut buffer)?;
        bytes.extend_from_slice(&buffer[..unpacked]);
        blocks = rest;
    }
    Ok(bytes)
}
