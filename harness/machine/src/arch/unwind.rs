//! Going from a frame to its caller's, by the unwind tables.
//!
//! Only the stack pointer is known at first. The frame pointer is known once a frame has saved it.
//! A frame that needs it sooner is passed only if its machine code shows it to be of a fixed size.
//! On arm64, a function that calls no other keeps its return address in a register, and is not passed.

use crashfarm_agent::caller::{CodeAddress, Stack, WORD_BYTES};
use crashfarm_image::arch::pick;
use gimli::{
    AArch64, BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry,
    ParsedEhFrameHdr, Register, RegisterRule, UnwindContext, UnwindSection, Vendor, X86_64,
};

use super::elf::{Bytes, Elf};
use super::machine_code;

const STACK_POINTER: Register = pick(X86_64::RSP, AArch64::SP);
const FRAME_POINTER: Register = pick(X86_64::RBP, AArch64::X29);
const RETURN_ADDRESS: Register = pick(X86_64::RA, AArch64::X30);

/// A function's part of the stack.
pub struct Frame {
    /// Where the function will go on.
    pub address: CodeAddress,
    first_slot: u16,
    /// The slot that the frame pointer points to.
    frame_pointer: Option<u16>,
}

/// How to get past the frame of one call site. All distances are in words.
#[derive(Clone, Copy)]
pub struct Rule {
    size: Option<u16>,
    /// How far the frame's end is from where its frame pointer points, if it has one.
    end_from_frame_pointer: Option<u16>,
    callers_frame_pointer: Saved,
    /// How far before the frame's end its return address is.
    return_address: u16,
}

/// Where a function keeps the value that its caller had in a register.
#[derive(Clone, Copy)]
enum Saved {
    InPlace,
    BeforeEnd(u16),
    Lost,
}

impl Frame {
    pub fn innermost(stack: &Stack) -> Frame {
        Frame { address: stack.next_instruction, first_slot: 0, frame_pointer: None }
    }

    /// The next frame, which is always further up the stack.
    pub fn caller(&self, rule: Rule, stack: &Stack) -> Option<Frame> {
        let end = match self.frame_pointer.zip(rule.end_from_frame_pointer) {
            Some((frame_pointer, distance)) => frame_pointer.checked_add(distance)?,
            None => self.first_slot.checked_add(rule.size?)?,
        };
        if end <= self.first_slot {
            return None;
        }
        let frame_pointer = match rule.callers_frame_pointer {
            Saved::InPlace => self.frame_pointer,
            Saved::BeforeEnd(distance) => at(&stack.frame_pointers, end.checked_sub(distance)?),
            Saved::Lost => None,
        };
        Some(Frame {
            address: at(&stack.return_addresses, end.checked_sub(rule.return_address)?)?,
            first_slot: end,
            frame_pointer,
        })
    }
}

/// The unwind tables of a program or a library.
pub struct UnwindTables {
    bases: BaseAddresses,
    eh_frame: Option<EhFrame<Bytes>>,
    /// The index of `eh_frame`, which static programs lack.
    index: Option<ParsedEhFrameHdr<Bytes>>,
    /// Go has only this.
    debug_frame: Option<DebugFrame<Bytes>>,
}

impl UnwindTables {
    pub fn read(elf: &Elf) -> UnwindTables {
        let address = |name| elf.section(name).map_or(0, |section| section.sh_addr);
        let bases = BaseAddresses::default()
            .set_eh_frame(address(".eh_frame"))
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_text(address(".text"));
        let index = elf.bytes(".eh_frame_hdr").map(EhFrameHdr::from);
        let mut eh_frame = elf.bytes(".eh_frame").map(EhFrame::from);
        eh_frame.iter_mut().for_each(|it| it.set_vendor(pick(Vendor::Default, Vendor::AArch64)));
        UnwindTables {
            eh_frame,
            index: index.and_then(|index| index.parse(&bases, WORD_BYTES as u8).ok()),
            debug_frame: elf.bytes(".debug_frame").map(DebugFrame::from),
            bases,
        }
    }

    /// The rule for the call whose last byte is at an address.
    pub fn rule(&self, elf: &Elf, call: u64) -> Option<Rule> {
        self.rule_in_eh_frame(elf, call).or_else(|| {
            let table = self.debug_frame.as_ref()?;
            let entry = table.fde_for_address(&self.bases, call, DebugFrame::cie_from_offset);
            self.rule_in_entry(table, &entry.ok()?, elf, call)
        })
    }

    fn rule_in_eh_frame(&self, elf: &Elf, call: u64) -> Option<Rule> {
        let table = self.eh_frame.as_ref()?;
        let entry = match self.index.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(index) => {
                index.fde_for_address(table, &self.bases, call, EhFrame::cie_from_offset)
            }
            None => table.fde_for_address(&self.bases, call, EhFrame::cie_from_offset),
        };
        self.rule_in_entry(table, &entry.ok()?, elf, call)
    }

    fn rule_in_entry(
        &self,
        table: &impl UnwindSection<Bytes>,
        entry: &FrameDescriptionEntry<Bytes>,
        elf: &Elf,
        call: u64,
    ) -> Option<Rule> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(table, &self.bases, &mut context, call).ok()?;
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Saved::InPlace,
            Some(RegisterRule::Offset(offset)) => {
                offset.checked_neg().and_then(words).map_or(Saved::Lost, Saved::BeforeEnd)
            }
            Some(_) => Saved::Lost,
        };
        let Saved::BeforeEnd(return_address) = saved(RETURN_ADDRESS) else { return None };
        let size_from_code = || {
            let code = elf.code(entry.initial_address()..entry.end_address())?;
            let call_end = (call - entry.initial_address()) as usize + 1;
            let is_saved = |register| matches!(saved(register), Saved::BeforeEnd(_));
            words(machine_code::frame_bytes(&code, call_end, is_saved)?)
        };
        let (size, end_from_frame_pointer) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } => (words(offset), None),
            CfaRule::RegisterAndOffset { register: FRAME_POINTER, offset } => {
                (size_from_code(), words(offset))
            }
            _ => return None,
        };
        let callers_frame_pointer = saved(FRAME_POINTER);
        Some(Rule { size, end_from_frame_pointer, callers_frame_pointer, return_address })
    }
}

/// A distance in words. `None` if it is negative, huge or not whole.
fn words(bytes: i64) -> Option<u16> {
    let word = WORD_BYTES as i64;
    u16::try_from(bytes / word).ok().filter(|_| bytes % word == 0)
}

/// What a list of slots has for one of them.
fn at<T: Copy>(slots: &[(u16, T)], slot: u16) -> Option<T> {
    let index = slots.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?;
    Some(slots[index].1)
}
