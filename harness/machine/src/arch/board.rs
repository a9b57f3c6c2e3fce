//! The board and the processor that QEMU emulates.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crashfarm_config::settings::Cpu;
use crashfarm_image::arch::FIRMWARE;

pub const MACHINE_TYPE: &str = "microvm";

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
pub fn board(memory_bytes: u64) -> String {
    let mebibytes = memory_bytes >> 20;
    format!(
        "-machine {MACHINE_TYPE},acpi=on,ioapic2=on,rtc=on -bios {FIRMWARE} -m {mebibytes}M -smp 1 \
         -nodefaults -no-user-config -display none -no-reboot \
         -global virtio-mmio.force-legacy=false"
    )
}

/// Emulated string and AVX instructions are slower than the plain code that the kernel and libc
/// choose without them. Model 77 is an Atom, on which glibc avoids those of SSE 4.2 as well.
/// RDRAND seeds the kernel, or the first `getrandom` would block.
///
/// `max` leaves out five-level paging, which only makes every emulated page walk longer.
pub fn processor(has_kvm: bool, cpu: Cpu) -> &'static str {
    match (has_kvm, cpu) {
        (true, _) => "-accel kvm -cpu host",
        (_, Cpu::Basic) => "-accel tcg,tb-size=256 -cpu Westmere-v1,model=77,+rdrand",
        (_, Cpu::Max) => "-accel tcg,tb-size=256 -cpu max,la57=off",
    }
}

/// A guest's time stamp counter runs at the rate of the host's.
pub static HOST_TSC_KHZ: LazyLock<u64> = LazyLock::new(|| {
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
