//! A call that a crash can undo, and the parts in which it can.

use std::ops::Range;

use thin_vec::ThinVec;

use super::content::BLOCK_BYTES;
use super::ranges::RangeSet;
use crate::state::Loss;
use crate::timeline::Position;

/// A call that a crash can undo, with what the calls around it mean for it.
#[derive(Clone, Debug)]
pub struct Change {
    pub at: Position,
    /// The event that made all of it durable, or else [`Position::END`].
    pub durable_at: Position,
    pub size_before: u64,
    pub size_after: u64,
    /// The sectors of which it makes a new version, in bytes.
    pub bytes: Range<u64>,
    pub sector_bytes: u64,
    /// The bytes that syncs of a range have saved before the rest, each with its sync.
    pub saved_parts: ThinVec<(Position, Range<u64>)>,
    /// The same for the size. A sync saves that even where it has given up on the bytes.
    pub saved_sizes: ThinVec<(Position, u64)>,
    /// The sizes on the way of a write at which a later `fallocate` or direct write ends. ext4 saves
    /// those ahead of the write.
    pub stops: ThinVec<u64>,
    /// For a change of name or attributes, those that cannot be lost while it is kept.
    pub follows: ThinVec<Piece>,
    /// For the move of a file to another folder, the half that a sync of only that folder saves.
    pub new_name: Option<Box<NewName>>,
}

/// A change by its index, or only the new name that it gives.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub change: usize,
    pub is_new_name: bool,
}

#[derive(Clone, Debug)]
pub struct NewName {
    pub durable_at: Position,
    pub follows: Vec<Piece>,
}

impl Piece {
    pub fn whole(change: usize) -> Piece {
        Piece { change, is_new_name: false }
    }
}

/// What is left of a change of data.
#[derive(Clone, Debug, PartialEq)]
pub struct Remains {
    /// The bytes whose new version is lost.
    pub lost: RangeSet,
    /// The size that it sets. `size_before` stands for none.
    pub size: u64,
}

/// The whole sectors that hold some of these bytes.
pub fn sectors_of(bytes: &Range<u64>, sector_bytes: u64) -> Range<u64> {
    let end = bytes.end.checked_next_multiple_of(sector_bytes).unwrap_or(u64::MAX);
    if bytes.is_empty() { 0..0 } else { bytes.start - bytes.start % sector_bytes..end }
}

impl Change {
    pub fn grows(&self) -> bool {
        self.size_after > self.size_before
    }

    pub fn shrinks(&self) -> bool {
        self.size_after < self.size_before
    }

    /// Whether it is a rename of which only the removal of the old name can still be lost.
    pub fn has_new_name(&self, cut: Position) -> bool {
        self.new_name.as_ref().is_some_and(|it| it.durable_at < cut)
    }

    pub fn is_write(&self) -> bool {
        !self.bytes.is_empty() && !self.shrinks()
    }

    /// The unit in which its file grows on the disk, and gives space back.
    pub fn block_bytes(&self) -> u64 {
        self.sector_bytes.max(BLOCK_BYTES)
    }

    /// The blocks that a truncation gives back, all at once. The rest of the new last block is
    /// zeroed by a write like any other.
    pub fn freed(&self) -> Range<u64> {
        let start = self.size_after.next_multiple_of(self.block_bytes());
        if self.shrinks() && start < self.bytes.end { start..self.bytes.end } else { 0..0 }
    }

    /// The sectors of a write in which the file grew.
    pub fn appended(&self) -> Range<u64> {
        let start = (self.size_before - self.size_before % self.sector_bytes).max(self.bytes.start);
        if self.is_write() && self.grows() { start..self.bytes.end } else { 0..0 }
    }

    /// The size that it sets if these bytes are lost, and nothing else is said.
    pub fn usual_size(&self, lost: &RangeSet) -> u64 {
        match lost.gaps_in(&self.bytes).runs().last() {
            _ if self.shrinks() && lost.touches(&self.freed()) => self.size_before,
            _ if !self.is_write() => self.size_after,
            Some(last) if last.end > self.size_before => self.size_reaching(last.end),
            _ => self.size_before,
        }
    }

    /// The least size on its way that takes in all bytes before `end`.
    pub fn size_reaching(&self, end: u64) -> u64 {
        let boundary = end.checked_next_multiple_of(self.block_bytes()).filter(|_| self.is_write());
        boundary.unwrap_or(u64::MAX).min(self.size_after)
    }

    /// The size that it can set which comes nearest to `wanted`, on the side of the old one.
    pub fn possible_size(&self, wanted: u64) -> u64 {
        match self.shrinks() {
            true if wanted <= self.size_after => self.size_after,
            false if wanted >= self.size_after => self.size_after,
            false if self.stops.contains(&wanted) => wanted,
            false if self.is_write() => {
                (wanted - wanted % self.block_bytes()).max(self.size_before)
            }
            _ => self.size_before,
        }
    }

    /// The largest size on its way that is durable at this cut, if any.
    pub fn saved_size(&self, cut: Position) -> Option<u64> {
        self.saved_sizes.iter().rfind(|(at, _)| *at < cut).map(|&(_, size)| size)
    }

    /// Notes that the sync at `at` has saved the size of the file up to `end`.
    pub fn save_size(&mut self, end: u64, at: Position) {
        // ext4 saves no size for a write into a block in which the file on the disk already ends.
        let block_end = |size: u64| size.next_multiple_of(self.block_bytes());
        let stops = self.stops.iter().copied().filter(|&stop| end <= block_end(stop));
        let size = stops.fold(self.size_reaching(end), u64::min);
        let is_jumped_over =
            self.is_write() && (end..=self.bytes.start).contains(&block_end(self.size_before));
        if self.grows()
            && self.size_before < end
            && !is_jumped_over
            && self.saved_size(Position::END) < Some(size)
        {
            self.saved_sizes.push((at, size));
        }
    }

    /// Notes that the sync at `at` has saved some of its bytes. Returns whether that is all of them.
    pub fn save_part(&mut self, part: Range<u64>, at: Position) -> bool {
        let mut saved = RangeSet::of(self.saved_parts.iter().map(|(_, part)| part.clone()));
        if !saved.gaps_in(&part).is_empty() {
            self.saved_parts.push((at, part.clone()));
        }
        saved.insert(part);
        saved.gaps_in(&self.bytes).is_empty()
    }

    /// What a loss leaves of it, or none does. That need not be possible.
    pub fn remains(&self, loss: Option<&Loss>) -> Remains {
        let runs = loss.map(Loss::bytes).unwrap_or_default();
        let lost = RangeSet::of(runs.iter().map(|run| sectors_of(run, self.sector_bytes)));
        let lost = lost.within(&self.bytes);
        let size = match loss {
            Some(Loss::Whole) => self.size_before,
            Some(&Loss::Part { size: Some(size), .. }) => self.possible_size(size),
            _ => self.usual_size(&lost),
        };
        Remains { lost, size }
    }

    /// The shortest way to name the loss that leaves this, if anything is lost.
    pub fn loss(&self, Remains { lost, size }: Remains) -> Option<Loss> {
        if lost.is_empty() && size == self.size_after {
            return None;
        } else if lost.gaps_in(&self.bytes).is_empty() && size == self.size_before {
            return Some(Loss::Whole);
        }
        let size = Some(size).filter(|&it| it != self.usual_size(&lost));
        Some(Loss::Part { bytes: lost.runs().to_vec(), size })
    }
}
