//! Seccomp filters, written as lists of rules.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};

use crate::arch::AUDIT_ARCH;

/// Offsets in the kernel's `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// What becomes of a call that a rule names.
#[derive(Clone, Copy)]
pub enum Action {
    /// It waits for the agent.
    Hold,
    /// It does nothing, and returns 0.
    Succeed,
    /// It fails with this error number.
    Fail(i32),
}

/// Rules for system calls. A call that no rule names runs as usual.
#[derive(Default)]
pub struct Filter {
    native: Vec<sock_filter>,
    narrow: Vec<sock_filter>,
}

impl Filter {
    pub fn on(mut self, calls: &[c_long], action: Action) -> Filter {
        self.native.extend(calls.iter().flat_map(|&call| [unless(call, 1), action.step()]));
        self
    }

    /// A rule for 32-bit programs, whose calls have other numbers.
    pub fn on_32_bit(mut self, calls: &[c_long], action: Action) -> Filter {
        self.narrow.extend(calls.iter().flat_map(|&call| [unless(call, 1), action.step()]));
        self
    }

    /// A rule for a call whose argument has one of these flags.
    pub fn on_flags(self, call: c_long, argument: u32, flags: u32, action: Action) -> Filter {
        self.on_test(call, argument, step(BPF_JMP | BPF_JSET, flags, 0, 1), action)
    }

    /// A rule for a call whose argument has this value.
    pub fn on_value(self, call: c_long, argument: u32, value: u32, action: Action) -> Filter {
        self.on_test(call, argument, step(BPF_JMP | BPF_JEQ, value, 0, 1), action)
    }

    fn on_test(mut self, call: c_long, argument: u32, test: sock_filter, action: Action) -> Filter {
        let argument = load(ARGUMENTS_AT + 8 * argument);
        self.native.extend([unless(call, 4), argument, test, action.step(), allow()]);
        self
    }

    pub fn holds_calls(&self) -> bool {
        let hold = Action::Hold.step();
        self.native.iter().any(|step| (step.code, step.k) == (hold.code, hold.k))
    }

    /// Puts this thread under the filter. Returns where its held calls arrive, if it holds any.
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        let mut steps = self.steps();
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            // SAFETY: `program` points to `steps`, which outlives the call.
            match unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            } {
                -1 => Err(io::Error::last_os_error()),
                result => Ok(result as i32),
            }
        };
        if !self.holds_calls() {
            return install(0).map(|_| None);
        }
        // Linux 5.19 brought the flag that keeps signals from interrupting a call that is held.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
            .or_else(|_| install(flags))?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener) }))
    }

    fn steps(&self) -> Vec<sock_filter> {
        let whole = |rules: &[sock_filter]| [&[load(NUMBER_AT)], rules, &[allow()]].concat();
        let (narrow, native) = (whole(&self.narrow), whole(&self.native));
        let skip_narrow = step(BPF_JMP | BPF_JA, narrow.len() as u32, 0, 0);
        [vec![load(ARCH_AT), unless(AUDIT_ARCH.into(), 1), skip_narrow], narrow, native].concat()
    }
}

impl Action {
    fn step(self) -> sock_filter {
        let verdict = match self {
            Action::Hold => libc::SECCOMP_RET_USER_NOTIF,
            Action::Succeed => libc::SECCOMP_RET_ERRNO,
            Action::Fail(error) => libc::SECCOMP_RET_ERRNO | error as u32,
        };
        step(BPF_RET, verdict, 0, 0)
    }
}

fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

/// Skips some steps unless `value` is what was loaded.
fn unless(value: c_long, skipped: u8) -> sock_filter {
    step(BPF_JMP | BPF_JEQ, value as u32, 0, skipped)
}

fn allow() -> sock_filter {
    step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0)
}
