//! Where the kernel's structures keep their members, from its own type information (BTF).

use anyhow::{Context, Result};

const MAGIC: u32 = 0xEB9F;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Typedef, volatile, const and restrict.
const ALIASES: std::ops::RangeInclusive<u32> = 8..=11;
/// The size of a type's head, and of each member of a structure.
const RECORD_BYTES: usize = 12;

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type begins. Their ids count from 1.
    types: Vec<usize>,
    structures: Vec<usize>,
}

impl Btf {
    pub fn load() -> Result<Btf> {
        let bytes = std::fs::read("/sys/kernel/btf/vmlinux").context("the kernel has no BTF")?;
        let mut btf = Btf { bytes, strings: 0, types: Vec::new(), structures: Vec::new() };
        btf.index().context("the kernel's BTF is of an unknown form")?;
        Ok(btf)
    }

    fn index(&mut self) -> Option<()> {
        self.word(0).filter(|first| first & 0xFFFF == MAGIC)?;
        let [head, types, length, strings] = [4, 8, 12, 16].map(|at| self.word(at));
        self.strings = (head? + strings?) as usize;
        let mut at = (head? + types?) as usize;
        let end = at + length? as usize;
        while at < end {
            self.types.push(at);
            let (kind, count) = self.kind_and_count(at)?;
            if kind == STRUCT {
                self.structures.push(at);
            }
            at += RECORD_BYTES;
            at += match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 4,
                3 => 12,
                6 | 13 => 8 * count,
                STRUCT | UNION | 15 | 19 => 12 * count,
                _ => return None,
            };
        }
        Some(())
    }

    /// The offset in bytes of a member such as `dentry.d_name.name`.
    pub fn offset(&self, path: &str) -> Result<u32> {
        let find = || {
            let (structure, members) = path.split_once('.')?;
            let start = *self.structures.iter().find(|&&at| self.is_named(at, structure))?;
            members.split('.').try_fold((0, start), |(bits, outer), name| {
                self.member(outer, name).map(|(further, inner)| (bits + further, inner))
            })
        };
        Ok(find().with_context(|| format!("the kernel has no {path}"))?.0 / 8)
    }

    /// A member's offset in bits, and its type. It may lie within members that have no name.
    fn member(&self, outer: usize, name: &str) -> Option<(u32, usize)> {
        let (kind, count) = self.kind_and_count(outer)?;
        if ALIASES.contains(&kind) {
            return self.member(self.type_named_at(outer + 8)?, name);
        }
        let count = if matches!(kind, STRUCT | UNION) { count } else { 0 };
        (1..=count).map(|index| outer + RECORD_BYTES * index).find_map(|at| {
            let (inner, bits) = (self.type_named_at(at + 4)?, self.word(at + 8)? & 0xFF_FFFF);
            if self.is_named(at, "") {
                return self.member(inner, name).map(|(further, found)| (bits + further, found));
            }
            self.is_named(at, name).then_some((bits, inner))
        })
    }

    fn kind_and_count(&self, at: usize) -> Option<(u32, usize)> {
        self.word(at + 4).map(|info| (info >> 24 & 0x1F, info as usize & 0xFFFF))
    }

    fn type_named_at(&self, at: usize) -> Option<usize> {
        self.types.get((self.word(at)? as usize).checked_sub(1)?).copied()
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let text = self.word(at).and_then(|start| self.bytes.get(self.strings + start as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}
