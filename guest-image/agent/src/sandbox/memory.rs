//! Killing a process that would take all of the host's memory, as recovery from a damaged file can.
//!
//! An ordinary user has no cgroup to limit, and a limit on address space would stop programs that
//! only reserve much. So what each process really holds is looked at now and then.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::procfs;

/// A process gains a few hundred MiB at most in this time.
const PAUSE: Duration = Duration::from_millis(200);

/// The kills of a session, in the words with which a guest's kernel begins them.
#[derive(Clone, Default)]
pub struct KillLog(Arc<Mutex<String>>);

impl KillLog {
    pub fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }
}

/// From now on, kills each process that holds more than `bytes_max`, not counting mapped files.
pub fn limit_processes(bytes_max: u64) -> KillLog {
    let log = KillLog::default();
    let kills = log.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(PAUSE);
            for (pid, folder) in procfs::others() {
                let held = anonymous_bytes(&procfs::read(folder.join("status"))).unwrap_or(0);
                if let Some(process) = Pid::from_raw(pid).filter(|_| held > bytes_max) {
                    // The line comes first, since the controller asks as soon as it sees the death.
                    *kills.0.lock().unwrap() +=
                        &format!("Out of memory: Killed process {pid} at {} MiB\n", held >> 20);
                    let _ = kill_process(process, Signal::KILL);
                }
            }
        }
    });
    log
}

fn anonymous_bytes(status: &str) -> Option<u64> {
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(kib.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
