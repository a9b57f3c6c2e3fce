//! A disk as a stream: each 4 KiB block that is not all zeroes, after its offset as eight
//! little-endian bytes. The same content always gives the same stream.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use crashfarm_config::secrets;
use crashfarm_core::Image;
use crashfarm_machine::disk::image_file::{self, BLOCK_BYTES};

const BUFFER_BYTES: usize = 1 << 18;

/// The same disk, with a stand-in for each secret.
pub fn disguised(image: Image, scratch: &Path) -> io::Result<Image> {
    if !secrets::are_any() {
        return Ok(image);
    }
    let file = tempfile::tempfile_in(scratch)?;
    image_file::save(&image, &file).and_then(|()| secrets::disguise(&file))?;
    image_file::open(file)
}

pub fn write(image: &Image, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    image_file::for_each_block(image, |offset, block| {
        out.write_all(&offset.to_le_bytes()).and_then(|()| out.write_all(block))
    })?;
    out.flush()
}

pub fn read(stream: &mut dyn Read, size_bytes: u64, scratch: &Path) -> Result<Image> {
    let file = tempfile::tempfile_in(scratch)?;
    file.set_len(size_bytes)?;
    let mut stream = BufReader::with_capacity(BUFFER_BYTES, stream);
    let (mut offset, mut block) = ([0; 8], [0; BLOCK_BYTES]);
    while !stream.fill_buf()?.is_empty() {
        stream.read_exact(&mut offset)?;
        stream.read_exact(&mut block)?;
        let offset = u64::from_le_bytes(offset);
        ensure!(
            offset < size_bytes && offset.is_multiple_of(BLOCK_BYTES as u64),
            "no block of the volume starts at byte {offset}"
        );
        file.write_all_at(&block, offset)?;
    }
    secrets::restore(&file)?;
    Ok(image_file::open(file)?)
}
