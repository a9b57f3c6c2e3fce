//! arm64. Each item is as in `x86_64.rs`.

use libc::c_long;

pub const RENAMEAT: c_long = 38;
pub const SYNC_FILE_RANGE: c_long = 84;
pub const AUDIT_ARCH: u32 = 0xC000_00B7;
pub const SYNCS_32_BIT: [c_long; 2] = [36, 373];
/// Pointer authentication signs an address in its highest bits.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    /// `NT_ARM_SYSTEM_CALL`.
    pub const CALL_NUMBER_SET: Option<i32> = Some(0x404);

    pub fn call(&self) -> (c_long, [u64; 6]) {
        (self.0.regs[8] as c_long, std::array::from_fn(|index| self.0.regs[index]))
    }

    pub fn result(&self) -> i64 {
        self.0.regs[0] as i64
    }

    /// During a stop at a call, the kernel shows a value of its own in x7. So that is taken from `present`.
    pub fn before_call(
        mut self,
        number: c_long,
        arguments: &[u64],
        present: Registers,
    ) -> Registers {
        const INSTRUCTION_BYTES: u64 = 4;
        let it = &mut self.0;
        it.pc -= INSTRUCTION_BYTES;
        (it.regs[7], it.regs[8]) = (present.0.regs[7], number as u64);
        it.regs[..arguments.len()].copy_from_slice(arguments);
        self
    }
}
