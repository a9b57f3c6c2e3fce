//! All of building that depends on the architecture.

use goblin::elf::header::{EM_AARCH64, EM_X86_64};

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

/// One of two values, by the architecture that this is built for.
pub const fn pick<T: Copy>(x86_64: T, arm64: T) -> T {
    if IS_ARM64 { arm64 } else { x86_64 }
}

/// What messages and findings call the architecture.
pub const NAME: &str = pick("x86-64", "arm64");
pub const ELF_MACHINE: u16 = pick(EM_X86_64, EM_AARCH64);

pub const QEMU: &str = pick("qemu-system-x86_64", "qemu-system-aarch64");
/// Only x86-64 needs any.
pub const FIRMWARE: &str = "qboot.rom";

/// Debian's and Ubuntu's packages that depend on the current kernel for virtual machines.
pub const META_PACKAGES: [&str; 2] =
    [pick("linux-image-cloud-amd64", "linux-image-cloud-arm64"), "linux-image-virtual"];
pub const DEBIAN_NAME: &str = pick("amd64", "arm64");

pub const LIBRARY_FOLDERS: [&str; 6] = [
    pick("/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu"),
    pick("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"),
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// Names under which a loader answers for itself.
pub const LOADER_NAMES: [&str; 3] = pick(
    ["ld-linux-x86-64.so.2", "libc.musl-x86_64.so.1", "libc.so"],
    ["ld-linux-aarch64.so.1", "libc.musl-aarch64.so.1", "libc.so"],
);

pub const GLIBC_LOADER: &str = pick("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1");

/// `FLAG_ELF_LIBC6`, with `FLAG_X8664_LIB64` or `FLAG_AARCH64_LIB64`.
pub const LD_CACHE_FLAGS: u32 = pick(0x0303, 0x0a03);
