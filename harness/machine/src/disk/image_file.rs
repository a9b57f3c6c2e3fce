//! Images as files: sparse raw disks in and out, and flattening.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crashfarm_core::{Extent, Image, Layer, SECTOR_BYTES, Sectors};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::store::PayloadFile;

/// Every volume's size is a multiple of this.
pub const BLOCK_BYTES: usize = 4096;

/// Reads a raw disk in place. Its holes cost nothing. The file must not change afterwards.
pub fn open(file: File) -> io::Result<Image> {
    let size_bytes = file.metadata()?.len();
    let mut runs = Vec::new();
    let mut offset = 0;
    while offset < size_bytes {
        let start = match seek(&file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        offset = seek(&file, SeekFrom::Hole(start))?;
        runs.push(Sectors { first: start / SECTOR_BYTES, end: offset.div_ceil(SECTOR_BYTES) });
    }
    let mut layer = Layer::over(Image::zeroes(size_bytes), PayloadFile::from_file(file)?);
    for sectors in runs {
        layer.push(Extent { sectors, payload: Some(sectors.bytes().start) });
    }
    Ok(layer.into_image())
}

/// Writes an image to an empty file as a raw disk, with holes for its zeroes.
pub fn save(image: &Image, file: &File) -> io::Result<()> {
    file.set_len(image.size_bytes())?;
    for_each_block(image, |offset, block| file.write_all_at(block, offset))
}

/// Visits each block that is not all zeroes, with its offset.
pub fn for_each_block(
    image: &Image,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for sectors in image.occupied(image.all()) {
        let bytes = image.read(sectors)?;
        for (block, offset) in bytes.chunks(BLOCK_BYTES).zip(sectors.bytes().step_by(BLOCK_BYTES)) {
            if block != &[0; BLOCK_BYTES][..block.len()] {
                visit(offset, block)?;
            }
        }
    }
    Ok(())
}

/// Copies an image into one layer, so that the recordings that it came from can be freed.
pub fn flatten(image: &Image, scratch: &Path) -> io::Result<Image> {
    let file = tempfile::tempfile_in(scratch)?;
    save(image, &file)?;
    open(file)
}
