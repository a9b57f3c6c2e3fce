//! The blocks of a relation's files, as PostgreSQL numbers them.

use std::collections::BTreeMap;
use std::ops::Range;

const BLOCK_BYTES: u64 = 8192;
const BLOCKS_PER_SEGMENT: u64 = 1 << 17;

/// The torn blocks, or if none is torn the lost ones, if the path is a relation's, such as `base/5/16384_fsm`.
pub fn damaged(path: &str, lost: &[Range<u64>]) -> Option<Vec<u64>> {
    let (dir, name) = path.rsplit_once('/')?;
    let (fork, segment) = name.split_once('.').unwrap_or((name, "0"));
    fork.split('_').next()?.parse::<u32>().ok()?;
    if !dir.contains("/base/") && !dir.ends_with("/global") {
        return None;
    }
    let first = u64::from(segment.parse::<u32>().ok()?) * BLOCKS_PER_SEGMENT;
    let mut lost_bytes: BTreeMap<u64, u64> = BTreeMap::new();
    for range in lost {
        for block in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
            let start = block * BLOCK_BYTES;
            *lost_bytes.entry(first + block).or_default() +=
                range.end.min(start + BLOCK_BYTES) - range.start.max(start);
        }
    }
    if lost_bytes.values().any(|&count| count < BLOCK_BYTES) {
        lost_bytes.retain(|_, count| *count < BLOCK_BYTES);
    }
    Some(lost_bytes.into_keys().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_relation_names_the_blocks_that_are_half_there() {
        let lost = [4096..3 * 8192, 5 * 8192..5 * 8192 + 512];
        assert_eq!(damaged("/data/pg/base/5/16384", &lost), Some(vec![0, 5]));
        let whole = [0..8192, 8192..16384];
        let blocks = damaged("/data/pg/global/1262_vm.1", &whole);
        assert_eq!(blocks, Some(vec![131_072, 131_073]));
        assert_eq!(damaged("/data/pg/pg_xact/0000", &lost), None);
        assert_eq!(damaged("/data/pg/global/pg_control", &lost), None);
    }
}
