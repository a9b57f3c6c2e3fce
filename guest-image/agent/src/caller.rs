//! Looking at a thread that is blocked in a file call, to learn later where the call was made.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What can be seen of a blocked thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub process_name: String,
}

/// Takes snapshots of the threads of one machine.
pub struct Snapshots {
    proc: PathBuf,
}

impl Snapshots {
    /// `proc` is where the machine's /proc can be read.
    pub fn new(proc: PathBuf) -> Snapshots {
        Snapshots { proc }
    }

    /// `None` if there is no such thread, as for the kernel's own writeback.
    pub fn take(&mut self, thread: u32) -> Option<Snapshot> {
        let name = std::fs::read_to_string(self.proc.join(format!("{thread}/comm"))).ok()?;
        Some(Snapshot { process_name: name.trim_end().to_owned() })
    }
}
