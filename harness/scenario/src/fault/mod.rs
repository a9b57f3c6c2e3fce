//! What goes wrong besides the crash, with proof that each fault fired.
//!
//! To add a fault, write a file with a [`FaultConfig`] and a [`Fault`], and add its variant here.

pub mod bit_rot;
mod crash_in_recovery;
pub mod disk_full;
mod interface;
mod io_error;
pub mod member;
mod neighbour_fsync;
mod paths;
mod restart;
mod set;

use crashfarm_config::choice;
pub use interface::{AfterSegment, FaultConfig, FaultContext};
pub use set::FaultSet;

choice! {
    /// A fault: one of these.
    pub enum FaultChoice: FaultConfig {
        /// A volume runs out of space, and shortly afterwards gets it back.
        ///
        /// A file with no name fills it until `free` is left, which gives real short writes. If the
        /// workload does not fill the rest, crashfarm does. A crash frees that file, so every state
        /// has its space back. A volume can have one such fault.
        DiskFull(disk_full::DiskFull) = "disk_full",
        /// A disk answers with EIO.
        ///
        /// Writes and flushes start to fail in the first third of the workload, once something has
        /// been acknowledged. A target that stops is crashed and not restarted, since its page cache
        /// and its disk differ by then. The SQL workloads ask again for a checkpoint that was refused,
        /// since a retry is where a target may believe a failed sync.
        IoError(io_error::IoError) = "io_error",
        /// The recovery of a crash state is crashed too.
        ///
        /// Every run does some of that. With this fault it is three states in four, and your `check`
        /// is crashed too. A scenario can have one such fault, and none with `crash.by: process`.
        CrashInRecovery(crash_in_recovery::CrashInRecovery) = "crash_in_recovery",
        /// The target is killed and started again, with no sync.
        ///
        /// It is then checked and given more work; a script runs from its start. This finds a
        /// recovery that takes data in the page cache to be on the disk. On posix volumes the kill
        /// also falls between two calls, such as a write and its fsync, and what the dump then shows
        /// must survive a later crash. A scenario can have one such fault.
        Restart(restart::Restart) = "restart",
        /// Another program keeps syncing a file of its own.
        ///
        /// That commits the filesystem's journal between the target's file calls. Unlike the
        /// background `journal-commits`, it happens in every recording, and after writes and syncs too.
        NeighbourFsync(neighbour_fsync::NeighbourFsync) = "neighbour_fsync",
        /// One member of a cluster loses power, stays away for 15 acks, and starts again.
        ///
        /// The processes of its `start`, those that use its volume, and their children are killed.
        /// Its volume goes back to a crash state, most often the harshest. The cut comes just after
        /// an ack, again while the member catches up, or just as another member comes back. Only one
        /// member is ever without power.
        ///
        /// It needs posix volumes and the workload `requests` or `http`, and goes with no other fault
        /// than `member_pause`. Clients go on with the next member after an error, or a second with no
        /// answer. Reads promise nothing here. Unless `crash` sets a limit, a run plays at least 8
        /// schedules. It ends at the first that fails. A hang or a disagreement counts only if it comes back within three tries.
        MemberPowerCut(member::MemberFault) = "member_power_cut",
        /// One member of a cluster stands still for 15 acks.
        ///
        /// Together with `member_power_cut`, writes miss a paused minority. One of the others then
        /// loses power, and must form a majority with those who are behind.
        MemberPause(member::MemberFault) = "member_pause",
        /// In place of a crash, one 4 KiB block of a synced file is damaged.
        ///
        /// Only blocks that a recovery reads are chosen. The target may show the right data, or fail
        /// with an error. Wrong or missing data with no error is a finding, and so is a hang. Only the
        /// last write may be missing, since no store can tell its damage from a crash within it. In a
        /// cluster the damaged member may refuse to work, and the others must keep the promise.
        ///
        /// It goes with no other fault, and needs `crash.by: power-cut` and a promise that compares
        /// data. btrfs is refused, since its own checksums turn all damage into a read error. A
        /// checksum within a page cannot notice `stale`, and PostgreSQL takes a page of zeroes for a
        /// new one. `export --raw` and `shell` have the damaged bytes, but no read error.
        BitRot(bit_rot::BitRot) = "bit_rot",
    }
}
