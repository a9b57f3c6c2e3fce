//! Telling a program that needs a newer processor from one that is broken.

use super::{Accel, Machine};
use crate::scenario::Cpu;

/// What a run says when a program has died for want of an instruction.
pub const CPU_ADVICE: &str = "a program seems to need an instruction that the emulated processor \
    lacks, such as one of AVX; run it with `--set guest.cpu=max`, or under KVM";

/// How the kernel, shells, glibc's loader and language runtimes tell of such a death.
const SIGNS: [&str; 7] = [
    "trap invalid opcode",
    "illegal instruction",
    "sigill",
    "cpu isa level is lower than required",
    "cpu does not support x86-64-v",
    "microarchitecture support",
    "requires a cpu with avx",
];

impl Machine {
    /// Whether `log` may tell of a program that would run on a fuller processor than this one.
    pub fn may_lack_instruction(&self, log: &str) -> bool {
        let log = log.to_lowercase();
        (self.accel, self.cpu) == (Accel::Tcg, Cpu::Basic)
            && SIGNS.iter().any(|sign| log.contains(sign))
    }
}
