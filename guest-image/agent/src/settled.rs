//! Telling that a server has finished starting, when it cannot be asked.

use std::path::Path;

use crate::procfs::{children, others, read, status};

/// Whether some process listens on a TCP port.
pub fn is_listening(port: u16) -> bool {
    let local_end = format!(":{port:04X}");
    // State 0A is "listening".
    let is_it = |row: &str| matches!(row.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, "0A", ..] if local.ends_with(&local_end));
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().any(|table| read(table).lines().any(is_it))
}

/// Whether every thread but the agent's own waits for something other than a processor or a file.
pub fn is_idle() -> bool {
    !others().flat_map(|(_, folder)| children(&folder.join("task"))).any(|thread| is_busy(&thread))
}

fn is_busy(thread: &Path) -> bool {
    match status(thread).first().map(String::as_str) {
        Some("R" | "D") => true,
        // A wait for FUSE counts as sleep. Only the place in the kernel tells it from any other.
        Some("S") => {
            let place = read(thread.join("wchan"));
            place == "request_wait_answer" || place.contains("fuse_")
        }
        _ => false,
    }
}
