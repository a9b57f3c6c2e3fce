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
        /// A volume runs out of space.
        DiskFull(disk_full::DiskFull) = "disk_full",
        /// A disk answers with an error.
        IoError(io_error::IoError) = "io_error",
        /// The recovery of a crash state is crashed too.
        CrashInRecovery(crash_in_recovery::CrashInRecovery) = "crash_in_recovery",
        /// The target is killed and started again, with no sync.
        Restart(restart::Restart) = "restart",
        /// Another program keeps syncing a file of its own.
        NeighbourFsync(neighbour_fsync::NeighbourFsync) = "neighbour_fsync",
        /// One member of a cluster loses power, stays away for a while, and starts again.
        MemberPowerCut(member::MemberFault) = "member_power_cut",
        /// One member of a cluster stands still for a while.
        MemberPause(member::MemberFault) = "member_pause",
        /// In place of a crash, a block of a synced file is damaged.
        BitRot(bit_rot::BitRot) = "bit_rot",
    }
}
