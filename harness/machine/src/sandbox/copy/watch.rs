//! Learning from the kernel what programs do to a copy of a volume.
//!
//! Every file has a watch of its own. One on its folder would miss a write through a hard link.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use crashfarm_core::FileName;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// A store to a mapping has no event of its own, but its file was open for writing.
const FILE_EVENTS: WatchFlags = WatchFlags::OPEN
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB);
const FOLDER_EVENTS: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::ATTRIB);

/// The number by which the kernel knows a watched file or folder.
pub type Watch = i32;

pub struct Watcher(OwnedFd);

/// What programs have done to a copy.
#[derive(Default)]
pub struct Activity {
    pub opened: HashSet<Watch>,
    /// The files whose bytes, and the files and folders whose attributes, may have changed.
    pub changed: HashSet<Watch>,
    /// For each folder, the names that were made, removed or renamed.
    pub names: HashMap<Watch, HashSet<FileName>>,
    /// Whether there was too much to tell, so that anything may have happened.
    pub is_incomplete: bool,
}

impl Watcher {
    pub fn new() -> io::Result<Watcher> {
        Ok(Watcher(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    pub fn watch_file(&self, file: &impl AsRawFd) -> io::Result<Watch> {
        Ok(inotify::add_watch(&self.0, path_of(file), FILE_EVENTS)?)
    }

    pub fn watch_folder(&self, folder: &impl AsRawFd) -> io::Result<Watch> {
        Ok(inotify::add_watch(&self.0, path_of(folder), FOLDER_EVENTS)?)
    }

    /// Adds what has happened since the last call.
    pub fn collect(&self, activity: &mut Activity) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => return Ok(()),
                event => event?,
            };
            let (watch, what) = (event.wd(), event.events());
            match event.file_name() {
                _ if what.contains(ReadFlags::QUEUE_OVERFLOW) => activity.is_incomplete = true,
                // What a folder holds tells of its own attributes. Links and sockets have no watch,
                // and are made again whenever their folder has changed.
                Some(_) if what.contains(ReadFlags::ATTRIB) => _ = activity.changed.insert(watch),
                Some(name) => {
                    activity.names.entry(watch).or_default().insert(name.to_bytes().into());
                }
                None if what.contains(ReadFlags::OPEN) => _ = activity.opened.insert(watch),
                None => _ = activity.changed.insert(watch),
            }
        }
    }
}

/// A path that leads to an open file, whatever has become of its names.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
