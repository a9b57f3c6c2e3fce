//! Holding programs at their file calls, so that the agent can act between two of them.
//!
//! A seccomp filter reports each call before it runs, and the call waits until it is let go. That
//! covers threads, children and static programs, and changes no call's result.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use rustix::event::{PollFd, PollFlags, poll};

/// The calls that can change a name, or a size other than by writing.
const CHANGING_CALLS: [c_long; 17] = [
    libc::SYS_creat,
    libc::SYS_openat2,
    libc::SYS_mkdir,
    libc::SYS_mkdirat,
    libc::SYS_rmdir,
    libc::SYS_link,
    libc::SYS_linkat,
    libc::SYS_symlink,
    libc::SYS_symlinkat,
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_unlink,
    libc::SYS_unlinkat,
    libc::SYS_truncate,
    libc::SYS_ftruncate,
    libc::SYS_fallocate,
];
/// The calls that change one only with `O_CREAT` or `O_TRUNC`, and which argument has the flags.
const OPENING_CALLS: [(c_long, u32); 2] = [(libc::SYS_open, 1), (libc::SYS_openat, 2)];
/// The calls that may follow such a change, and finish what it began.
const FOLLOWING_CALLS: [c_long; 14] = [
    libc::SYS_write,
    libc::SYS_pwrite64,
    libc::SYS_writev,
    libc::SYS_pwritev,
    libc::SYS_pwritev2,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_copy_file_range,
    libc::SYS_io_submit,
    libc::SYS_io_uring_enter,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_msync,
    libc::SYS_exit_group,
];

const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;
/// Offsets in the kernel's `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// A call that has not run yet. Dropping this lets it run.
pub struct HeldCall {
    listener: Arc<OwnedFd>,
    id: u64,
    pub number: c_long,
}

impl HeldCall {
    pub fn changes_name_or_size(&self) -> bool {
        !FOLLOWING_CALLS.contains(&self.number)
    }
}

impl Drop for HeldCall {
    fn drop(&mut self) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let answer = libc::seccomp_notif_resp { id: self.id, val: 0, error: 0, flags };
        // SAFETY: `answer` has the kernel's layout. It fails only if the caller has been killed.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}

/// Starts a command whose file calls, and those of its descendants, each go to `hold` first.
pub fn spawn(command: &mut Command, hold: impl Fn(HeldCall) + Send + 'static) -> io::Result<Child> {
    // A filter belongs to a thread and to all that it starts. So the thread that starts the
    // command ends right after, and does not start the one that receives the calls.
    let (give, listener) = mpsc::channel();
    std::thread::spawn(move || listener.recv().map(|listener| receive(Arc::new(listener), hold)));
    let start = move || {
        let _ = give.send(install_filter()?);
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
            hold(HeldCall { listener: listener.clone(), id: call.id, number: call.data.nr.into() });
        }
    }
}

fn install_filter() -> io::Result<OwnedFd> {
    let mut filter = filter();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: `program` points to `filter`, which outlives the call.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
        }
    };
    // Linux 5.19 brought the flag that keeps signals from interrupting a call that is held.
    install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
}

fn filter() -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: u32| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let unless_equal_skip = |value: u32, steps: u8| step(BPF_JMP | BPF_JEQ, value, 0, steps);
    let hold = step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
    let allow = step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);

    let is_x86_64 = step(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0);
    let mut filter = vec![load(ARCH_AT), is_x86_64, allow, load(NUMBER_AT)];
    for call in CHANGING_CALLS.into_iter().chain(FOLLOWING_CALLS) {
        filter.extend([unless_equal_skip(call as u32, 1), hold]);
    }
    for (call, argument) in OPENING_CALLS {
        let may_change = step(BPF_JMP | BPF_JSET, (libc::O_CREAT | libc::O_TRUNC) as u32, 0, 1);
        let flags = load(ARGUMENTS_AT + 8 * argument);
        filter.extend([unless_equal_skip(call as u32, 4), flags, may_change, hold, allow]);
    }
    filter.push(allow);
    filter
}
