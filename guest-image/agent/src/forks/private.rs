//! Which system calls of a starting program are its own affair, and the same in every session.

use std::fs;

use libc::c_long;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::process::Pid;

use crate::arch::{LOOKING_CALLS, PRIVATE_CALLS};
use crate::procfs::path_argument;

/// Runtimes take a few random bytes for their hash tables. Any more are for the program to act on.
const SEED_BYTES_MAX: u64 = 32;

/// Whether a call reaches nothing but the process's own memory and the root's files, and changes only
/// the first.
pub fn is_private(pid: Pid, number: c_long, arguments: [u64; 6]) -> bool {
    let [first, second, third, fourth, ..] = arguments;
    let is_reading = |flags: u64| {
        flags as i32 & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) == libc::O_RDONLY
    };
    match number {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_getdents64 => {
            fs::metadata(format!("/proc/{pid}/fd/{}", first as i32))
                .is_ok_and(|it| it.is_file() || it.is_dir())
        }
        libc::SYS_close => first > 2,
        libc::SYS_mmap => fourth as i32 & libc::MAP_SHARED == 0 || is_read_only(third),
        libc::SYS_madvise => third <= libc::MADV_DONTNEED as u64,
        libc::SYS_futex => second as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAKE,
        libc::SYS_getrandom => second <= SEED_BYTES_MAX && third != 0,
        libc::SYS_ioctl => [libc::TCGETS, libc::TIOCGWINSZ, libc::FIOCLEX].contains(&second),
        libc::SYS_fcntl => [libc::F_GETFD, libc::F_SETFD, libc::F_GETFL].contains(&(second as i32)),
        libc::SYS_openat => is_reading(third) && stays_in_root(pid, first as i32, second),
        _ => match LOOKING_CALLS.iter().find(|it| it.0 == number) {
            Some((_, true)) => stays_in_root(pid, first as i32, second),
            Some((_, false)) => stays_in_root(pid, libc::AT_FDCWD, first),
            None => PRIVATE_CALLS.contains(&number),
        },
    }
}

fn is_read_only(protection: u64) -> bool {
    protection as i32 & libc::PROT_WRITE == 0
}

/// Whether the path at an address of a process enters no mount, such as a volume or /proc.
fn stays_in_root(pid: Pid, folder: i32, address: u64) -> bool {
    let Some([from, path]) = path_argument(pid, folder, address) else { return false };
    if path.as_os_str().is_empty() {
        return true;
    }
    let (path, flags) = (fs::read_link(from).unwrap_or_default().join(path), OFlags::PATH);
    let found = openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_XDEV);
    matches!(found, Ok(_) | Err(Errno::NOENT | Errno::NOTDIR))
}
