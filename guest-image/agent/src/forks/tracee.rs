//! A process that the agent has stopped with ptrace, and can have make system calls.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use libc::{c_long, c_uint};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};

use crate::arch::Registers;

/// How a stop at the start or the end of a system call is reported.
const AT_CALL: i32 = libc::SIGTRAP | 0x80;

/// Only the thread that has attached to it may use it.
pub struct Tracee(pub Pid);

impl Tracee {
    /// Takes hold of a child that is about to stop itself.
    pub fn attach(pid: Pid) -> Result<Tracee> {
        let (tracee, options) = (Tracee(pid), libc::PTRACE_O_TRACESYSGOOD);
        let status = waitpid(Some(pid), WaitOptions::UNTRACED)?;
        ensure!(status.is_some_and(|(_, it)| it.stopped()), "it has ended");
        let options = options | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEEXEC;
        tracee.request(libc::PTRACE_SEIZE, 0, options as usize)?;
        tracee.await_stop()?;
        kill_process(pid, Signal::CONT)?;
        Ok(tracee)
    }

    fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: where a request writes through `data`, its caller has given room for that.
        match unsafe { libc::ptrace(request, self.0.as_raw_pid(), address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: they are plain numbers.
        let mut registers = unsafe { std::mem::zeroed() };
        self.transfer(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut registers).map(|()| registers)
    }

    /// Takes it back to where it had `registers`, and just before this call. A call that it is about
    /// to make is skipped.
    pub fn rewind(
        &self,
        registers: Registers,
        number: c_long,
        arguments: &[u64],
    ) -> io::Result<()> {
        let mut registers = registers.before_call(number, arguments, self.registers()?);
        self.transfer(libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut registers)?;
        let skip = |set| self.transfer(libc::PTRACE_SETREGSET, set, &mut -1_i32);
        Registers::CALL_NUMBER_SET.map_or(Ok(()), skip)
    }

    fn transfer<T>(&self, request: c_uint, set: i32, registers: &mut T) -> io::Result<()> {
        let (iov_len, iov_base) = (size_of::<T>(), std::ptr::from_mut(registers).cast());
        let mut room = libc::iovec { iov_base, iov_len };
        self.request(request, set as usize, &raw mut room as usize)
    }

    /// Waits for a stop that is sure to come soon.
    pub fn await_stop(&self) -> Result<i32> {
        signal_of(rustix::io::retry_on_intr(|| waitpid(Some(self.0), WaitOptions::empty()))?)
    }

    /// Lets it run to the start or the end of a system call. `child_events` is readable when it stops.
    pub fn run_to_call(&self, child_events: BorrowedFd<'_>, deadline: Instant) -> Result<()> {
        loop {
            self.request(libc::PTRACE_SYSCALL, 0, 0)?;
            let status = loop {
                let _ = rustix::io::read(child_events, &mut [0; 8]);
                if let status @ Some(_) = waitpid(Some(self.0), WaitOptions::NOHANG)? {
                    break status;
                }
                let left = deadline.saturating_duration_since(Instant::now());
                ensure!(!left.is_zero(), "it is slow to start");
                let mut polled = [PollFd::new(&child_events, PollFlags::IN)];
                let _ = poll(&mut polled, Some(&left.try_into()?));
            };
            match signal_of(status)? {
                AT_CALL => return Ok(()),
                libc::SIGTRAP | libc::SIGCONT | libc::SIGSTOP => {}
                signal => bail!("it got signal {signal}"),
            }
        }
    }

    /// Has it make a system call that does not block, at the place where it had `registers`.
    pub fn call(&self, registers: Registers, number: c_long, arguments: &[u64]) -> Result<u64> {
        self.rewind(registers, number, arguments)?;
        let mut stops = 0;
        while stops < 2 {
            self.request(libc::PTRACE_SYSCALL, 0, 0)?;
            match self.await_stop()? {
                AT_CALL => stops += 1,
                signal => ensure!(signal == libc::SIGTRAP, "it got signal {signal}"),
            }
        }
        let result = self.registers()?.result();
        u64::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32).into())
    }

    /// Lets it run on by itself.
    pub fn detach(self) -> io::Result<Pid> {
        self.request(libc::PTRACE_DETACH, 0, 0)?;
        Ok(std::mem::ManuallyDrop::new(self).0)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // Only one that is still ours takes this, and not a later process with its id.
        if matches!(waitpid(Some(self.0), WaitOptions::NOHANG), Ok(None)) {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

fn signal_of(status: Option<(Pid, WaitStatus)>) -> Result<i32> {
    status.and_then(|(_, it)| it.stopping_signal()).map_or_else(|| bail!("it has ended"), Ok)
}
