//! An export: a plain tar of a finding's folder with its parts inside, then a line with its hash.
//!
//! It is read in place and never unpacked, so the name of a member is never a path.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use crashfarm_config::atomic_file::write_atomically;

use super::hashed::Hashed;

/// The folder that `tar -x` makes.
pub const TOP: &str = "finding/";
const CHECKSUM_PREFIX: &str = "crashfarm finding, blake3 ";
const CHECKSUM_LINE_BYTES: usize = CHECKSUM_PREFIX.len() + 2 * blake3::OUT_LEN + 1;
const MEMBERS_MAX: usize = 4096;

pub struct Archive {
    path: PathBuf,
    /// The offset and the length of each plain file below `TOP`.
    members: BTreeMap<String, (u64, u64)>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Archive> {
        let mut file = File::open(path)?;
        verify_checksum(&file)?;
        file.rewind()?;
        let mut members = BTreeMap::new();
        let mut tar = tar::Archive::new(file);
        for entry in tar.entries_with_seek()?.raw(true).take(MEMBERS_MAX) {
            let entry = entry.context("it is not a valid tar file")?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let Some(name) = name.strip_prefix(TOP) else { continue };
            if entry.header().entry_type().is_file() {
                members.insert(name.to_owned(), (entry.raw_file_position(), entry.size()));
            }
        }
        Ok(Archive { path: path.to_owned(), members })
    }

    pub fn member(&self, name: &str) -> Result<Option<Take<File>>> {
        let Some(&(offset, length)) = self.members.get(name) else { return Ok(None) };
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Some(file.take(length)))
    }
}

fn verify_checksum(file: &File) -> Result<()> {
    let tar_bytes = file.metadata()?.len().saturating_sub(CHECKSUM_LINE_BYTES as u64);
    let mut line = [0; CHECKSUM_LINE_BYTES];
    if file.read_exact_at(&mut line, tar_bytes).is_err()
        || !line.starts_with(CHECKSUM_PREFIX.as_bytes())
    {
        let mut start = [0; TOP.len()];
        if file.read_exact_at(&mut start, 0).is_ok() && start == TOP.as_bytes() {
            bail!("it is truncated: the checksum at its end is missing");
        }
        bail!("it is not a file that `crashfarm export` wrote");
    }
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(file.take(tar_bytes))?;
    ensure!(
        line == checksum_line(&hasher).as_bytes(),
        "it has been altered: its checksum is wrong"
    );
    Ok(())
}

fn checksum_line(hasher: &blake3::Hasher) -> String {
    format!("{CHECKSUM_PREFIX}{}\n", hasher.finalize())
}

/// Writes an export. The same members always give the same bytes.
pub fn write(path: &Path, members: Vec<(String, Take<File>)>) -> Result<()> {
    write_atomically(path, |out| {
        let mut tar = tar::Builder::new(Hashed { inner: out, hasher: blake3::Hasher::new() });
        for (name, content) in members {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.limit());
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            tar.append_data(&mut header, format!("{TOP}{name}"), content)?;
        }
        let Hashed { inner, hasher } = tar.into_inner()?;
        Ok(Write::write_all(inner, checksum_line(&hasher).as_bytes())?)
    })
}
