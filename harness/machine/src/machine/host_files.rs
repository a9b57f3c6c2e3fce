//! The host's files and those that a scenario names, served read-only to a machine over FUSE.
//!
//! An overlay cannot lie directly on the host's mounts without privileges, and a guest cannot reach
//! them at all. The machine's kernel follows every link itself and caches every answer, so each
//! file costs a few requests once, and each of those is a use that the [`HostView`] notes.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crashfarm_agent::fuse::{HOST_GIVEN, HOST_NOTED, HOST_UNNOTED};
use crashfarm_image::{HostView, Layer, Ownership, Use};
use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEntry,
    ReplyOpen, Request, Session, SessionACL,
};
use parking_lot::Mutex;
use rustix::fs::Access;

use crate::disk::fuse::Connection;

/// How long a machine may keep an answer: for longer than it lives.
const CACHE_TIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// An entry with this number tells the kernel to remember that there is none.
const ABSENT: INodeNo = INodeNo(0);

/// Who the host's files seem to belong to.
#[derive(Clone, Copy, PartialEq)]
pub enum Owners {
    /// Their own owners, but for ours, which are the scenario's user's.
    Kept,
    /// The one user that a sandbox has.
    One,
}

/// Answers requests until the machine is gone.
pub fn serve(view: Arc<HostView>, owners: Owners, connection: Connection) -> io::Result<()> {
    let Connection { device, transfer_bytes_max, .. } = connection;
    let files = HostFiles { view, owners, transfer_bytes_max, nodes: Mutex::default() };
    Session::from_fd(files, device, SessionACL::All, Config::default())?.run()
}

struct HostFiles {
    view: Arc<HostView>,
    owners: Owners,
    transfer_bytes_max: u32,
    nodes: Mutex<Nodes>,
}

/// A path in one of the folders at the top of the filesystem.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Node {
    layer: Layer,
    path: PathBuf,
    is_noted: bool,
}

type Listing = Arc<[(OsString, FileType)]>;

/// Every node that the kernel has heard of. None is ever forgotten.
#[derive(Default)]
struct Nodes {
    all: Vec<Node>,
    numbers: HashMap<Node, INodeNo>,
    /// The folders that are being listed, since that takes several requests.
    listings: HashMap<INodeNo, Listing>,
}

impl Nodes {
    /// Number 1 is the top of the filesystem.
    const FIRST: u64 = 2;

    fn get(&self, number: INodeNo) -> io::Result<Node> {
        let node = number.0.checked_sub(Self::FIRST).and_then(|index| self.all.get(index as usize));
        node.cloned().ok_or_else(not_found)
    }

    fn number(&mut self, node: Node) -> INodeNo {
        *self.numbers.entry(node).or_insert_with_key(|node| {
            self.all.push(node.clone());
            INodeNo(Self::FIRST + self.all.len() as u64 - 1)
        })
    }
}

impl Node {
    fn child(&self, name: &OsStr) -> Node {
        Node { path: self.path.join(name), ..*self }
    }
}

impl HostFiles {
    fn source(&self, node: &Node) -> PathBuf {
        self.view.source(node.layer, &node.path)
    }

    fn shows_children(&self, node: &Node) -> bool {
        let is_hidden = node.layer == Layer::Host && HostView::is_shown_empty(&node.path);
        !is_hidden && !self.source(node).is_symlink()
    }

    fn listing(&self, folder: &Node) -> io::Result<Listing> {
        let entries =
            self.shows_children(folder).then(|| fs::read_dir(self.source(folder))).transpose()?;
        let shown =
            |entry: fs::DirEntry| Some((entry.file_name(), shown_kind(entry.file_type().ok()?)?));
        let dots = [".", ".."].map(|name| (name.into(), FileType::Directory));
        Ok(dots
            .into_iter()
            .chain(entries.into_iter().flatten().flatten().filter_map(shown))
            .collect())
    }

    fn used(&self, number: INodeNo, how: Use) -> io::Result<Node> {
        let node = self.nodes.lock().get(number)?;
        if node.is_noted && node.path.parent().is_some() {
            self.view.note(node.layer, &node.path, how);
        }
        Ok(node)
    }

    fn find(&self, parent: INodeNo, name: &OsStr) -> io::Result<FileAttr> {
        let node = if parent == INodeNo::ROOT {
            let tops = [
                (HOST_NOTED, Layer::Host),
                (HOST_UNNOTED, Layer::Host),
                (HOST_GIVEN, Layer::Given),
            ];
            let top = tops.into_iter().find(|&(top, layer)| name == top && self.view.has(layer));
            top.map(|(top, layer)| Node { layer, path: "/".into(), is_noted: top != HOST_UNNOTED })
        } else {
            let parent = self.nodes.lock().get(parent)?;
            let is_plain = Path::new(name).file_name() == Some(name);
            (is_plain && self.shows_children(&parent)).then(|| parent.child(name))
        };
        let node = node.ok_or_else(not_found)?;
        let attributes = self.attributes(&node)?;
        let ino = self.nodes.lock().number(node);
        self.used(ino, Use::Seen).map(|_| FileAttr { ino, ..attributes })
    }

    /// All but the node's number.
    fn attributes(&self, node: &Node) -> io::Result<FileAttr> {
        let source = self.source(node);
        let meta = fs::symlink_metadata(&source)?;
        let Ownership { owner, mode } = self.view.ownership(node.layer, &node.path, &meta);
        let ((uid, gid), mode) = match self.owners {
            Owners::Kept => (owner, mode),
            Owners::One => ((0, 0), mode_as_owner(&source, &meta)),
        };
        let modified = meta.modified().unwrap_or(UNIX_EPOCH);
        Ok(FileAttr {
            size: meta.len(),
            blocks: meta.blocks(),
            atime: modified,
            mtime: modified,
            ctime: modified,
            kind: shown_kind(meta.file_type()).ok_or_else(not_found)?,
            perm: mode as u16,
            uid,
            gid,
            ..BLANK
        })
    }

    fn read_bytes(&self, number: INodeNo, offset: u64, size: u32) -> io::Result<Vec<u8>> {
        let mut file = HostView::open(&self.source(&self.used(number, Use::Read)?))?;
        file.seek(SeekFrom::Start(offset))?;
        let size = size.min(self.transfer_bytes_max);
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size.into()).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn list(&self, number: INodeNo, offset: u64, reply: &mut ReplyDirectory) -> io::Result<()> {
        let mut nodes = self.nodes.lock();
        let folder = nodes.get(number)?;
        let listing = nodes.listings.remove(&number).map_or_else(|| self.listing(&folder), Ok)?;
        for ((name, kind), next) in listing.iter().zip(1..).skip(offset as usize) {
            let is_dots = name == "." || name == "..";
            let child = if is_dots { number } else { nodes.number(folder.child(name)) };
            if reply.add(child, next, *kind, name) {
                break;
            }
        }
        if offset < listing.len() as u64 {
            nodes.listings.insert(number, listing);
        }
        Ok(())
    }
}

impl Filesystem for HostFiles {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // A kernel that declines one of these is only slower.
        let _ = config.set_max_write(self.transfer_bytes_max);
        let _ = config.add_capabilities(InitFlags::FUSE_CACHE_SYMLINKS);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.find(parent, name) {
            Ok(attributes) => reply.entry(&CACHE_TIME, &attributes, Generation(0)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                reply.entry(&CACHE_TIME, &BLANK, Generation(0))
            }
            Err(error) => reply.error(error.into()),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let node = self.nodes.lock().get(ino);
        let top = Node { layer: Layer::Host, path: "/".into(), is_noted: false };
        match self.attributes(&node.unwrap_or(top)) {
            Ok(attributes) => reply.attr(&CACHE_TIME, &FileAttr { ino, ..attributes }),
            Err(error) => reply.error(error.into()),
        }
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        match self.used(ino, Use::Seen).and_then(|node| fs::read_link(self.source(&node))) {
            Ok(target) => reply.data(target.as_os_str().as_bytes()),
            Err(error) => reply.error(error.into()),
        }
    }

    /// With this answer, the kernel opens files without asking, and keeps their pages.
    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    /// The same for folders.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.read_bytes(ino, offset, size) {
            Ok(bytes) => reply.data(&bytes),
            Err(error) => reply.error(error.into()),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        at: u64,
        mut reply: ReplyDirectory,
    ) {
        match self.list(ino, at, &mut reply) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
    }
}

const BLANK: FileAttr = FileAttr {
    ino: ABSENT,
    size: 0,
    blocks: 0,
    atime: UNIX_EPOCH,
    mtime: UNIX_EPOCH,
    ctime: UNIX_EPOCH,
    crtime: UNIX_EPOCH,
    kind: FileType::RegularFile,
    perm: 0,
    // Each name is a node of its own. For a folder, 1 tells tools not to rely on the count.
    nlink: 1,
    uid: 0,
    gid: 0,
    rdev: 0,
    blksize: 4096,
    flags: 0,
};

fn not_found() -> io::Error {
    rustix::io::Errno::NOENT.into()
}

fn shown_kind(kind: fs::FileType) -> Option<FileType> {
    FileType::from_std(kind).filter(|_| HostView::shows(kind))
}

/// A file's mode, with what we may do to it as the rights of its owner.
fn mode_as_owner(path: &Path, meta: &Metadata) -> u32 {
    let (mode, we) = (meta.mode() & 0o1777, rustix::process::geteuid());
    if we.is_root() || we.as_raw() == meta.uid() || meta.is_symlink() {
        return mode;
    }
    let rights = [(Access::READ_OK, 0o400), (Access::WRITE_OK, 0o200), (Access::EXEC_OK, 0o100)];
    let ours = rights.into_iter().filter(|&(right, _)| rustix::fs::access(path, right).is_ok());
    ours.fold(mode & !0o700, |mode, (_, bit)| mode | bit)
}
