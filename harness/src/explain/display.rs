//! An explanation as text. Names from the guest are made safe for a terminal.

use std::fmt::{Display, Formatter, Result};

use crashfarm_core::CacheMode;
use crashfarm_core::text::{count, excerpt, printable};

use super::Explanation;
use super::cause::{Cause, CauseFile, Evidence};
use super::facts::VolumeAtCut;
use super::files::ChangeKind;
use super::places::{LostRange, LostWrite};

const WRITES_SHOWN: usize = 8;
const FILES_SHOWN: usize = 4;
const BLOCKS_SHOWN: usize = 8;

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(lost) = &self.lost {
            write!(f, "Lost: operation {}, which wrote {}.", lost.op, safe(&lost.key))?;
            if let Some(micros) = lost.micros_before_cut {
                write!(f, " The power went {} after its ack.", span(micros))?;
            }
            writeln!(f, "\n")?;
        }
        writeln!(f, "{}", self.cause)?;
        writeln!(f, "The disks at the cut:")?;
        for volume in &self.volumes {
            writeln!(f, "  {volume}")?;
        }
        let mut damage: Vec<&LostWrite> = self.damage.iter().collect();
        damage.sort_by_key(|write| {
            let places = write.places.as_deref().unwrap_or_default();
            let is_cause = places.iter().any(|place| self.cause.blames(&place.path));
            (!is_cause, places.is_empty(), !write.is_torn)
        });
        for write in damage.iter().take(WRITES_SHOWN) {
            writeln!(f, "  {write}")?;
        }
        match damage.len().saturating_sub(WRITES_SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "  and {}", count(more, "more write")),
        }
    }
}

impl Cause {
    fn blames(&self, path: &str) -> bool {
        matches!(self, Cause::Found { files, .. } if files.iter().any(|file| file.path == path))
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Cause::Found { evidence, files } => {
                files.iter().take(FILES_SHOWN).try_for_each(|file| write!(f, "{file}"))?;
                if files.len() > FILES_SHOWN {
                    writeln!(f, "  and {}", count(files.len() - FILES_SHOWN, "more file"))?;
                }
                writeln!(f, "Evidence: {evidence}.")
            }
            Cause::CannotTell { why, unsynced } => {
                writeln!(f, "Cannot tell which file is the cause: {}.", safe(why))?;
                if !unsynced.is_empty() {
                    let paths = some(unsynced.iter().map(|path| safe(path)), FILES_SHOWN);
                    writeln!(f, "  Unsynced, and perhaps harmless: {paths}")?;
                }
                Ok(())
            }
        }
    }
}

impl Display for CauseFile {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "Cause: {}", safe(&self.path))?;
        let dir = safe(self.path.rsplit_once('/').map_or("", |(dir, _)| dir));
        let no_dir_sync = format!("with no fsync of the directory {dir} after it");
        for (kind, micros) in &self.changes {
            let (what, then) = match kind {
                ChangeKind::Written { bytes } => {
                    (format!("bytes {bytes:?} written"), "and not synced")
                }
                ChangeKind::WrittenBack { bytes } => (
                    format!("bytes {bytes:?} written"),
                    "and not synced: sync_file_range does not flush the disk",
                ),
                ChangeKind::SyncFailed { bytes } => (
                    format!("bytes {bytes:?} written"),
                    "and not written again after their sync failed",
                ),
                ChangeKind::ShortWrite { bytes } => {
                    (format!("bytes {bytes:?} left out by a short write"), "and never written")
                }
                ChangeKind::Created => ("created".to_owned(), &*no_dir_sync),
                ChangeKind::Renamed { from } => {
                    (format!("renamed from {}", safe(from)), &*no_dir_sync)
                }
                ChangeKind::Unlinked => ("unlinked".to_owned(), &*no_dir_sync),
            };
            writeln!(f, "  {what} {} before the cut, {then}", span(*micros))?;
        }
        Ok(())
    }
}

impl Display for Evidence {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(&match self {
            Evidence::Restoring => {
                "a guest fails without this file's lost writes, and passes with them".to_owned()
            }
            Evidence::WrittenForTheOp => {
                "this came before the lost operation's ack, and every operation writes such a file"
                    .to_owned()
            }
            Evidence::LogRemoved { log } => {
                format!("the target then removed or recycled {}, a log that it had written later", safe(log))
            }
            Evidence::SyncRetried => {
                "a later sync succeeded, but Linux does not write a failed page again".to_owned()
            }
            Evidence::ShortLogWrite => {
                "the target synced this log as if it were whole, and its error names it".to_owned()
            }
            Evidence::NamedInError => "the target's error names this file".to_owned(),
            Evidence::DataBeforeLog { by } => format!(
                "the target's error names {}, which it wrote later and which reached the disk first",
                safe(by)
            ),
            Evidence::RenameReordered { missing } => format!(
                "the crash undid this, but not the later removal of {}, which the target needs",
                safe(missing)
            ),
            Evidence::OnlyFile => "the target changes no other kind of file".to_owned(),
        })
    }
}

impl Display for VolumeAtCut {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}: ", safe(&self.path))?;
        match (self.cache, self.last_flush_micros_before_cut) {
            (CacheMode::WriteThrough, _) => write!(f, "keeps every answered write")?,
            (CacheMode::IgnoresFlush, _) => write!(f, "ignores every flush")?,
            (_, Some(micros)) => write!(f, "last flushed {} before", span(micros))?,
            (_, None) => write!(f, "not flushed since the recording began")?,
        }
        match self.unflushed {
            0 => write!(f, "; no unflushed write"),
            all => {
                let all = count(all, "unflushed write");
                write!(f, "; of {all}, {} dropped and {} torn", self.dropped, self.torn)
            }
        }
    }
}

impl Display for LostWrite {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}: ", if self.is_torn { "torn" } else { "dropped" })?;
        let owner = match self.places.as_deref() {
            None => "cannot tell of which file",
            Some([]) => "metadata, or a file that is gone",
            Some(places) => return f.write_str(&some(places.iter(), FILES_SHOWN)),
        };
        write!(f, "bytes {:?} of the disk of {} ({owner})", self.disk_bytes, safe(&self.volume))
    }
}

impl Display for LostRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} within bytes {:?}", safe(&self.path), self.bytes)?;
        match self.blocks[..] {
            [] => Ok(()),
            [block] => write!(f, " (block {block})"),
            _ => write!(f, " (blocks {})", some(self.blocks.iter(), BLOCKS_SHOWN)),
        }
    }
}

/// Makes a name safe to print. A line end in it could otherwise forge a line of the explanation.
fn safe(name: &str) -> String {
    printable(&excerpt(name)).replace('\n', "\\n")
}

fn some(items: impl ExactSizeIterator<Item: Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let shown = items.take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

fn span(micros: u64) -> String {
    match micros {
        ..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}
