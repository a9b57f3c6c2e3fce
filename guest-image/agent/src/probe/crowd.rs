//! Tests on a full disk whether the space that a file has grown by is reserved for it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};

use super::writer::{GROWN, RECORD_BYTES_MAX, grow};
use super::{Pattern, ROOT};
use crate::guest::space;

/// How much the file grows: far more than a filesystem keeps in reserve for itself.
const GROWN_BYTES: u64 = 16 << 20;
/// The ballast leaves this much, and plain writes take the rest.
const LAST_BYTES: u64 = 256 << 10;
/// How often the file is written. A copy-on-write filesystem may have room only the first time.
const PASSES: u32 = 2;

pub fn crowd(pattern: Pattern) -> Result<()> {
    let Pattern::Grow(growth) = pattern else { bail!("{pattern:?} does not grow a file") };
    let offsets = || (0..GROWN_BYTES).step_by(RECORD_BYTES_MAX);
    let file = File::options().write(true).open(GROWN).context(GROWN)?;
    offsets().try_for_each(|end| grow(&file, growth, end, RECORD_BYTES_MAX))?;
    file.sync_all()?;

    let _ballast = space::ballast(ROOT, LAST_BYTES)?;
    let mut filler = space::unnamed_file(ROOT)?;
    // Writeback gives back what was reserved in excess, so fill until that frees nothing more.
    while fits(filler.write_all(&[1; 4096]))? {
        while fits(filler.write_all(&[1; 4096]))? {}
        fits(filler.sync_all())?;
    }

    let pass = || {
        offsets().try_for_each(|offset| file.write_all_at(&[2; RECORD_BYTES_MAX], offset))?;
        file.sync_all()
    };
    let mut passes = 0;
    while passes < PASSES && fits(pass())? {
        passes += 1;
    }
    println!("{passes}");
    Ok(())
}

fn fits(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == ErrorKind::StorageFull => Ok(false),
        other => other.map(|()| true),
    }
}
