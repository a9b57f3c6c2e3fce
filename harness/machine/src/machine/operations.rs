//! What can be asked of a session's machine. Nothing above the machines builds a request itself.

use std::time::Duration;

use anyhow::{Result, bail};
use crashfarm_agent::listing::Listing;
use crashfarm_agent::protocol::{Answer, FileLayout, Request, Selection, VolumeUsage};
use crashfarm_core::posix::ForcedSync;

use super::session::Session;

/// Makes a request, and takes the value out of the one kind of answer that it can have.
macro_rules! ask {
    ($session:ident, $phase:literal, $request:expr => $answer:ident) => {
        match $session.call($phase, $request)? {
            Answer::$answer(value) => Ok(value),
            other => bail!("{}: the agent answered {other:?}", $phase),
        }
    };
}

impl Session {
    fn tell(&self, phase: &str, request: Request) -> Result<()> {
        self.call(phase, request).map(drop)
    }

    /// Kills every process. The volumes stay mounted, and keep their page cache.
    pub fn kill_all(&self) -> Result<()> {
        self.tell("killing the processes", Request::KillAll)
    }

    /// Asks every process to end, and waits until all have, or for `timeout`.
    pub fn terminate_all(&self, timeout: Duration) -> Result<()> {
        self.tell("stopping the target", Request::TerminateAll { timeout })
    }

    /// The names of the processes that are running.
    pub fn processes(&self) -> Result<Vec<String>> {
        ask!(self, "listing the processes", Request::Processes => Names)
    }

    /// Whether a server listens on this port or, with none, whether every process is idle.
    pub fn is_settled(&self, port: Option<u16>) -> Result<bool> {
        ask!(self, "watching the server start", Request::IsSettled { port } => IsSettled)
    }

    /// Returns once everything that processes have printed so far has reached its listener.
    pub fn drain(&self) -> Result<()> {
        self.tell("draining the guest's output", Request::Drain)
    }

    /// The kernel's messages since the volumes were mounted.
    pub fn kernel_log(&self) -> Result<String> {
        ask!(self, "reading the kernel's log", Request::KernelLog => Text)
    }

    pub fn sync(&self) -> Result<()> {
        self.tell("syncing", Request::Sync)
    }

    pub fn write_file(&self, path: &str, text: String) -> Result<()> {
        self.tell(&format!("writing {path}"), Request::Write { path: path.to_owned(), text })
    }

    /// Removes a file if it exists.
    pub fn remove_file(&self, path: &str) -> Result<()> {
        self.tell(&format!("removing {path}"), Request::Remove { path: path.to_owned() })
    }

    /// The paths outside the volumes that have been written or removed.
    pub fn changed_paths(&self) -> Result<Vec<String>> {
        ask!(self, "looking for changes outside the volumes", Request::ChangedPaths => Names)
    }

    /// What has become of each volume since this was last asked.
    pub fn usage(&self) -> Result<Vec<VolumeUsage>> {
        ask!(self, "looking for changed files", Request::Usage => Usage)
    }

    /// Each path on a disk, with a value that stands for its content, and on request its mode.
    pub fn file_values(&self, volume: usize, with_modes: bool) -> Result<Vec<(String, String)>> {
        ask!(self, "reading the files", Request::FileValues { volume, with_modes } => FileValues)
    }

    /// Where the files of a volume lie on its disk.
    pub fn layout(&self, volume: usize) -> Result<Vec<FileLayout>> {
        let request = Request::Layout { volume, select: Selection::default() };
        ask!(self, "finding the files' blocks", request => Layout)
    }

    /// The files of every disk, less the `skipped` inodes, or why some file cannot be listed as it is.
    pub fn list_files(&self, skipped: Vec<Vec<u64>>, with_content: bool) -> Result<Listings> {
        ask!(self, "listing the files", Request::ListFiles { skipped, with_content } => Listings)
    }

    /// Holds the processes that start from now on at their file calls, so that the machine can act
    /// between those.
    pub fn hold_calls(&self) -> Result<()> {
        self.tell("holding file calls", Request::HoldCalls)
    }

    /// Puts the stores to mappings on the timeline before each file call of the processes that start
    /// from now on.
    pub fn order_stores(&self) -> Result<()> {
        self.tell("ordering stores to mappings", Request::OrderStores)
    }

    /// Makes syncs that the programs lack, between their held calls.
    pub fn force_syncs(&self, syncs: &[ForcedSync]) -> Result<()> {
        self.tell("forcing syncs", Request::ForceSyncs(syncs.to_vec()))
    }

    /// Starts writeback of random dirty ranges between held calls.
    pub fn write_back_early(&self, seed: u64) -> Result<()> {
        self.tell("starting early writeback", Request::EarlyWriteback { seed })
    }

    /// Commits a volume's journal after held calls that change a name or a size, or after any.
    pub fn commit_journal(&self, volume: usize, after_any_call: bool, seed: u64) -> Result<()> {
        let request = Request::CommitJournal { volume, after_any_call, seed };
        self.tell("starting journal commits", request)
    }

    /// Commits a volume's journal by the clock.
    pub fn commit_journal_every(&self, volume: usize, every: Duration) -> Result<()> {
        self.tell("starting journal commits", Request::CommitJournalEvery { volume, every })
    }

    /// Puts the size of the dirty page cache on the timeline from now on.
    pub fn watch_dirty_memory(&self) -> Result<()> {
        self.tell("watching dirty memory", Request::WatchDirty)
    }

    /// Takes all but `free_bytes` of a volume's space, and watches for the moment that it runs out.
    pub fn fill(&self, volume: usize, free_bytes: u64) -> Result<()> {
        self.tell("filling a volume", Request::Fill { volume, free_bytes })
    }

    /// Takes more of a filled volume's space, if it has more than `free_bytes`.
    pub fn fill_further(&self, volume: usize, free_bytes: u64) -> Result<()> {
        self.tell("filling a volume", Request::FillFurther { volume, free_bytes })
    }

    /// Gives back the space that was taken.
    pub fn unfill(&self, volume: usize) -> Result<()> {
        self.tell("giving space back", Request::Unfill { volume })
    }

    /// Makes a filesystem as large as its disk, or if it is that already, unfills it.
    pub fn grow(&self, volume: usize) -> Result<()> {
        self.tell("growing a volume", Request::Grow { volume })
    }

    /// Ends all that the machine does in the background.
    pub fn stop_faults(&self) -> Result<()> {
        self.tell("ending the faults", Request::StopFaults)
    }
}

/// One listing for each volume, or why the files cannot be listed.
pub type Listings = Result<Vec<Listing>, String>;
