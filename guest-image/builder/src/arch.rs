//! All of building that is particular to x86-64.

/// What messages call the architecture.
pub const NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = goblin::elf::header::EM_X86_64;

pub const QEMU: &str = "qemu-system-x86_64";
pub const FIRMWARE: &str = "qboot.rom";

/// Debian's and Ubuntu's packages that depend on the current kernel for virtual machines.
pub const META_PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];

pub const LIBRARY_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// Names under which a loader answers for itself.
pub const LOADER_NAMES: [&str; 3] = ["ld-linux-x86-64.so.2", "libc.musl-x86_64.so.1", "libc.so"];

pub const GLIBC_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// `FLAG_ELF_LIBC6 | FLAG_X8664_LIB64`.
pub const LD_CACHE_FLAGS: u32 = 0x0303;
