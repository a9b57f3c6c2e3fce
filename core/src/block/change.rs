//! What a write does to the bytes under it, which tells how much it matters if it goes wrong.

use crate::sectors::SECTOR_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SectorChanges {
    /// Sectors that held data and now hold other data. Tearing such a write destroys durable data.
    pub rewritten: u64,
    /// Sectors that held zeroes and now hold data. If such a write is lost, it is seldom repeated.
    pub filled: u64,
}

impl SectorChanges {
    pub fn between(old: &[u8], new: &[u8]) -> SectorChanges {
        const BLANK: [u8; SECTOR_BYTES as usize] = [0; SECTOR_BYTES as usize];
        let mut change = SectorChanges::default();
        for (old, new) in old.chunks(BLANK.len()).zip(new.chunks(BLANK.len())) {
            match (old == new, old == BLANK) {
                (true, _) => {}
                (false, true) => change.filled += 1,
                (false, false) => change.rewritten += 1,
            }
        }
        change
    }
}
