//! All of the agent that is particular to x86-64: which system calls there are, and their numbers.

use crashfarm_core::posix::NameChange;
use libc::c_long;

/// How seccomp names the architecture.
pub const AUDIT_ARCH: u32 = 0xC000_003E;

pub const I386_SYNC: c_long = 36;
pub const I386_SYNCFS: c_long = 344;

/// The system calls that change files. A thread in any other has moved on since its request.
#[rustfmt::skip]
pub const FILE_CALLS: &[c_long] = {
    use libc::*;
    &[
        SYS_open, SYS_openat, SYS_openat2, SYS_creat, SYS_mknod, SYS_mknodat, SYS_bind, SYS_close,
        SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_io_submit,
        SYS_sendfile, SYS_splice, SYS_copy_file_range, SYS_ioctl,
        SYS_truncate, SYS_ftruncate, SYS_fallocate,
        SYS_fsync, SYS_fdatasync, SYS_msync, SYS_sync_file_range, SYS_sync, SYS_syncfs,
        SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat,
        SYS_unlink, SYS_unlinkat, SYS_mkdir, SYS_mkdirat, SYS_rmdir,
        SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2,
        SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat,
        SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat,
        SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
        SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    ]
};

/// The calls other than writes that can need space.
pub const SPACE_CALLS: [c_long; 24] = [
    libc::SYS_open,
    libc::SYS_openat,
    libc::SYS_openat2,
    libc::SYS_creat,
    libc::SYS_mkdir,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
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
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_copy_file_range,
    libc::SYS_setxattr,
    libc::SYS_fsetxattr,
];

/// The calls that can change a name, or a size other than by writing.
pub const CHANGING_CALLS: [c_long; 17] = [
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

/// The calls that can change a mode, a time or an extended attribute.
#[rustfmt::skip]
pub const ATTRIBUTE_CALLS: &[c_long] = {
    use libc::*;
    &[
        SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2,
        SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat,
        SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
        SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    ]
};

/// The calls that rename. All but the first take a folder's descriptor before each path.
pub const RENAMING_CALLS: [c_long; 3] = [libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2];

/// The calls that change a name or a size only with `O_CREAT` or `O_TRUNC`, and which argument has the flags.
pub const OPENING_CALLS: [(c_long, u32); 2] = [(libc::SYS_open, 1), (libc::SYS_openat, 2)];

/// What a call may do to a name.
pub fn name_change(number: c_long) -> Option<NameChange> {
    Some(match number {
        libc::SYS_open | libc::SYS_openat | libc::SYS_openat2 | libc::SYS_creat => {
            NameChange::Create
        }
        libc::SYS_symlink | libc::SYS_symlinkat => NameChange::Create,
        libc::SYS_mkdir | libc::SYS_mkdirat => NameChange::Mkdir,
        libc::SYS_link | libc::SYS_linkat => NameChange::Link,
        libc::SYS_rename | libc::SYS_renameat | libc::SYS_renameat2 => NameChange::Rename,
        libc::SYS_unlink | libc::SYS_unlinkat | libc::SYS_rmdir => NameChange::Remove,
        _ => return None,
    })
}

/// Every file belongs to the one uid, whoever looks at it. So these have nothing to do.
pub const OWNER_CALLS: [c_long; 4] =
    [libc::SYS_chown, libc::SYS_fchown, libc::SYS_lchown, libc::SYS_fchownat];

/// The calls that only look at a path, each with whether a folder's descriptor comes before that.
#[rustfmt::skip]
pub const LOOKING_CALLS: &[(c_long, bool)] = {
    use libc::*;
    &[
        (SYS_execve, false), (SYS_access, false), (SYS_stat, false), (SYS_lstat, false),
        (SYS_readlink, false), (SYS_statfs, false), (SYS_newfstatat, true), (SYS_statx, true),
        (SYS_faccessat, true), (SYS_faccessat2, true), (SYS_readlinkat, true),
    ]
};

/// The calls whose effects stay within the process, and pass to a fork of it.
#[rustfmt::skip]
pub const PRIVATE_CALLS: &[c_long] = {
    use libc::*;
    &[
        SYS_brk, SYS_mprotect, SYS_munmap, SYS_mremap, SYS_arch_prctl, SYS_rseq,
        SYS_set_tid_address, SYS_set_robust_list, SYS_prlimit64, SYS_getrlimit,
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_umask,
        SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
        SYS_getcwd, SYS_uname, SYS_sysinfo, SYS_sched_getaffinity, SYS_fstat, SYS_lseek,
    ]
};

/// The registers of a thread that ptrace has stopped at a system call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn zeroed() -> Registers {
        // SAFETY: they are plain numbers.
        unsafe { std::mem::zeroed() }
    }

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
    pub fn before_call(mut self, number: c_long, arguments: &[u64]) -> Registers {
        const INSTRUCTION_BYTES: u64 = 2;
        let it = &mut self.0;
        (it.rip, it.rax, it.orig_rax) = (it.rip - INSTRUCTION_BYTES, number as u64, u64::MAX);
        let places = [&mut it.rdi, &mut it.rsi, &mut it.rdx, &mut it.r10];
        places.into_iter().zip(arguments).for_each(|(place, argument)| *place = *argument);
        self
    }
}
