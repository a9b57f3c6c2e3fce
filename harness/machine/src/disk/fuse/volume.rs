//! What each file call means for a posix volume, and when it is refused.
//!
//! The kernel has already checked permissions, and whether names exist.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use crashfarm_agent::caller::Snapshot;
use crashfarm_agent::fuse::SyncRequest;
use crashfarm_core::posix::{BLOCK_BYTES, Look, Tree};
use crashfarm_core::{Action, Entry, FileName, Inode};
use fuser::{Errno, FileAttr, FileType, INodeNo, RenameFlags, ReplyEmpty};
use parking_lot::Mutex;

use crate::disk::calls::Calling;

pub const NAME_BYTES_MAX: usize = 255;
/// Following a stack costs as much as the call itself, so later calls go without a caller.
const SNAPSHOTS_MAX: u32 = 20_000;

/// A disk takes milliseconds for a sync, in which other threads go on. A volume's first syncs by
/// processes that have other threads are held for that long, and later ones only by chance.
const FIRST_SYNCS_HELD: u32 = 8;
const FIRST_SYNCS_HOLD: Duration = Duration::from_millis(10);

type TakeSnapshot = Box<dyn FnMut(u32) -> Option<Snapshot> + Send>;

pub struct Volume {
    /// For the calls that change nothing, and so need no caller.
    pub anyone: Calling,
    owner: (u32, u32),
    /// It comes with how often it has been used.
    snapshot: Mutex<(TakeSnapshot, u32)>,
    /// For each thread that is writing with `O_DSYNC`, what it has written. The kernel follows that
    /// with what looks like a sync of the whole file.
    synced_writes: Mutex<HashMap<u32, (Inode, Range<u64>)>>,
    /// How many syncs there have been by processes that have other threads.
    threaded_syncs: AtomicU32,
}

pub fn inode(number: INodeNo) -> Inode {
    Inode((number.0 - 1) as u32)
}

pub fn entry(folder: INodeNo, name: &OsStr) -> Result<Entry, Errno> {
    let entry = Entry { folder: inode(folder), name: name.as_bytes().into() };
    if name.len() > NAME_BYTES_MAX { Err(Errno::ENAMETOOLONG) } else { Ok(entry) }
}

pub fn holder(tree: &Tree, at: &Entry) -> Result<Inode, Errno> {
    tree.lookup(at.folder, &at.name).ok_or(Errno::ENOENT)
}

fn check_removable(tree: &Tree, inode: Inode) -> Result<(), Errno> {
    tree.node(inode).children().next().map_or(Ok(()), |_| Err(Errno::ENOTEMPTY))
}

impl Volume {
    pub fn new(anyone: Calling, owner: (u32, u32), snapshot: TakeSnapshot) -> Volume {
        Volume {
            anyone,
            owner,
            snapshot: Mutex::new((snapshot, 0)),
            synced_writes: Mutex::default(),
            threaded_syncs: AtomicU32::new(0),
        }
    }

    /// Whether crash states will be taken from its calls.
    pub fn is_watched(&self) -> bool {
        self.anyone.recorder.call_watch.get().is_some()
    }

    fn by(&self, thread: u32) -> Calling {
        let (take, taken) = &mut *self.snapshot.lock();
        *taken = taken.saturating_add(1);
        let watch = self.anyone.recorder.call_watch.get().filter(|_| *taken <= SNAPSHOTS_MAX);
        let snapshot = watch.and_then(|_| take(thread));
        let caller = watch.zip(snapshot.as_ref()).map(|(watch, it)| watch.callers.lock().name(it));
        let write_bytes = snapshot.and_then(|it| it.stack?.write_bytes);
        Calling { caller, write_bytes, ..self.anyone.clone() }
    }

    pub fn attributes(&self, inode: Inode) -> Result<FileAttr, Errno> {
        self.anyone.look(|live| self.attributes_in(&live.tree, inode))
    }

    pub fn attributes_in(&self, tree: &Tree, inode: Inode) -> FileAttr {
        let node = tree.node(inode);
        let since = Duration::from_nanos(node.modified_nanos.unsigned_abs());
        let time = if node.modified_nanos < 0 {
            SystemTime::UNIX_EPOCH - since
        } else {
            SystemTime::UNIX_EPOCH + since
        };
        let kind = match node.mode & libc::S_IFMT {
            libc::S_IFDIR => FileType::Directory,
            libc::S_IFLNK => FileType::Symlink,
            libc::S_IFIFO => FileType::NamedPipe,
            libc::S_IFSOCK => FileType::Socket,
            libc::S_IFCHR => FileType::CharDevice,
            libc::S_IFBLK => FileType::BlockDevice,
            _ => FileType::RegularFile,
        };
        FileAttr {
            ino: INodeNo(u64::from(inode.0) + 1),
            size: node.size(),
            blocks: node.size().div_ceil(BLOCK_BYTES) * (BLOCK_BYTES / 512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm: (node.mode & !libc::S_IFMT) as u16,
            nlink: node.names().len() as u32 + u32::from(inode == Inode::ROOT),
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            blksize: BLOCK_BYTES as u32,
            flags: 0,
        }
    }

    pub fn create(
        &self,
        thread: u32,
        at: Option<Entry>,
        mode: u32,
        link_target: Option<FileName>,
    ) -> Result<FileAttr, Errno> {
        self.attributes(self.by(thread).change(|tree| {
            if at.as_ref().is_some_and(|at| holder(tree, at).is_ok()) {
                return Err(Errno::EEXIST);
            }
            Ok((tree.next_inode(), Action::Create { at, mode, link_target }))
        })?)
    }

    pub fn link(&self, thread: u32, inode: Inode, at: Entry) -> Result<FileAttr, Errno> {
        self.attributes(self.by(thread).change(|_| Ok((inode, Action::Link { at })))?)
    }

    /// Only an empty folder can lose its name, so trying that looks at what it holds.
    fn note_removal(&self, at: &Entry) {
        self.anyone.note(|volume, tree| Some(Look::Listing(volume, holder(tree, at).ok()?)));
    }

    pub fn remove(&self, thread: u32, at: Entry) -> Result<(), Errno> {
        self.note_removal(&at);
        let decide = |tree: &Tree| {
            let inode = holder(tree, &at)?;
            check_removable(tree, inode).map(|()| (inode, Action::Unlink { at }))
        };
        self.by(thread).change(decide).map(drop)
    }

    pub fn rename(
        &self,
        thread: u32,
        from: Entry,
        to: Entry,
        flags: RenameFlags,
    ) -> Result<(), Errno> {
        self.note_removal(&to);
        let decide = |tree: &Tree| {
            let swapped = match holder(tree, &to) {
                _ if flags.contains(RenameFlags::RENAME_WHITEOUT) => return Err(Errno::EINVAL),
                other if flags.contains(RenameFlags::RENAME_EXCHANGE) => Some(other?),
                Ok(_) if flags.contains(RenameFlags::RENAME_NOREPLACE) => {
                    return Err(Errno::EEXIST);
                }
                Ok(replaced) => check_removable(tree, replaced).map(|()| None)?,
                Err(_) => None,
            };
            Ok((holder(tree, &from)?, Action::Rename { from, to, swapped }))
        };
        self.by(thread).change(decide).map(drop)
    }

    /// Returns whether the file had another size.
    pub fn resize(&self, thread: u32, inode: Inode, size: u64) -> Result<bool, Errno> {
        if self.attributes(inode)?.size == size {
            return Ok(false);
        }
        self.by(thread).change(|_| Ok((inode, Action::Resize { size }))).map(|_| true)
    }

    pub fn set_attributes(
        &self,
        thread: u32,
        inode: Inode,
        mode: Option<u32>,
        modified_nanos: Option<i64>,
    ) -> Result<(), Errno> {
        let old_mode = self.anyone.look(|live| live.tree.node(inode).mode)?;
        if mode.is_none_or(|mode| mode == old_mode) && modified_nanos.is_none() {
            return Ok(());
        }
        let decide = |tree: &Tree| {
            let node = tree.node(inode);
            let (mode, modified_nanos) =
                (mode.unwrap_or(node.mode), modified_nanos.unwrap_or(node.modified_nanos));
            Ok((inode, Action::SetAttributes { mode, modified_nanos }))
        };
        self.by(thread).change(decide).map(drop)
    }

    /// Sets or removes an extended attribute. `flags` are those of setxattr(2).
    pub fn set_extended(
        &self,
        thread: u32,
        inode: Inode,
        (name, value): (&OsStr, Option<&[u8]>),
        flags: i32,
    ) -> Result<(), Errno> {
        let decide = |tree: &Tree| match tree.node(inode).extended.contains_key(name.as_bytes()) {
            _ if !name.as_bytes().starts_with(b"user.") => Err(Errno::ENOTSUP),
            true if flags & libc::XATTR_CREATE != 0 => Err(Errno::EEXIST),
            false if flags & libc::XATTR_REPLACE != 0 || value.is_none() => Err(Errno::ENODATA),
            _ => {
                let (name, value) = (name.as_bytes().into(), value.map(Arc::from));
                Ok((inode, Action::SetExtended { name, value }))
            }
        };
        self.by(thread).change(decide).map(drop)
    }

    pub fn extended(&self, inode: Inode, name: &OsStr) -> Result<Arc<[u8]>, Errno> {
        let value =
            self.anyone.look(|live| live.tree.node(inode).extended.get(name.as_bytes()).cloned());
        let value = value?.ok_or(Errno::ENODATA)?;
        self.anyone.begin_read(inode, 0..1).map(|()| value)
    }

    /// The number of an open for writing, from 1, or else 0. Where errors are not delayed, opens
    /// do not matter, and have none.
    pub fn open(&self, flags: i32) -> Option<u64> {
        let is_writing = flags & libc::O_ACCMODE != libc::O_RDONLY;
        let number = self.anyone.look(|live| {
            live.opens += u64::from(is_writing);
            live.delays_errors.then_some(if is_writing { live.opens } else { 0 })
        });
        number.ok().flatten()
    }

    pub fn close(&self, thread: u32, inode: Inode, open: u64) -> Result<(), Errno> {
        match open {
            _ if !self.anyone.look(|live| live.delays_errors)? => Err(Errno::ENOSYS),
            0 => Ok(()),
            _ => self.by(thread).close(inode, open),
        }
    }

    /// `flags` are those of `open`, with any that this one write adds.
    pub fn write(
        &self,
        thread: u32,
        inode: Inode,
        start: u64,
        data: &[u8],
        flags: i32,
    ) -> Result<usize, Errno> {
        let written = self.by(thread).write(inode, start, data, false)?;
        if flags & libc::O_DSYNC != 0 {
            let bytes = start..start + written as u64;
            self.synced_writes.lock().entry(thread).or_insert((inode, bytes.clone())).1.end =
                bytes.end;
        }
        Ok(written)
    }

    pub fn allocate(
        &self,
        thread: u32,
        inode: Inode,
        bytes: Range<u64>,
        mode: i32,
    ) -> Result<(), Errno> {
        let (calling, size) = (self.by(thread), self.attributes(inode)?.size);
        let clears = mode & (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE) != 0;
        if clears && bytes.start < size {
            let zeroes = Action::Write {
                bytes: bytes.start..bytes.end.min(size),
                payload: None,
                mapped: false,
            };
            calling.change(|_| Ok((inode, zeroes)))?;
        }
        if mode & libc::FALLOC_FL_PUNCH_HOLE == 0 {
            calling.reserve(inode, &bytes)?;
        }
        let least = if mode & libc::FALLOC_FL_KEEP_SIZE == 0 { bytes.end } else { 0 };
        let action = if least > size {
            Action::Resize { size: least }
        } else {
            Action::Reserve { size: least }
        };
        calling.change(|_| Ok((inode, action))).map(drop)
    }

    /// The bytes that a thread has just written to this file with `O_DSYNC`, if it has.
    pub fn take_synced_write(&self, thread: u32, inode: Inode) -> Option<Range<u64>> {
        let written = self.synced_writes.lock().remove(&thread);
        written.filter(|(file, _)| *file == inode).map(|(_, bytes)| bytes)
    }

    /// A sync that must wait does so on a thread of its own, so that other calls can overtake it.
    pub fn sync(
        &self,
        SyncRequest { thread, has_other_threads, inode_number, scope }: SyncRequest,
        reply: impl FnOnce(Result<(), Errno>) + Send + 'static,
    ) {
        let mut syncing = match self.by(thread).begin_sync(inode(INodeNo(inode_number)), scope) {
            Ok(syncing) => syncing,
            Err(error) => return reply(Err(error)),
        };
        if has_other_threads
            && self.threaded_syncs.fetch_add(1, Ordering::Relaxed) < FIRST_SYNCS_HELD
        {
            syncing.hold = syncing.hold.max(FIRST_SYNCS_HOLD);
        }
        let recorder = self.anyone.recorder.clone();
        let must_wait = !syncing.hold.is_zero()
            || recorder.call_watch.get().is_some_and(|it| it.drain.get().is_some());
        let finish = move || {
            std::thread::sleep(syncing.hold);
            // An ack that was printed before this sync must not seem to be covered by it.
            recorder
                .call_watch
                .get()
                .and_then(|it| it.drain.get())
                .into_iter()
                .for_each(|drain| drain());
            reply(syncing.finish());
        };
        if must_wait { drop(std::thread::spawn(finish)) } else { finish() }
    }
}

pub fn answer(reply: ReplyEmpty, result: Result<(), Errno>) {
    match result {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(error),
    }
}
