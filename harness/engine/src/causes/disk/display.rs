//! The disks at a cut, as text.

use std::fmt::{Display, Formatter, Result};

use crashfarm_core::CacheMode;
use crashfarm_core::text::{count, one_line};

use super::facts::{LostOp, VolumeAtCut};
use super::places::{LostRange, LostWrite};

pub struct DisksAtCut {
    /// The earliest of the acknowledged operations that the violation lists.
    pub lost: Option<LostOp>,
    pub volumes: Vec<VolumeAtCut>,
    /// The writes that the crash dropped or tore.
    pub damage: Vec<LostWrite>,
}

impl Display for DisksAtCut {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(lost) = &self.lost {
            write!(f, "Lost: operation {}, which wrote {}.", lost.op, one_line(&lost.key))?;
            if let Some(micros) = lost.micros_before_cut {
                write!(f, " The power went {} after its ack.", span(micros))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "The disks at the cut:")?;
        self.volumes.iter().try_for_each(|volume| writeln!(f, "  {volume}"))?;
        let mut damage: Vec<&LostWrite> = self.damage.iter().collect();
        damage
            .sort_by_key(|write| (write.places.as_ref().is_none_or(Vec::is_empty), !write.is_torn));
        damage.iter().try_for_each(|write| writeln!(f, "  {write}"))
    }
}

impl Display for VolumeAtCut {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}: ", one_line(&self.path))?;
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
            Some(places) => return f.write_str(&listed(places)),
        };
        write!(
            f,
            "bytes {:?} of the disk of {} ({owner})",
            self.sectors.bytes(),
            one_line(&self.volume)
        )
    }
}

impl Display for LostRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} within bytes {:?}", one_line(&self.path), self.bytes)?;
        match self.blocks[..] {
            [] => Ok(()),
            [block] => write!(f, " (block {block})"),
            _ => write!(f, " (blocks {})", listed(&self.blocks)),
        }
    }
}

fn listed(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn span(micros: u64) -> String {
    match micros {
        ..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}
