//! The FUSE requests, each passed on to the volume.
//!
//! A request that is not listed is answered with "not implemented", and the kernel then does it by
//! itself: locks, seeking, and `copy_file_range` as reads and writes.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crashfarm_agent::fuse::SyncRequest;
use crashfarm_core::posix::{BLOCK_BYTES, Body, Look, Tree};
use crashfarm_core::{FileName, Inode, SyncScope};
use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, Filesystem, FopenFlags, Generation, INodeNo,
    InitFlags, IoctlFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyOpen,
    ReplyStatfs, ReplyWrite, ReplyXattr, Request, TimeOrNow, WriteFlags,
};
use parking_lot::Mutex;

use super::volume::{NAME_BYTES_MAX, Volume, answer, entry, holder, inode};
use crate::disk::calls::unix_nanos;

/// Every change passes through the kernel, so what it has cached stays right.
const CACHE_TIME: Duration = Duration::from_secs(24 * 60 * 60);
const GENERATION: Generation = Generation(0);

pub struct Server {
    volume: Volume,
    transfer_bytes_max: u32,
    /// How long the kernel may keep a status that it has not asked for. With a trail, it must ask once.
    cache_time: Duration,
    /// Whether each read comes just as the program has made it, and not as whole pages.
    has_exact_reads: bool,
    /// For each open folder, its names as they were when it was first read. A program may remove
    /// some between two reads.
    listings: Mutex<Vec<Vec<FileName>>>,
}

/// With no room for the bytes, the kernel asks how many they are.
fn answer_extended(reply: ReplyXattr, room: u32, result: Result<impl AsRef<[u8]>, Errno>) {
    match result {
        Ok(bytes) if room == 0 => reply.size(bytes.as_ref().len() as u32),
        Ok(bytes) if bytes.as_ref().len() > room as usize => reply.error(Errno::ERANGE),
        Ok(bytes) => reply.data(bytes.as_ref()),
        Err(error) => reply.error(error),
    }
}

fn answer_attributes(reply: ReplyAttr, cache_time: Duration, result: Result<FileAttr, Errno>) {
    match result {
        Ok(attributes) => reply.attr(&cache_time, &attributes),
        Err(error) => reply.error(error),
    }
}

fn answer_data(reply: ReplyData, result: Result<impl AsRef<[u8]>, Errno>) {
    match result {
        Ok(bytes) => reply.data(bytes.as_ref()),
        Err(error) => reply.error(error),
    }
}

/// Follows a name in a folder, `.` and `..` included.
fn child(tree: &Tree, folder: Inode, name: &[u8]) -> Option<Inode> {
    match name {
        b"." => Some(folder),
        b".." => Some(tree.node(folder).names().first().map_or(folder, |it| it.folder)),
        _ => tree.lookup(folder, name),
    }
}

impl Server {
    pub fn new(volume: Volume, transfer_bytes_max: u32) -> Server {
        let cache_time = if volume.anyone.has_trail() { Duration::ZERO } else { CACHE_TIME };
        Server {
            volume,
            transfer_bytes_max,
            cache_time,
            has_exact_reads: false,
            listings: Mutex::default(),
        }
    }

    fn answer_entry(&self, reply: ReplyEntry, result: Result<FileAttr, Errno>) {
        match result {
            Ok(attributes) => {
                reply.entry_with_ttls(&self.cache_time, &CACHE_TIME, &attributes, GENERATION)
            }
            Err(error) => reply.error(error),
        }
    }

    fn answer_created(&self, reply: ReplyCreate, flags: i32, result: Result<FileAttr, Errno>) {
        let (handle, keep) =
            (FileHandle(self.volume.open(flags).unwrap_or(0)), FopenFlags::FOPEN_KEEP_CACHE);
        match result {
            Ok(it) => reply.created(&CACHE_TIME, &it, GENERATION, handle, keep),
            Err(error) => reply.error(error),
        }
    }

    fn note_status(&self, number: INodeNo) {
        self.volume.anyone.note(|volume, _| Some(Look::Status(volume, inode(number))));
    }

    fn make(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
    ) -> Result<FileAttr, Errno> {
        self.volume.create(request.pid(), Some(entry(folder, name)?), mode, None)
    }
}

impl Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Without this, the kernel asks for a file's capabilities before each write.
        let _ = config.add_capabilities(InitFlags::FUSE_HANDLE_KILLPRIV_V2);
        if self.cache_time.is_zero() {
            // Less than a page is none.
            let _ = config.set_max_readahead(1);
            // Before Linux 6.6, a file that is read past the cache cannot be mapped.
            self.has_exact_reads =
                config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP).is_ok();
        }
        // The writeback of a mapping must not wait in the kernel, where a later sync could pass it.
        let is_accepted = config.set_max_write(self.transfer_bytes_max).is_ok()
            && config.set_max_background(u16::MAX).is_ok()
            && config.add_capabilities(InitFlags::FUSE_DO_READDIRPLUS).is_ok();
        if is_accepted { Ok(()) } else { Err(io::Error::other("the kernel's FUSE is too old")) }
    }

    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = entry(folder, name).and_then(|at| {
            self.volume.anyone.note(|volume, _| Some(Look::Name(volume, at.clone())));
            self.volume.anyone.look(|live| {
                live.looks.names.insert(at.clone());
                holder(&live.tree, &at)
            })?
        });
        let attributes = match found {
            // The number 0 is an absence that the kernel may remember.
            Err(Errno::ENOENT) => {
                self.volume.attributes(Inode::ROOT).map(|it| FileAttr { ino: INodeNo(0), ..it })
            }
            found => found.and_then(|inode| self.volume.attributes(inode)),
        };
        self.answer_entry(reply, attributes);
    }

    fn forget(&self, _: &Request, number: INodeNo, _: u64) {
        let _ = self.volume.anyone.look(|live| live.release_if_nameless(inode(number)));
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.note_status(number);
        answer_attributes(reply, CACHE_TIME, self.volume.attributes(inode(number)));
    }

    /// Every file has the one owner, so a change of that is accepted and does nothing.
    fn setattr(
        &self,
        request: &Request,
        number: INodeNo,
        mode: Option<u32>,
        _uid: Option<u32>,
        _gid: Option<u32>,
        size: Option<u64>,
        _atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let (volume, inode) = (&self.volume, inode(number));
        let modified_nanos = mtime.map(|time| match time {
            TimeOrNow::SpecificTime(time) => unix_nanos(time),
            TimeOrNow::Now => unix_nanos(SystemTime::now()),
        });
        let resized = size.map_or(Ok(false), |size| volume.resize(request.pid(), inode, size));
        let changed = resized.and_then(|is_resized| {
            // A truncation sets the time by itself.
            volume.set_attributes(
                request.pid(),
                inode,
                mode,
                modified_nanos.filter(|_| !is_resized),
            )
        });
        answer_attributes(reply, self.cache_time, changed.and_then(|()| volume.attributes(inode)));
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        let target = self.volume.anyone.look(|live| match &live.tree.node(inode(number)).body {
            Body::Link(target) => Ok(target.clone()),
            _ => Err(Errno::EINVAL),
        });
        answer_data(reply, self.volume.anyone.note_read(inode(number)).and(target.flatten()));
    }

    fn mknod(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.answer_entry(reply, self.make(request, folder, name, mode));
    }

    fn mkdir(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.answer_entry(reply, self.make(request, folder, name, libc::S_IFDIR | mode));
    }

    fn create(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.make(request, folder, name, libc::S_IFREG | mode);
        self.answer_created(reply, flags, made);
    }

    fn tmpfile(
        &self,
        request: &Request,
        _: INodeNo,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.volume.create(request.pid(), None, libc::S_IFREG | mode, None);
        self.answer_created(reply, flags, made);
    }

    fn symlink(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let (mode, target) = (libc::S_IFLNK | 0o777, Some(target.as_os_str().as_bytes().into()));
        self.answer_entry(
            reply,
            entry(folder, name)
                .and_then(|at| self.volume.create(request.pid(), Some(at), mode, target)),
        );
    }

    fn link(
        &self,
        request: &Request,
        number: INodeNo,
        folder: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        self.answer_entry(
            reply,
            entry(folder, name).and_then(|at| self.volume.link(request.pid(), inode(number), at)),
        );
    }

    fn unlink(&self, request: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer(reply, entry(folder, name).and_then(|at| self.volume.remove(request.pid(), at)));
    }

    fn rmdir(&self, request: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, folder, name, reply);
    }

    fn rename(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        new_folder: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let rename = || {
            self.volume.rename(
                request.pid(),
                entry(folder, name)?,
                entry(new_folder, new_name)?,
                flags,
            )
        };
        answer(reply, rename());
    }

    /// "Not implemented" tells the kernel to open and close files without asking.
    fn open(&self, _: &Request, _: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        match self.volume.open(flags.0) {
            number if self.has_exact_reads => {
                reply.opened(FileHandle(number.unwrap_or(0)), FopenFlags::FOPEN_DIRECT_IO)
            }
            Some(number) => reply.opened(FileHandle(number), FopenFlags::FOPEN_KEEP_CACHE),
            None => reply.error(Errno::ENOSYS),
        }
    }

    fn flush(
        &self,
        request: &Request,
        number: INodeNo,
        open: FileHandle,
        _: LockOwner,
        reply: ReplyEmpty,
    ) {
        answer(reply, self.volume.close(request.pid(), inode(number), open.0));
    }

    fn setxattr(
        &self,
        request: &Request,
        number: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        answer(
            reply,
            self.volume.set_extended(request.pid(), inode(number), (name, Some(value)), flags),
        );
    }

    fn removexattr(&self, request: &Request, number: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer(reply, self.volume.set_extended(request.pid(), inode(number), (name, None), 0));
    }

    fn getxattr(&self, _: &Request, number: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        answer_extended(reply, room, self.volume.extended(inode(number), name));
    }

    fn listxattr(&self, _: &Request, number: INodeNo, room: u32, reply: ReplyXattr) {
        self.note_status(number);
        let names = self.volume.anyone.look(|live| {
            let names = live.tree.node(inode(number)).extended.keys();
            Vec::from_iter(names.flat_map(|name| name.iter().copied().chain([0])))
        });
        answer_extended(reply, room, names);
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        start: u64,
        length: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        answer_data(reply, self.volume.anyone.read(inode(number), start, length as usize));
    }

    fn write(
        &self,
        request: &Request,
        number: INodeNo,
        _: FileHandle,
        start: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = match how.contains(WriteFlags::FUSE_WRITE_CACHE) {
            true => self.volume.anyone.write(inode(number), start, data, true),
            false => self.volume.write(request.pid(), inode(number), start, data, flags.0),
        };
        match written {
            Ok(length) => reply.written(length as u32),
            Err(error) => reply.error(error),
        }
    }

    fn fallocate(
        &self,
        request: &Request,
        number: INodeNo,
        _: FileHandle,
        start: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        answer(
            reply,
            self.volume.allocate(request.pid(), inode(number), start..start + length, mode),
        );
    }

    /// The syncs that the agent does not hold: those of io_uring, of AIO, and after a synced write.
    /// Where nobody watches, "not implemented" has the kernel skip all further ones.
    fn fsync(
        &self,
        request: &Request,
        number: INodeNo,
        _: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        let (thread, inode) = (request.pid(), inode(number));
        let scope = match (self.volume.take_synced_write(thread, inode), data_only) {
            (Some(bytes), true) => SyncScope::Bytes(bytes),
            (Some(bytes), false) => SyncScope::BytesAndAttributes(bytes),
            (None, true) => SyncScope::Data,
            (None, false) => SyncScope::Inode,
        };
        let sync = SyncRequest { thread, has_other_threads: false, inode_number: number.0, scope };
        match self.volume.is_watched() {
            true => self.volume.sync(sync, |result| answer(reply, result)),
            false => reply.error(Errno::ENOSYS),
        }
    }

    fn fsyncdir(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.fsync(request, number, handle, data_only, reply);
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        argument: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        let is_known = |it: &SyncRequest| {
            let inodes = self.volume.anyone.look(|live| u64::from(live.tree.next_inode().0));
            command == SyncRequest::IOCTL
                && inodes.is_ok_and(|all| (1..=all).contains(&it.inode_number))
        };
        let Some(sync) = SyncRequest::parse(argument).filter(is_known) else {
            return reply.error(Errno::ENOSYS);
        };
        self.volume.sync(sync, |result| match result {
            Ok(()) => reply.ioctl(0, &[]),
            Err(error) => reply.error(error),
        });
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let mut listings = self.listings.lock();
        listings.push(Vec::new());
        reply.opened(FileHandle(listings.len() as u64 - 1), FopenFlags::empty());
    }

    fn readdirplus(
        &self,
        _: &Request,
        number: INodeNo,
        handle: FileHandle,
        done: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let (folder, names) = (inode(number), &mut self.listings.lock()[handle.0 as usize]);
        self.volume.anyone.note(|volume, _| Some(Look::Listing(volume, folder)));
        let listed = self.volume.anyone.look(|live| {
            live.looks.listed_folders.insert(folder);
            if done == 0 || names.is_empty() {
                let children = live.tree.node(folder).children().map(|(name, _)| name.clone());
                *names =
                    [&b"."[..], b".."].map(FileName::from).into_iter().chain(children).collect();
            }
            for (next, name) in (done + 1..).zip(names.get(done as usize..).unwrap_or_default()) {
                let Some(inode) = child(&live.tree, folder, name) else { continue };
                let it = self.volume.attributes_in(&live.tree, inode);
                if reply.add(
                    it.ino,
                    next,
                    OsStr::from_bytes(name),
                    &self.cache_time,
                    &it,
                    GENERATION,
                ) {
                    break;
                }
            }
        });
        match listed {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error),
        }
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.listings.lock()[handle.0 as usize] = Vec::new();
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let (block, inodes) = (BLOCK_BYTES as u32, u64::from(u32::MAX));
        match self.volume.anyone.look(|live| (live.size_blocks, *live.free_blocks())) {
            Ok((all, free)) => {
                reply.statfs(all, free, free, inodes, inodes, block, NAME_BYTES_MAX as u32, block)
            }
            Err(error) => reply.error(error),
        }
    }
}
