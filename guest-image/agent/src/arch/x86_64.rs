//! x86-64.

use libc::c_long;
pub use libc::{SYS_renameat as RENAMEAT, SYS_sync_file_range as SYNC_FILE_RANGE};

/// How seccomp names the architecture.
pub const AUDIT_ARCH: u32 = 0xC000_003E;
/// The numbers of `sync` and `syncfs` in a 32-bit program.
pub const SYNCS_32_BIT: [c_long; 2] = [36, 344];
/// The bits of a return address that are the address.
pub const ADDRESS_MASK: u64 = u64::MAX;

/// The registers of a thread that ptrace has stopped at a system call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    /// The set of registers that has the number of the call under way, if that is not among these.
    pub const CALL_NUMBER_SET: Option<i32> = None;

    /// The call's number and its arguments.
    pub fn call(&self) -> (c_long, [u64; 6]) {
        let it = &self.0;
        (it.orig_rax as c_long, [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9])
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Those with which the thread goes back, and makes this call in place of its own. The arguments
    /// that are not given stay as they are.
    pub fn before_call(mut self, number: c_long, arguments: &[u64], _: Registers) -> Registers {
        const INSTRUCTION_BYTES: u64 = 2;
        let it = &mut self.0;
        (it.rip, it.rax, it.orig_rax) = (it.rip - INSTRUCTION_BYTES, number as u64, u64::MAX);
        let places = [&mut it.rdi, &mut it.rsi, &mut it.rdx, &mut it.r10];
        places.into_iter().zip(arguments).for_each(|(place, argument)| *place = *argument);
        self
    }
}
