//! Recognising the few instructions that make calls, and on x86-64 those that make frames.
//!
//! Code is searched at every byte, and not decoded. That finds every real instruction and a few
//! that are not there, and those make a frame seem irregular, so that it is refused.

use crashfarm_image::arch::IS_ARM64;
use gimli::{Register, X86_64};

/// The length of the longest call instruction, without its prefixes.
pub const CALL_BYTES_MAX: u64 = 7;

const SYSCALL: &[u8] = &[0x0f, 0x05];
/// `mov rbp, rsp`
const SET_FRAME_POINTER: &[u8] = &[0x48, 0x89, 0xe5];
/// The registers that a function saves for its caller, and the instructions that push them.
const PUSHES: [(Register, &[u8]); 5] = [
    (X86_64::RBX, &[0x53]),
    (X86_64::R12, &[0x41, 0x54]),
    (X86_64::R13, &[0x41, 0x55]),
    (X86_64::R14, &[0x41, 0x56]),
    (X86_64::R15, &[0x41, 0x57]),
];

/// What an instruction does to the stack pointer.
#[derive(Clone, Copy, PartialEq)]
enum StackChange {
    /// It makes room for so many bytes, or frees them if that is negative.
    Grow(i64),
    /// It goes by a value that is known only at run time, as for `alloca` or alignment.
    Varies,
}

/// Whether some code can end with a call, to a function or to the kernel.
pub fn ends_in_call(code: &[u8]) -> bool {
    if IS_ARM64 {
        // bl, blr, or svc 0
        let is_call =
            |it: u32| it >> 26 == 0x25 || it & 0xffff_fc1f == 0xd63f_0000 || it == 0xd400_0001;
        return code.last_chunk().copied().map(u32::from_le_bytes).is_some_and(is_call);
    }
    let is_call = |start: usize| match code[start..] {
        [0xe8, _, _, _, _] => true,
        [0xff, operand, ..] => (operand >> 3) & 7 == 2,
        _ => false,
    };
    code.ends_with(SYSCALL) || (0..code.len()).any(is_call)
}

/// The size of a frame that has a frame pointer, during the call that ends at `call_end`.
///
/// `None` unless the function makes room once, before the call, and frees only that much.
pub fn frame_bytes(
    function: &[u8],
    call_end: usize,
    is_saved: impl Fn(Register) -> bool,
) -> Option<i64> {
    let before_call = function.get(..call_end).filter(|_| !IS_ARM64)?;
    let frame_start = find(before_call, SET_FRAME_POINTER)?;
    let mut changes = (0..function.len()).filter_map(|at| Some((at, change(&function[at..])?)));
    let (prologue_end, local_bytes) = match changes.clone().next() {
        Some((at, StackChange::Grow(bytes))) if bytes > 0 => {
            changes.next();
            (at, bytes)
        }
        _ => (call_end, 0),
    };
    // A single word is made by pushing any register, but may be freed by adding.
    let frees_locals = StackChange::Grow(-local_bytes.max(8));
    if !changes.all(|(_, change)| change == frees_locals) || drops_arguments(&function[call_end..])
    {
        return None;
    }
    let prologue = before_call.get(frame_start..prologue_end)?;
    let saved = PUSHES.iter().filter(|(register, _)| is_saved(*register));
    let pushes = saved.filter(|(_, push)| find(prologue, push).is_some()).count() as i64;
    // The return address and the caller's frame pointer come first.
    let bytes = 16 + 8 * pushes + local_bytes;
    // That single word is there if the stack would otherwise be misaligned for calling a function.
    let is_padded = local_bytes == 0 && bytes % 16 != 0 && !before_call.ends_with(SYSCALL);
    Some(if is_padded { bytes + 8 } else { bytes })
}

/// Whether the code after a call frees stack, and does not go on to pop a register and return.
/// The call then had arguments pushed for it.
fn drops_arguments(after_call: &[u8]) -> bool {
    matches!(after_call, [0x48, 0x83, 0xc4, _, next, ..] if !matches!(next, 0x5b | 0x5d))
}

/// What the first instruction of some code does to the stack pointer, other than push, pop, or
/// restore it from the frame pointer in order to return.
fn change(code: &[u8]) -> Option<StackChange> {
    let short = |byte: u8| i64::from(byte as i8);
    let long = |bytes| i64::from(i32::from_le_bytes(bytes));
    Some(match *code {
        // sub rsp, constant
        [0x48, 0x83, 0xec, a, ..] => StackChange::Grow(short(a)),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => StackChange::Grow(long([a, b, c, d])),
        // add rsp, constant
        [0x48, 0x83, 0xc4, a, ..] => StackChange::Grow(-short(a)),
        [0x48, 0x81, 0xc4, a, b, c, d, ..] => StackChange::Grow(-long([a, b, c, d])),
        // mov rsp, rbp; lea rsp, [rbp + constant]
        [0x48, 0x89, 0xec, ..] | [0x48, 0x8d, 0x65 | 0xa5, ..] => return None,
        // and rsp, constant
        [0x48, 0x81 | 0x83, 0xe4, ..] => StackChange::Varies,
        // add, and, sub or mov, from a register to rsp
        [0x48 | 0x4c, 0x01 | 0x21 | 0x29 | 0x89, operands, ..] if operands & 0xc7 == 0xc4 => {
            StackChange::Varies
        }
        // add, and, sub, mov or lea, from memory to rsp
        [0x48..=0x4b, 0x03 | 0x23 | 0x2b | 0x8b | 0x8d, operands, ..]
            if operands & 0x38 == 0x20 =>
        {
            StackChange::Varies
        }
        _ => return None,
    })
}

fn find(code: &[u8], instruction: &[u8]) -> Option<usize> {
    code.windows(instruction.len()).position(|window| window == instruction)
}
