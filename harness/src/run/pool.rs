//! Idle guests. A warm one has its code translated and its programs in the page cache.

use anyhow::Result;
use parking_lot::Mutex;

use crate::vm::{Guest, Machine};

pub struct Pool {
    capacity: usize,
    /// The one that has been idle longest comes first.
    idle: Mutex<Vec<Guest>>,
}

impl Pool {
    pub fn new(capacity: usize) -> Pool {
        Pool { capacity, idle: Mutex::default() }
    }

    /// The warmest guest of this kind, or a new one.
    pub fn take(&self, machine: &Machine) -> Result<Guest> {
        let mut idle = self.idle.lock();
        idle.retain(Guest::is_alive);
        let warm = idle
            .iter()
            .rposition(|guest| guest.machine() == machine)
            .map(|index| idle.remove(index));
        drop(idle);
        warm.map_or_else(|| Guest::boot(machine), Ok)
    }

    /// Takes back a guest whose session was closed.
    pub fn put(&self, guest: Guest) {
        let mut idle = self.idle.lock();
        idle.push(guest);
        if idle.len() > self.capacity {
            idle.remove(0);
        }
    }

    /// Runs `work`, which uses one guest, and meanwhile boots the others of `wanted`.
    pub fn stock_during<T>(&self, machine: &Machine, wanted: usize, work: impl FnOnce() -> T) -> T {
        let ready = self.idle.lock().iter().filter(|guest| guest.machine() == machine).count();
        std::thread::scope(|scope| {
            let boots: Vec<_> = (ready.max(1)..wanted.min(self.capacity))
                .map(|_| scope.spawn(|| Guest::boot(machine)))
                .collect();
            let result = work();
            // A boot that fails is tried again, and reported, by whoever needs the guest.
            for guest in boots.into_iter().filter_map(|boot| boot.join().ok()?.ok()) {
                self.put(guest);
            }
            result
        })
    }
}
