//! Holding programs at some of their system calls, so that the agent can act first, or answer.
//!
//! A seccomp filter reports each such call before it runs, and the call waits until it is let go.
//! That covers threads, children and static programs.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};

use libc::c_long;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::filter::Filter;

/// A call that has not run yet. Dropping this lets it run.
pub struct HeldCall {
    listener: Arc<OwnedFd>,
    id: u64,
    result: Option<Result<(), Errno>>,
    pub number: c_long,
    pub thread: u32,
    pub arguments: [u64; 6],
}

impl HeldCall {
    /// Has the call return this, and never run.
    pub fn answer(mut self, result: Result<(), Errno>) {
        self.result = Some(result);
    }
}

impl Drop for HeldCall {
    fn drop(&mut self) {
        let (error, flags) = match self.result {
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(Ok(())) => (0, 0),
            Some(Err(error)) => (-error.raw_os_error(), 0),
        };
        let answer = libc::seccomp_notif_resp { id: self.id, val: 0, error, flags };
        // SAFETY: `answer` has the kernel's layout. It fails only if the caller has been killed.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}

/// Starts a command under a filter, which its descendants inherit. Held calls go to `hold`.
pub fn spawn(
    command: &mut Command,
    filter: &Filter,
    hold: impl Fn(HeldCall) + Send + 'static,
) -> io::Result<Child> {
    // A filter belongs to a thread and to all that it starts. So the thread that starts the
    // command ends right after, and does not start the one that receives the calls.
    let (give, listener) = mpsc::channel();
    if filter.holds_calls() {
        std::thread::spawn(move || listener.recv().map(|it| receive(Arc::new(it), hold)));
    }
    let start = move || {
        if let Some(listener) = filter.install()? {
            let _ = give.send(listener);
        }
        command.spawn()
    };
    std::thread::scope(|scope| scope.spawn(start).join().expect("the thread does not panic"))
}

/// Hands on each call until no process has the filter any more.
fn receive(listener: Arc<OwnedFd>, hold: impl Fn(HeldCall)) {
    // Until a call has been received a signal can interrupt it, which no file call expects. With
    // a real-time priority, nothing else runs in between.
    // SAFETY: the parameter is valid, and only this thread is changed.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 })
    };
    loop {
        let mut polled = [PollFd::new(&*listener, PollFlags::IN)];
        let _ = poll(&mut polled, None);
        if polled[0].revents().contains(PollFlags::HUP) {
            return;
        }
        // SAFETY: the struct is plain numbers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        if polled[0].revents().contains(PollFlags::IN)
            // SAFETY: `call` has the kernel's layout.
            && unsafe {
                libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)
            } == 0
        {
            hold(HeldCall {
                listener: listener.clone(),
                id: call.id,
                result: None,
                number: crate::arch::native_number(&call.data),
                thread: call.pid,
                arguments: call.data.args,
            });
        }
    }
}
