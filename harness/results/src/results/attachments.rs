//! Reading back what a results folder holds for its reports.
//!
//! The folder may be someone else's, and the reports get published. So only plain files inside it
//! are read, and only so much of each. One that is missing or damaged is left out.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crashfarm_core::text;
use serde::de::DeserializeOwned;

use super::detail::Detail;
use super::summary::{FindingEntry, RunEntry};
use crate::stored::{EventsBeforeCut, notes};

const JSON_BYTES_MAX: u64 = 256 << 10;

/// Reads the details and the findings' notes in one results folder.
pub struct Attachments {
    /// The folder's path as the user gave it, for the commands that reports show.
    named: PathBuf,
    canonical: PathBuf,
}

impl Attachments {
    pub fn new(folder: &Path) -> Result<Attachments> {
        let canonical =
            folder.canonicalize().with_context(|| format!("opening {}", folder.display()))?;
        Ok(Attachments { named: folder.to_owned(), canonical })
    }

    pub fn detail(&self, entry: &RunEntry) -> Option<Detail> {
        parse(self.open(Path::new(entry.detail.as_ref()?))?)
    }

    pub fn before_cut(&self, finding: &FindingEntry) -> Option<EventsBeforeCut> {
        parse(self.open(&Path::new(&finding.path).join(notes::BEFORE_CUT))?)
    }

    /// Returns the start of one of a finding's files, unless it is blank.
    pub fn head(&self, finding: &FindingEntry, name: &str, bytes_max: u64) -> Option<String> {
        let file = self.open(&Path::new(&finding.path).join(name))?;
        let is_cut = file.metadata().ok()?.len() > bytes_max;
        let text = read(file, bytes_max)?;
        let lines = text.rsplit_once('\n').map_or(&*text, |(lines, _)| lines);
        Some(if is_cut { format!("{lines}\n[the rest is in {name}]") } else { text })
    }

    /// Returns the end of one of a finding's files, unless it is blank.
    pub fn tail(&self, finding: &FindingEntry, name: &str, bytes_max: u64) -> Option<String> {
        let mut file = self.open(&Path::new(&finding.path).join(name))?;
        let skipped = file.metadata().ok()?.len().saturating_sub(bytes_max);
        file.seek(SeekFrom::Start(skipped)).ok()?;
        let text = read(file, bytes_max)?;
        let lines = text.split_once('\n').map_or(&*text, |(_, lines)| lines);
        Some(if skipped > 0 { format!("[the start is in {name}]\n{lines}") } else { text })
    }

    /// Returns the command to type where the run was started, or `None` if nothing was stored.
    pub fn replay_command(&self, finding: &FindingEntry) -> Option<String> {
        let path = text::printable(&self.named.join(&finding.path).to_string_lossy());
        let path = shlex::try_quote(&path).ok().filter(|_| finding.is_stored())?;
        Some(format!("crashfarm replay {path}"))
    }

    fn open(&self, relative: &Path) -> Option<File> {
        let path = self.canonical.join(relative).canonicalize().ok()?;
        (path.starts_with(&self.canonical) && path.is_file()).then(|| File::open(path).ok())?
    }
}

fn parse<T: DeserializeOwned>(file: File) -> Option<T> {
    serde_json::from_str(&read(file, JSON_BYTES_MAX)?).ok()
}

fn read(file: File, bytes_max: u64) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(bytes_max).read_to_end(&mut bytes).ok()?;
    Some(text::decode(bytes.trim_ascii_end())).filter(|text| !text.is_empty())
}
