//! The catalogue of planted bugs. Search for a variant to find the one place that it changes.

use std::fmt;
use std::str::FromStr;

macro_rules! bugs {
    ($($(#[$attribute:meta])* $variant:ident = $name:literal,)*) => {
        /// A durability bug that the engine can be told to have.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum Bug {
            $($(#[$attribute])* $variant,)*
        }

        impl Bug {
            /// Every choice, starting with [`Bug::None`].
            pub const ALL: &[Bug] = &[$(Bug::$variant,)*];

            /// The name that `--bug` takes.
            pub fn name(self) -> &'static str {
                match self {
                    $(Bug::$variant => $name,)*
                }
            }
        }
    };
}

bugs! {
    /// The correct engine.
    #[default]
    None = "none",
    /// A commit writes the WAL and does not sync it.
    SkipWalFsync = "skip-wal-fsync",
    /// The client gets its answer, and then the WAL is synced.
    AckBeforeFsync = "ack-before-fsync",
    /// The WAL is synced with `sync_file_range`, which leaves it in the disk's cache.
    WalSyncFileRange = "wal-sync-file-range",
    /// Recovery trusts any WAL record whose header looks right.
    NoWalChecksum = "no-wal-checksum",
    /// A page may be written before the WAL that describes it is durable.
    PageBeforeWal = "page-before-wal",
    /// The WAL holds no page images, so a torn page cannot be repaired.
    NoFullPageWrites = "no-full-page-writes",
    /// The checkpointer never hears of the background writer's writes.
    BgwriterDropsFsyncRequest = "bgwriter-drops-fsync-request",
    /// Cancelling a dropped file's fsync also hits the file that reused its number.
    ForgetCancelsNewFsync = "forget-cancels-new-fsync",
    /// The rename of the control file is not made durable.
    ControlFileNoDirFsync = "control-file-no-dir-fsync",
    /// CREATE DATABASE syncs the directories, and not the files that it copied.
    CopySkipsFsync = "copy-skips-fsync",
    /// A write that came up short counts as complete.
    IgnoreShortWrite = "ignore-short-write",
    /// A failed fsync of a data file is tried again, and the second answer is believed.
    RetryFailedFsync = "retry-failed-fsync",
    /// Recovery discards the WAL before the pages that it replayed are durable.
    RecoveryDropsWalEarly = "recovery-drops-wal-early",
    /// A page is used whatever its checksum says. Page images repair torn pages, so only rot shows it.
    NoPageChecksum = "no-page-checksum",
}

impl fmt::Display for Bug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Bug {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Bug::ALL.iter().copied().find(|bug| bug.name() == name);
        found.ok_or_else(|| {
            let names: Vec<_> = Bug::ALL.iter().map(|bug| bug.name()).collect();
            format!("unknown bug `{name}`; choose from {}", names.join(", "))
        })
    }
}
