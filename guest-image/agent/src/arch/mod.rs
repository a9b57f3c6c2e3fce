//! All of the agent that depends on the architecture: which system calls there are, and their registers.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

use crashfarm_core::posix::NameChange;
use libc::*;
pub use native::{ADDRESS_MASK, AUDIT_ARCH, Registers, SYNCS_32_BIT};

/// It has this number on every architecture.
const FCHMODAT2: c_long = 452;

/// A list. What follows the semicolon is the older calls, which only x86-64 has.
macro_rules! calls {
    ($($common:expr),* $(,)?; $($older:expr),* $(,)?) => {
        &[$($common,)* $(#[cfg(target_arch = "x86_64")] $older,)*]
    };
}

/// The system calls that change files. A thread in any other has moved on since its request.
#[rustfmt::skip]
pub const FILE_CALLS: &[c_long] = calls![
    SYS_openat, SYS_openat2, SYS_mknodat, SYS_bind, SYS_close,
    SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_io_submit,
    SYS_sendfile, SYS_splice, SYS_copy_file_range, SYS_ioctl,
    SYS_truncate, SYS_ftruncate, SYS_fallocate,
    SYS_fsync, SYS_fdatasync, SYS_msync, native::SYNC_FILE_RANGE, SYS_sync, SYS_syncfs,
    native::RENAMEAT, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_unlinkat, SYS_mkdirat,
    SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr;
    SYS_open, SYS_creat, SYS_mknod, SYS_rename, SYS_link, SYS_symlink, SYS_unlink, SYS_mkdir, SYS_rmdir,
    SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat,
];

/// The calls other than writes that can need space.
#[rustfmt::skip]
pub const SPACE_CALLS: &[c_long] = calls![
    SYS_openat, SYS_openat2, SYS_mkdirat, SYS_mknodat, SYS_linkat, SYS_symlinkat,
    native::RENAMEAT, SYS_renameat2, SYS_unlinkat, SYS_truncate, SYS_ftruncate, SYS_fallocate,
    SYS_fsync, SYS_fdatasync, SYS_copy_file_range, SYS_setxattr, SYS_fsetxattr;
    SYS_open, SYS_creat, SYS_mkdir, SYS_link, SYS_symlink, SYS_rename, SYS_unlink,
];

/// The calls that can change a name, or a size other than by writing.
#[rustfmt::skip]
pub const CHANGING_CALLS: &[c_long] = calls![
    SYS_openat2, SYS_mkdirat, SYS_linkat, SYS_symlinkat, native::RENAMEAT, SYS_renameat2, SYS_unlinkat,
    SYS_truncate, SYS_ftruncate, SYS_fallocate;
    SYS_creat, SYS_mkdir, SYS_rmdir, SYS_link, SYS_symlink, SYS_rename, SYS_unlink,
];

/// The calls that can change a mode, a time or an extended attribute.
#[rustfmt::skip]
pub const ATTRIBUTE_CALLS: &[c_long] = calls![
    SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr;
    SYS_chmod, SYS_utime, SYS_utimes, SYS_futimesat,
];

/// The calls that rename. The first two take a folder's descriptor before each path.
pub const RENAMING_CALLS: &[c_long] = calls![native::RENAMEAT, SYS_renameat2; SYS_rename];

/// The calls that change a name or a size only with `O_CREAT` or `O_TRUNC`, and which argument has the flags.
pub const OPENING_CALLS: &[(c_long, u32)] = calls![(SYS_openat, 2); (SYS_open, 1)];

/// What a call may do to a name.
pub fn name_change(number: c_long) -> Option<NameChange> {
    let changes: [(&[c_long], _); 5] = [
        (
            calls![SYS_openat, SYS_openat2, SYS_symlinkat; SYS_open, SYS_creat, SYS_symlink],
            NameChange::Create,
        ),
        (calls![SYS_mkdirat; SYS_mkdir], NameChange::Mkdir),
        (calls![SYS_linkat; SYS_link], NameChange::Link),
        (RENAMING_CALLS, NameChange::Rename),
        (calls![SYS_unlinkat; SYS_unlink, SYS_rmdir], NameChange::Remove),
    ];
    changes.into_iter().find(|it| it.0.contains(&number)).map(|it| it.1)
}

/// Every file belongs to the one uid, whoever looks at it. So these have nothing to do.
pub const OWNER_CALLS: &[c_long] = calls![SYS_fchown, SYS_fchownat; SYS_chown, SYS_lchown];

/// The calls that only look at a path, each with whether a folder's descriptor comes before that.
#[rustfmt::skip]
pub const LOOKING_CALLS: &[(c_long, bool)] = calls![
    (SYS_execve, false), (SYS_statfs, false), (SYS_newfstatat, true), (SYS_statx, true),
    (SYS_faccessat, true), (SYS_faccessat2, true), (SYS_readlinkat, true);
    (SYS_access, false), (SYS_stat, false), (SYS_lstat, false), (SYS_readlink, false),
];

/// The calls whose effects stay within the process, and pass to a fork of it.
#[rustfmt::skip]
pub const PRIVATE_CALLS: &[c_long] = calls![
    SYS_brk, SYS_mprotect, SYS_munmap, SYS_mremap, SYS_rseq,
    SYS_set_tid_address, SYS_set_robust_list, SYS_prlimit64,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_umask,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getcwd, SYS_uname, SYS_sysinfo, SYS_sched_getaffinity, SYS_fstat, SYS_lseek;
    SYS_arch_prctl, SYS_getrlimit,
];

/// The number that a held call has in a 64-bit program.
pub fn native_number(call: &seccomp_data) -> c_long {
    let is_it =
        |(number, _): &(c_long, _)| call.arch != AUDIT_ARCH && *number == c_long::from(call.nr);
    SYNCS_32_BIT
        .into_iter()
        .zip([SYS_sync, SYS_syncfs])
        .find(is_it)
        .map_or(call.nr.into(), |it| it.1)
}
