//! A copy of a volume's files in a sandbox's memory, made over from one crash state to the next.
//!
//! Programs get a plain tmpfs. FUSE would slow each of their calls, and an overlay would copy whole
//! files when they are opened, break hard links, and refuse to rename a folder. Only two things are
//! written for a new state: what its tree changes, and what programs changed in the state before.

mod files;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use crashfarm_core::posix::{Body, Node, RangeSet, Tree};
use crashfarm_core::{FileName, Inode, Source};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, chmod, chmodat, linkat, mkdirat, mknodat, symlinkat, utimensat,
};
use watch::{Activity, Watch, Watcher, path_of};

/// Each sandbox holds its own copy, so a larger volume is served by FUSE, which reads on demand.
const BYTES_MAX: u64 = 512 << 20;
/// Each takes one of the user's inotify watches, which other programs need too.
const NODES_MAX: u32 = 25_000;

pub struct VolumeCopy {
    root: OwnedFd,
    watcher: Watcher,
    /// What programs have done since it was made to hold `tree`.
    activity: Activity,
    tree: Tree,
    top: Held,
}

/// A name in the copy, as it was before any program ran.
struct Held {
    inode: Inode,
    /// Files and folders have one.
    watch: Option<Watch>,
    children: BTreeMap<FileName, Held>,
}

/// Whether a tree can be copied. A tmpfs takes no extended attributes before Linux 6.6.
pub fn fits(tree: &Tree) -> bool {
    let nodes = tree.next_inode().0;
    let named = || (0..nodes).map(Inode).filter(|&inode| !tree.node(inode).names().is_empty());
    let runs = named().flat_map(|inode| tree.sources(inode));
    nodes <= NODES_MAX
        && runs.map(|it| it.bytes.end - it.bytes.start).sum::<u64>() <= BYTES_MAX
        && named().chain([Inode::ROOT]).all(|inode| tree.node(inode).extended.is_empty())
}

impl VolumeCopy {
    /// Takes over an empty folder.
    pub fn new(folder: &Path) -> io::Result<VolumeCopy> {
        let (root, watcher) = (File::open(folder)?, Watcher::new()?);
        let watch = Some(watcher.watch_folder(&root)?);
        Ok(VolumeCopy {
            root: root.into(),
            watcher,
            activity: Activity { is_incomplete: true, ..Activity::default() },
            tree: Tree::new(0, 0),
            top: Held { inode: Inode::ROOT, watch, children: BTreeMap::new() },
        })
    }

    /// Makes it hold exactly these files. No program may be using it. After an error it is useless.
    pub fn hold(&mut self, tree: &Tree) -> io::Result<()> {
        self.watcher.collect(&mut self.activity)?;
        let mut activity = std::mem::take(&mut self.activity);
        chmod(path_of(&self.root), Mode::RWXU)?;
        activity.changed.extend(self.top.watch);
        if activity.is_incomplete {
            files::empty(&self.root)?;
            self.top.children.clear();
        }
        let (root, watcher, old) = (&self.root, &self.watcher, &self.tree);
        let mut update = Update { root, watcher, activity, old, new: tree, linked: HashMap::new() };
        update.folder(&mut self.top, &mut b".".to_vec(), Inode::ROOT)?;
        self.tree = tree.clone();
        // The kernel has told of our own changes too.
        self.watcher.collect(&mut Activity::default())
    }

    /// The files that programs have opened since `hold`. `None` if there were too many to tell.
    pub fn opened(&mut self) -> Option<Vec<Inode>> {
        self.watcher.collect(&mut self.activity).ok().filter(|()| !self.activity.is_incomplete)?;
        let (mut opened, mut pending) = (Vec::new(), vec![&self.top]);
        while let Some(held) = pending.pop() {
            let is_opened = held.watch.is_some_and(|it| self.activity.opened.contains(&it));
            opened.extend(is_opened.then_some(held.inode));
            pending.extend(held.children.values());
        }
        Some(opened)
    }
}

/// The change of a copy from one tree to another.
struct Update<'a> {
    root: &'a OwnedFd,
    watcher: &'a Watcher,
    activity: Activity,
    old: &'a Tree,
    new: &'a Tree,
    /// For each file with several names, the path that it was given first, and its watch.
    linked: HashMap<Inode, (Vec<u8>, Option<Watch>)>,
}

impl Update<'_> {
    fn is_changed(&self, held: &Held) -> bool {
        held.watch.is_some_and(|watch| self.activity.changed.contains(&watch))
    }

    /// Makes the folder at `path` the same as `inode` of the new tree.
    fn folder(&mut self, held: &mut Held, path: &mut Vec<u8>, inode: Inode) -> io::Result<()> {
        let (old, new) = (self.old.node(held.inode), self.new.node(inode));
        let renamed = held.watch.and_then(|it| self.activity.names.remove(&it)).unwrap_or_default();
        let is_changed = self.is_changed(held) || !renamed.is_empty();
        let is_stale = |name: &FileName, child: &Held| {
            let successor = self.new.lookup(inode, name).map(|it| self.new.node(it));
            renamed.contains(name)
                || is_changed && child.watch.is_none()
                || !successor.is_some_and(|it| can_become(self.old.node(child.inode), it))
        };
        let stale = held.children.iter().filter(|(name, child)| is_stale(name, child));
        let stale = Vec::from_iter(stale.map(|(name, _)| name).chain(&renamed).cloned());

        let has_work = is_changed
            || !stale.is_empty()
            || held.children.len() < new.children().count()
            || !has_same_attributes(old, new)
            // We could not get at what it holds.
            || old.mode & 0o100 == 0;
        let folder = has_work.then(|| files::open_folder(self.root, path)).transpose()?;
        if let Some(folder) = &folder {
            files::clear_extended_attributes(folder)?;
            for name in stale {
                held.children.remove(&name);
                files::remove(folder, &name)?;
            }
        }
        held.inode = inode;
        self.children(held, folder.as_ref(), path)?;
        folder.map_or(Ok(()), |folder| files::set_attributes(folder, new))
    }

    /// Brings up to date what a folder holds, and adds what it lacks. It is open if it lacks any.
    fn children(
        &mut self,
        held: &mut Held,
        folder: Option<&OwnedFd>,
        path: &mut Vec<u8>,
    ) -> io::Result<()> {
        let length = path.len();
        for (name, inode) in self.new.node(held.inode).children() {
            path.push(b'/');
            path.extend_from_slice(name);
            match (held.children.get_mut(name), &self.new.node(inode).body) {
                (Some(child), Body::Folder(_)) => self.folder(child, path, inode)?,
                (Some(child), Body::File(_)) => self.file(child, path, inode)?,
                (Some(child), Body::Link(_) | Body::Special) => child.inode = inode,
                (None, _) => {
                    let folder = folder.expect("a folder that lacks something is open");
                    held.children.insert(name.clone(), self.create(folder, name, path, inode)?);
                }
            }
            path.truncate(length);
        }
        Ok(())
    }

    fn file(&self, held: &mut Held, path: &[u8], inode: Inode) -> io::Result<()> {
        let (was, is_changed) = (std::mem::replace(&mut held.inode, inode), self.is_changed(held));
        let (old, new) = (self.old.node(was), self.new.node(inode));
        let key = |source: Source<'_>| (source.origin(), source.bytes);
        if !is_changed
            && has_same_attributes(old, new)
            && old.size() == new.size()
            && self.old.sources(was).map(key).eq(self.new.sources(inode).map(key))
        {
            return Ok(());
        }
        let file = File::from(files::open(self.root, path, OFlags::WRONLY)?);
        file.set_len(new.size())?;
        let data = RangeSet::of(self.new.sources(inode).map(|source| source.bytes));
        let holes = data.gaps_in(&(0..new.size()));
        holes.runs().iter().try_for_each(|hole| files::punch_hole(&file, hole))?;
        let mut intact = HashMap::<_, RangeSet>::new();
        for source in self.old.sources(was).filter(|_| !is_changed) {
            intact.entry(source.origin()).or_default().insert(source.bytes);
        }
        for source in self.new.sources(inode) {
            let missing = intact.entry(source.origin()).or_default().gaps_in(&source.bytes);
            missing.runs().iter().try_for_each(|run| files::write(&file, &source, run.clone()))?;
        }
        files::clear_extended_attributes(&file)?;
        files::set_attributes(file, new)
    }

    fn create(
        &mut self,
        folder: &OwnedFd,
        name: &[u8],
        path: &mut Vec<u8>,
        inode: Inode,
    ) -> io::Result<Held> {
        let node = self.new.node(inode);
        let mut held = Held { inode, watch: None, children: BTreeMap::new() };
        if let Some((first, watch)) = self.linked.get(&inode) {
            linkat(self.root, &first[..], folder, name, AtFlags::empty())?;
            return Ok(Held { watch: *watch, ..held });
        }
        match &node.body {
            Body::File(content) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let file = File::from(files::open(folder, name, flags)?);
                file.set_len(content.size())?;
                for source in self.new.sources(inode) {
                    files::write(&file, &source, source.bytes.clone())?;
                }
                held.watch = Some(self.watcher.watch_file(&file)?);
                files::set_attributes(file, node)?;
            }
            Body::Folder(_) => {
                mkdirat(folder, name, Mode::RWXU)?;
                let inner = files::open_folder(folder, name)?;
                self.children(&mut held, Some(&inner), path)?;
                held.watch = Some(self.watcher.watch_folder(&inner)?);
                files::set_attributes(inner, node)?;
            }
            Body::Link(target) => symlinkat(&target[..], folder, name)?,
            Body::Special => {
                let mode = Mode::from_raw_mode(node.mode);
                mknodat(folder, name, FileType::from_raw_mode(node.mode), mode, 0)?;
                chmodat(folder, name, mode, AtFlags::empty())?;
            }
        }
        if held.watch.is_none() {
            utimensat(folder, name, &files::times_of(node), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if node.names().len() > 1 {
            self.linked.insert(inode, (path.clone(), held.watch));
        }
        Ok(held)
    }
}

fn has_same_attributes(old: &Node, new: &Node) -> bool {
    (old.mode, old.modified_nanos) == (new.mode, new.modified_nanos)
}

/// Whether what holds `old` can be changed in place. One with several names is always made anew.
fn can_become(old: &Node, new: &Node) -> bool {
    match (&old.body, &new.body) {
        (Body::Folder(_), Body::Folder(_)) => true,
        _ if old.names().len() > 1 || new.names().len() > 1 => false,
        (Body::File(_), Body::File(_)) => true,
        (Body::Link(from), Body::Link(to)) => from == to && has_same_attributes(old, new),
        _ => false,
    }
}
