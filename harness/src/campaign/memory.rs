//! Giving freed memory back to the system.
//!
//! glibc has many arenas, and lets each keep as much as it ever held. Guests bring new threads,
//! which move from arena to arena, so a long night would hold its largest run many times over.

/// Setting these also stops glibc from raising them after every large block.
#[cfg(target_env = "gnu")]
const THRESHOLDS: [(libc::c_int, libc::c_int); 2] =
    [(libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 1 << 20)];

/// Makes glibc return large free blocks. Call it before any run: [`release`] cannot reach the free
/// end of a thread's arena.
pub fn limit_free_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, bytes) in THRESHOLDS {
        // SAFETY: it takes the allocator's lock, and changes no block.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}

pub fn release() {
    // SAFETY: it takes the allocator's locks, and touches only free blocks.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
