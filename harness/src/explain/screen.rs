//! An explanation as text. Names from the guest are made safe for a terminal.

use std::fmt::{Display, Formatter, Result};

use super::{Explanation, VolumeAtCut};
use crate::scenario::CacheMode;
use crate::text::{count, excerpt, printable};

const WRITES_SHOWN: usize = 6;

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(lost) = &self.lost {
            let (client, key) = (printable(&lost.client), printable(&excerpt(&lost.key)));
            write!(f, "Lost: operation {} of client {client:?}, which wrote {key}.", lost.op)?;
            match lost.micros_before_cut {
                Some(micros) => writeln!(f, " The power went {} after its ack.", span(micros))?,
                None => writeln!(f)?,
            }
        }
        for volume in &self.volumes {
            writeln!(f, "{volume}")?;
        }
        for write in self.damage.iter().take(WRITES_SHOWN) {
            let fate = if write.is_torn { "torn" } else { "dropped" };
            writeln!(f, "  {fate}: disk of {}, bytes {:?}", write.volume, write.disk_bytes)?;
        }
        match self.damage.len().saturating_sub(WRITES_SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}

impl Display for VolumeAtCut {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}: ", self.path)?;
        match (self.cache, self.last_flush_micros_before_cut) {
            (CacheMode::WriteThrough, _) => write!(f, "keeps every answered write")?,
            (CacheMode::IgnoresFlush, _) => write!(f, "ignores every flush")?,
            (_, Some(micros)) => write!(f, "last flushed {} before the cut", span(micros))?,
            (_, None) => write!(f, "not flushed since the recording began")?,
        }
        let unflushed = count(self.unflushed, "unflushed write");
        write!(f, "; {unflushed}, {} dropped, {} torn", self.dropped, self.torn)
    }
}

fn span(micros: u64) -> String {
    match micros {
        ..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}
