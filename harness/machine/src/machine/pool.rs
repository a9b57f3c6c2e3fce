//! Idle machines. A warm guest has its code translated and its programs in the page cache.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Machine, MachineSpec};

pub struct Pool {
    capacity: usize,
    /// The one that has been idle longest comes first.
    idle: Mutex<Vec<(MachineSpec, Arc<dyn Machine>)>>,
}

impl Pool {
    pub fn new(capacity: usize) -> Pool {
        Pool { capacity, idle: Mutex::default() }
    }

    /// The warmest machine with this spec, if there is one.
    pub fn take(&self, spec: &MachineSpec) -> Option<Arc<dyn Machine>> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, machine)| !machine.agent().is_gone());
        let index = idle.iter().rposition(|(known, _)| known == spec)?;
        Some(idle.remove(index).1)
    }

    /// Takes back a machine whose session was closed.
    pub fn put(&self, spec: MachineSpec, machine: Arc<dyn Machine>) {
        let mut idle = self.idle.lock();
        idle.push((spec, machine));
        if idle.len() > self.capacity {
            idle.remove(0);
        }
    }
}
