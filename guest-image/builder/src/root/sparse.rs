//! Reads the files of a tar, sparse ones included, and keeps their holes.
//!
//! The tar crate expands the old GNU format, but passes GNU's three PAX formats through as they are
//! stored: the pieces of data end to end, often under a made-up name. The map of the pieces is in
//! the PAX header (0.0 and 0.1) or before the data (1.0).

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tar::Entry;

const TAR_BLOCK_BYTES: u64 = 512;
const CHUNK_BYTES: usize = 64 << 10;
/// The digits of the largest `u64`, and a line break.
const NUMBER_MAX_BYTES: u64 = 21;
const CUT_SHORT: &str = "the tar is cut short";
const BAD_MAP: &str = "it is a sparse file whose map is damaged or in an unknown format; make the \
                       tar again without --sparse";

/// The `GNU.sparse.*` records of an entry's PAX header, in order and without that prefix.
pub struct Records(Vec<(String, Vec<u8>)>);

impl Records {
    pub fn of(entry: &mut Entry<impl Read>) -> Result<Records> {
        // The tar crate cannot parse a value that holds a line break, as an extended attribute may.
        let records = entry.pax_extensions()?.into_iter().flatten().flatten();
        let sparse = records.filter_map(|record| {
            let key = record.key().ok()?.strip_prefix("GNU.sparse.")?;
            Some((key.to_owned(), record.value_bytes().to_vec()))
        });
        Ok(Records(sparse.collect()))
    }

    /// The file's real name, if it is stored under another.
    pub fn name(&self) -> Option<PathBuf> {
        self.get("name").map(|name| OsStr::from_bytes(name).into())
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_slice())
    }

    /// The offset and the length of each piece in turn. Leaves `data` at the first piece.
    fn map(&self, data: &mut impl BufRead) -> Result<Vec<u64>> {
        match (self.get("major"), self.get("minor"), self.get("map")) {
            (Some(b"1"), Some(b"0"), _) => read_map(data),
            (None | Some(b"0"), _, Some(map)) => {
                map.split(|&byte| byte == b',').map(number).collect()
            }
            (None | Some(b"0"), _, None) => (self.0.iter())
                .filter(|(key, _)| key == "offset" || key == "numbytes")
                .map(|(_, value)| number(value))
                .collect(),
            _ => bail!(BAD_MAP),
        }
    }
}

/// Writes the contents of a file in a tar to the empty `file`.
pub fn unpack(entry: &mut Entry<impl Read>, records: &Records, file: &mut File) -> Result<()> {
    if records.0.is_empty() {
        let bytes = entry.size();
        return copy_leaving_holes(entry, file, bytes);
    }
    let is_renamed =
        entry.path()?.iter().any(|part| part.as_bytes().starts_with(b"GNUSparseFile."));
    ensure!(!is_renamed || records.name().is_some(), BAD_MAP);
    let size = number(records.get("realsize").or(records.get("size")).context(BAD_MAP)?)?;
    let mut data = BufReader::new(entry);
    let map = records.map(&mut data)?;
    let (pieces, []) = map.as_chunks() else { bail!(BAD_MAP) };
    let mut end = 0;
    for &[offset, bytes] in pieces {
        ensure!(end <= offset && offset <= size && bytes <= size - offset, BAD_MAP);
        file.seek(SeekFrom::Start(offset))?;
        ensure!(io::copy(&mut data.by_ref().take(bytes), file)? == bytes, CUT_SHORT);
        end = offset + bytes;
    }
    ensure!(data.fill_buf()?.is_empty(), BAD_MAP);
    Ok(file.set_len(size)?)
}

/// The map of format 1.0: a count of pieces, then two numbers for each, one number a line, padded
/// to a whole block.
fn read_map(data: &mut impl BufRead) -> Result<Vec<u64>> {
    let mut map_bytes = 0;
    let mut next = || {
        let mut line = Vec::new();
        map_bytes += data.by_ref().take(NUMBER_MAX_BYTES).read_until(b'\n', &mut line)? as u64;
        number(line.strip_suffix(b"\n").context(BAD_MAP)?)
    };
    let map = (0..next()?.saturating_mul(2)).map(|_| next()).collect::<Result<_>>()?;
    let padding = map_bytes.next_multiple_of(TAR_BLOCK_BYTES) - map_bytes;
    io::copy(&mut data.take(padding), &mut io::sink())?;
    Ok(map)
}

fn number(digits: &[u8]) -> Result<u64> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).context(BAD_MAP)
}

/// The tar crate gives the holes of the old GNU format as zeros, which are not written.
fn copy_leaving_holes(data: &mut impl Read, file: &File, size: u64) -> Result<()> {
    static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
    let mut data = BufReader::with_capacity(CHUNK_BYTES, data);
    let mut offset = 0;
    while offset < size {
        let chunk = data.fill_buf()?;
        let bytes = chunk.len();
        ensure!(bytes > 0, CUT_SHORT);
        if chunk != &ZEROS[..bytes] {
            file.write_all_at(chunk, offset)?;
        }
        data.consume(bytes);
        offset += bytes as u64;
    }
    Ok(file.set_len(size)?)
}
