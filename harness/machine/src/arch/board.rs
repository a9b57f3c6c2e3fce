//! The board and the processor that QEMU emulates.

use crashfarm_config::settings::Cpu;
use crashfarm_image::arch::{FIRMWARE, IS_ARM64, pick};

pub const MACHINE_TYPE: &str = pick("microvm", "virt");

/// What the kernel, shells, glibc's loader and runtimes print about a missing instruction.
pub const MISSING_INSTRUCTION_SIGNS: [&str; 7] = [
    "trap invalid opcode",
    "illegal instruction",
    "sigill",
    "cpu isa level is lower than required",
    "cpu does not support x86-64-v",
    "microarchitecture support",
    "requires a cpu with avx",
];

/// microvm has no PCI bus to scan. Distribution kernels find its devices through ACPI, and the
/// second I/O APIC makes room for 24 of them. A reset ends QEMU.
///
/// The firmware is named because the default, SeaBIOS, keeps its ACPI tables at the end of memory,
/// where QEMU also loads the initramfs.
///
/// virt has room for 32 devices, and names them in a device tree.
pub fn board(memory_bytes: u64) -> String {
    let options = match IS_ARM64 {
        true => "gic-version=max".to_owned(),
        false => format!("acpi=on,ioapic2=on,rtc=on -bios {FIRMWARE}"),
    };
    format!(
        "-machine {MACHINE_TYPE},{options} -m {}M -smp 1 \
         -nodefaults -no-user-config -display none -no-reboot \
         -global virtio-mmio.force-legacy=false",
        memory_bytes >> 20
    )
}

/// Emulated string and AVX instructions are slower than the plain code that the kernel and libc
/// choose without them. Model 77 is an Atom, on which glibc avoids those of SSE 4.2 as well.
/// RDRAND seeds the kernel, or the first `getrandom` would block.
///
/// `max` leaves out five-level paging, which only makes every emulated page walk longer. On arm64 it
/// signs pointers with a cheaper hash.
pub fn processor(has_kvm: bool, cpu: Cpu) -> &'static str {
    match (has_kvm, cpu) {
        (true, _) => "-accel kvm -cpu host",
        (_, Cpu::Basic) if IS_ARM64 => "-accel tcg,tb-size=256 -cpu cortex-a72",
        (_, Cpu::Max) if IS_ARM64 => "-accel tcg,tb-size=256 -cpu max,pauth-impdef=on",
        (_, Cpu::Basic) => "-accel tcg,tb-size=256 -cpu Westmere-v1,model=77,+rdrand",
        (_, Cpu::Max) => "-accel tcg,tb-size=256 -cpu max,la57=off",
    }
}

/// The part of the kernel's command line that is for this board.
#[cfg(target_arch = "aarch64")]
pub fn kernel_options() -> String {
    "console=ttyAMA0 random.trust_bootloader=on".to_owned()
}

/// The part of the kernel's command line that is for this board.
///
/// Calibrating timers fails on a busy host, and microvm then hangs.
///
/// Under QEMU 7.2's emulation, Linux 6.12 panics with corrupt flags unless it avoids CMPXCHG16B, which
/// is feature 141. Programs still see the instruction. Without feature 112 the kernel copies in loops,
/// which emulate faster than string instructions.
#[cfg(target_arch = "x86_64")]
pub fn kernel_options() -> String {
    let timers = format!("tsc_early_khz={} tsc=reliable no_timer_check", *HOST_TSC_KHZ);
    format!("console=ttyS0 reboot=t {timers} clearcpuid=112,141")
}

/// A guest's time stamp counter runs at the rate of the host's.
#[cfg(target_arch = "x86_64")]
static HOST_TSC_KHZ: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
    use std::time::{Duration, Instant};

    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    // Of several tries, the one in which we were not preempted between the two clocks.
    let reading = || {
        let tries = (0..8).map(|_| (Instant::now(), ticks(), Instant::now()));
        tries.min_by_key(|(before, _, after)| *after - *before).expect("there are tries")
    };
    let (began, first, _) = reading();
    std::thread::sleep(Duration::from_millis(5));
    let (ended, last, _) = reading();
    (last.wrapping_sub(first) as f64 / (ended - began).as_secs_f64() / 1e3) as u64
});
