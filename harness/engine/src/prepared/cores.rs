//! Giving each worker a core of its own, which its quick sandbox shares.
//!
//! A recovery is hundreds of hand-overs between a program and the controller. Each costs several times as
//! much if it wakes another core.

use std::cell::Cell;

use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

thread_local! {
    static OWN: Cell<Option<usize>> = const { Cell::new(None) };
}

pub struct Cores {
    all: CpuSet,
    free: Mutex<Vec<usize>>,
}

impl Cores {
    /// Cores are given out only if there is a job for each. Otherwise a worker might wait for its own
    /// while another is idle.
    pub fn for_jobs(jobs: usize) -> Cores {
        let all = sched_getaffinity(None).unwrap_or_default();
        let cores =
            (0..CpuSet::MAX_CPU).filter(|&it| all.count() as usize == jobs && all.is_set(it));
        Cores { all, free: Mutex::new(cores.collect()) }
    }

    /// That of this thread, if it has one.
    pub fn own() -> Option<usize> {
        OWN.get()
    }

    /// Does `work` on a core of its own, if one is free. What it starts stays on that core.
    pub fn on_one(&self, work: impl FnOnce()) {
        let core = self.free.lock().pop();
        self.on(core, work);
        self.free.lock().extend(core);
    }

    /// Does `work` on this core, or else on any.
    pub fn on<T>(&self, core: Option<usize>, work: impl FnOnce() -> T) -> T {
        let before = self.move_to(core);
        let result = work();
        self.move_to(before);
        result
    }

    fn move_to(&self, core: Option<usize>) -> Option<usize> {
        if core != OWN.get() {
            let mut one = CpuSet::new();
            core.into_iter().for_each(|it| one.set(it));
            // If the host refuses, the work is only slower.
            let _ = sched_setaffinity(None, if core.is_some() { &one } else { &self.all });
        }
        OWN.replace(core)
    }
}
