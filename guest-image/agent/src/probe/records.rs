//! A log of keys and values, in which a record counts only if every one of its sectors is there.
//!
//! All sectors of a record are the same: `LENGTH KEY VALUE`, padded with spaces.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::writer::{FILLED, GROWN, Writer};

const SECTOR_BYTES: usize = 512;
/// The dump reads no further, to be quick.
const LOG_BYTES_MAX: usize = 256 << 10;

pub fn serve(mut writer: Writer) -> Result<()> {
    for (index, line) in std::io::stdin().lines().enumerate() {
        ensure!((index + 1) * writer.record().len() <= LOG_BYTES_MAX, "the log is full");
        encode(&line?, writer.record())?;
        writer.write()?;
        println!("ok");
    }
    Ok(())
}

pub fn dump() -> Result<()> {
    let mut latest = std::collections::BTreeMap::new();
    for path in [FILLED, GROWN] {
        let mut log = Vec::with_capacity(LOG_BYTES_MAX);
        File::open(path)
            .and_then(|file| file.take(LOG_BYTES_MAX as u64).read_to_end(&mut log))
            .context(path)?;
        latest.extend(decode(&log).map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
    latest.iter().for_each(|(key, value)| println!("{key} {value}"));
    Ok(())
}

fn encode(line: &str, record: &mut [u8]) -> Result<()> {
    let sector = format!("{:SECTOR_BYTES$}", format!("{} {line}", record.len()));
    ensure!(sector.len() == SECTOR_BYTES, "the line does not fit in a sector");
    record.chunks_mut(SECTOR_BYTES).for_each(|place| place.copy_from_slice(sector.as_bytes()));
    Ok(())
}

/// Returns the keys and values of the whole records, oldest first.
fn decode(log: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    log.chunks(SECTOR_BYTES).enumerate().filter_map(|(index, sector)| {
        sector.first().filter(|byte| byte.is_ascii_digit())?;
        let mut words = str::from_utf8(sector).ok()?.split_ascii_whitespace();
        let (start, length) = (index * SECTOR_BYTES, words.next()?.parse::<usize>().ok()?);
        let record = log[start..].get(..length).filter(|_| start.checked_rem(length) == Some(0))?;
        let is_whole = record.chunks(SECTOR_BYTES).all(|other| other == sector);
        is_whole.then_some((words.next()?, words.next()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_lacks_any_sector_is_absent() {
        let mut log = vec![0; 2 * 8192];
        encode("a 1", &mut log[..8192]).unwrap();
        encode("b 2", &mut log[8192..]).unwrap();
        assert_eq!(Vec::from_iter(decode(&log)), [("a", "1"), ("b", "2")]);
        assert_eq!(Vec::from_iter(decode(&log[..log.len() - 1])), [("a", "1")]);
        for start in (0..8192).step_by(SECTOR_BYTES) {
            let mut torn = log.clone();
            torn[start..start + SECTOR_BYTES].fill(0);
            assert_eq!(Vec::from_iter(decode(&torn)), [("b", "2")]);
        }
    }
}
