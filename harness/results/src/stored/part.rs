//! The large pieces of a finding: compressed, and named by the hash of what they hold.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crashfarm_config::atomic_file::write_atomically;
use crashfarm_config::secrets;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::hashed::Hashed;
use super::source::FindingSource;

/// A fast level, since every run that finds something waits for it.
const ZSTD_LEVEL: i32 = 1;
const EXTENSION: &str = ".zst";
/// The largest JSON part, since those are held in memory.
const JSON_BYTES_MAX: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    blake3: PartHash,
    /// The length before compression.
    pub bytes: u64,
}

/// A part's hash. It is always hex, so it is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct PartHash(String);

impl TryFrom<String> for PartHash {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<PartHash, Self::Error> {
        Ok(PartHash(blake3::Hash::from_hex(hex)?.to_string()))
    }
}

pub fn is_file_name(name: &str) -> bool {
    name.strip_suffix(EXTENSION).is_some_and(|hex| blake3::Hash::from_hex(hex).is_ok())
}

impl Part {
    /// Stores what `content` writes. Hashing first spares compressing what is already there.
    pub fn put(dir: &Path, content: impl Fn(&mut dyn Write) -> io::Result<()>) -> Result<Part> {
        let mut hasher = blake3::Hasher::new();
        content(&mut hasher)?;
        let part = Part::of(&hasher);
        let path = dir.join(part.file_name());
        if !path.exists() {
            write_atomically(&path, |out| {
                let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
                content(&mut encoder)?;
                Ok(encoder.finish().map(drop)?)
            })?;
        }
        Ok(part)
    }

    /// Like `put`, with a stand-in for each secret.
    pub fn put_disguised(
        dir: &Path,
        content: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Part> {
        if !secrets::are_any() {
            return Part::put(dir, content);
        }
        let mut file = tempfile::tempfile_in(dir)?;
        content(&mut file)?;
        Part::put_file(dir, &file)
    }

    /// Stores a scratch file, in which each secret is overwritten first.
    pub fn put_file(dir: &Path, file: &fs::File) -> Result<Part> {
        secrets::disguise(file)?;
        Part::put(dir, |out| {
            let mut file = file;
            file.rewind()?;
            io::copy(&mut io::BufReader::with_capacity(1 << 18, file), out).map(drop)
        })
    }

    /// The part that would hold these bytes.
    pub fn naming(bytes: impl Read) -> io::Result<Part> {
        Ok(Part::of(blake3::Hasher::new().update_reader(bytes)?))
    }

    fn of(hasher: &blake3::Hasher) -> Part {
        Part { blake3: PartHash(hasher.finalize().to_string()), bytes: hasher.count() }
    }

    pub fn file_name(&self) -> String {
        format!("{}{EXTENSION}", self.blake3.0)
    }

    /// Gives the part to another folder, as a hard link where that is possible.
    pub fn share(&self, from: &Path, to: &Path) -> Result<()> {
        let (from, to) = (from.join(self.file_name()), to.join(self.file_name()));
        if to.exists() || fs::hard_link(&from, &to).is_ok() {
            return Ok(());
        }
        write_atomically(&to, |out| Ok(io::copy(&mut fs::File::open(&from)?, out).map(drop)?))
    }

    /// Passes the content to `read`, never more than was declared, and then checks its hash. What
    /// `read` has made may be used only if this succeeds.
    pub fn get<T>(
        &self,
        source: &FindingSource,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let name = self.file_name();
        let file = source.part(&name)?.with_context(|| {
            format!(
                "its part {name} is missing; a finding's folder needs the folder `shared` beside \
                 it, so move the whole results folder, or use `crashfarm export`"
            )
        })?;
        let decoder = zstd::Decoder::new(file)?.take(self.bytes);
        let mut content = Hashed { inner: decoder, hasher: blake3::Hasher::new() };
        let value = read(&mut content);
        // If the part is damaged, report that and not the error that it caused in `read`.
        let is_whole = io::copy(&mut content, &mut io::sink()).is_ok()
            && content.inner.get_mut().read(&mut [0]).is_ok_and(|more| more == 0)
            && Part::of(&content.hasher) == *self;
        ensure!(is_whole, "its part {name} is truncated or has been altered");
        value
    }

    pub fn get_json<T: DeserializeOwned>(
        &self,
        source: &FindingSource,
        scratch: &Path,
    ) -> Result<T> {
        ensure!(self.bytes <= JSON_BYTES_MAX, "it is too long to hold in memory");
        let (mut file, mut json) = (tempfile::tempfile_in(scratch)?, Vec::new());
        self.get_into(source, &file)?;
        file.rewind().and_then(|()| file.read_to_end(&mut json))?;
        serde_json::from_slice(&json)
            .context("this crashfarm does not understand it; a newer one may have written it")
    }

    /// Writes the content to an empty file, with each secret that is known back in its place.
    pub fn get_into(&self, source: &FindingSource, file: &fs::File) -> Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 18, file);
        self.get(source, |content| Ok(io::copy(content, &mut out)?))?;
        Ok(out.flush().and_then(|()| secrets::restore(file))?)
    }

    pub fn verify(&self, source: &FindingSource) -> Result<()> {
        self.get(source, |_| Ok(()))
    }
}
