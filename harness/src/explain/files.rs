//! The files of the volumes at one moment of a trace, and what no sync had yet made durable.
//!
//! A sync covers the writes that began before it did, once it has returned with success. After a
//! failed one, the kernel counts the pages as clean: only writing them again repairs that. A change
//! of name is covered by a sync of its directory, or, on all three filesystems, of the file.

use std::collections::BTreeMap;
use std::ops::Range;

use crashfarm_core::activity::{Activity, FileCall, Name};

const PATH_BYTES_MAX: usize = 4096;

/// An index into [`FileTree::all`]. Unlike an inode number, it is never used again.
pub type FileId = usize;

/// Something that a program did, and that a crash may undo.
#[derive(Clone, Debug, PartialEq)]
pub enum ChangeKind {
    Written {
        bytes: Range<u64>,
    },
    /// The bytes were written, and then handed to sync_file_range.
    WrittenBack {
        bytes: Range<u64>,
    },
    SyncFailed {
        bytes: Range<u64>,
    },
    /// These bytes of a short write were never written.
    ShortWrite {
        bytes: Range<u64>,
    },
    Created,
    Renamed {
        from: String,
    },
    Unlinked,
}

impl ChangeKind {
    pub fn bytes(&self) -> Option<&Range<u64>> {
        match self {
            ChangeKind::Written { bytes }
            | ChangeKind::WrittenBack { bytes }
            | ChangeKind::SyncFailed { bytes }
            | ChangeKind::ShortWrite { bytes } => Some(bytes),
            ChangeKind::Created | ChangeKind::Renamed { .. } | ChangeKind::Unlinked => None,
        }
    }

    /// Whether it is a write that a sync would make durable.
    pub fn awaits_sync(&self) -> bool {
        matches!(self, ChangeKind::Written { .. } | ChangeKind::WrittenBack { .. })
    }
}

/// A change to a file, with the path that it concerns and its time on the guest's clock.
#[derive(Clone, Debug)]
pub struct Change {
    pub file: FileId,
    pub path: String,
    pub during: Range<u64>,
    pub kind: ChangeKind,
}

#[derive(Default)]
pub struct File {
    pub volume: usize,
    pub inode: u64,
    /// Its newest name, or the last that it had.
    pub path: String,
    /// When it lost its last name.
    pub gone_at: Option<u64>,
    pub writes: Vec<Range<u64>>,
    /// When the last successful sync of this very file began.
    pub synced_at: Option<u64>,
    links: usize,
    unsynced: Vec<(Range<u64>, ChangeKind)>,
}

#[derive(Default)]
pub struct FileTree {
    pub all: Vec<File>,
    /// Every change of name, synced or not, oldest first.
    pub moves: Vec<Change>,
    /// The unsynced ones, as indexes into `moves`, each with the directories that it changed.
    unsynced_moves: Vec<(usize, [FileId; 2])>,
    by_inode: BTreeMap<(usize, u64), FileId>,
    by_path: BTreeMap<String, FileId>,
}

impl FileTree {
    /// Applies the syncs that had returned by `synced_by`, and the other calls that had begun by
    /// `began_by`. The calls must be sorted by their start.
    pub fn at(roots: &[String], calls: &[&FileCall], began_by: u64, synced_by: u64) -> FileTree {
        let mut files = FileTree::default();
        for call in calls {
            let is_sync = matches!(call.what, Activity::Sync { .. } | Activity::SyncVolume);
            let counts =
                if is_sync { call.during.end <= synced_by } else { call.during.start <= began_by };
            if counts {
                // A call on a file that has no name, such as one made by O_TMPFILE, is left out.
                files.apply(roots, call);
            }
        }
        files
    }

    pub fn unsynced_changes(&self) -> Vec<Change> {
        let of_content = self.all.iter().enumerate().flat_map(|(id, file)| {
            file.unsynced.iter().cloned().map(move |(during, kind)| Change {
                file: id,
                path: file.path.clone(),
                during,
                kind,
            })
        });
        let of_names = self.unsynced_moves.iter().map(|&(index, _)| self.moves[index].clone());
        of_content.chain(of_names).collect()
    }

    fn apply(&mut self, roots: &[String], call: &FileCall) -> Option<()> {
        let (volume, during) = (call.volume, call.during.clone());
        let find = |inode: &u64| self.by_inode.get(&(volume, *inode)).copied();
        match &call.what {
            Activity::Found { root, names } => {
                self.link(volume, *root, roots.get(volume)?.clone(), during.start);
                for (name, inode) in names {
                    let (_, path) = self.resolve(volume, name)?;
                    self.link(volume, *inode, path, during.start);
                }
            }
            Activity::Write { inode, offset, asked, written } => {
                let file = find(inode)?;
                self.all[file].write(during, *offset, *asked, *written);
            }
            Activity::Sync { inode, bytes, is_ok } => {
                let file = find(inode)?;
                self.all[file].sync(bytes, *is_ok);
                if *is_ok {
                    self.all[file].synced_at = Some(during.start);
                    self.unsynced_moves.retain(|(index, dirs)| {
                        !dirs.contains(&file) && self.moves[*index].file != file
                    });
                }
            }
            Activity::SyncVolume => {
                let files = self.all.iter_mut().filter(|file| file.volume == volume);
                files.for_each(|file| file.sync(&(0..u64::MAX), true));
                self.unsynced_moves.retain(|(_, [dir, _])| self.all[*dir].volume != volume);
            }
            Activity::WriteBack { inode } => {
                let file = find(inode)?;
                for (_, kind) in &mut self.all[file].unsynced {
                    if let ChangeKind::Written { bytes } = kind {
                        *kind = ChangeKind::WrittenBack { bytes: bytes.clone() };
                    }
                }
            }
            Activity::Create { name, inode } => {
                let (dir, path) = self.resolve(volume, name)?;
                let file = self.link(volume, *inode, path.clone(), during.start);
                self.note(Change { file, path, during, kind: ChangeKind::Created }, [dir, dir]);
            }
            Activity::Rename { from, to } => {
                let (old_dir, from) = self.resolve(volume, from)?;
                let (new_dir, path) = self.resolve(volume, to)?;
                let file = self.rename(&from, &path, during.start)?;
                let kind = ChangeKind::Renamed { from };
                self.note(Change { file, path, during, kind }, [old_dir, new_dir]);
            }
            Activity::Unlink { name } => {
                let (dir, path) = self.resolve(volume, name)?;
                let file = self.unlink(&path, during.start)?;
                self.note(Change { file, path, during, kind: ChangeKind::Unlinked }, [dir, dir]);
            }
            Activity::Incomplete(_) | Activity::Flush => {}
        }
        Some(())
    }

    /// Returns the directory and the path of a name.
    fn resolve(&self, volume: usize, Name(dir, name): &Name) -> Option<(FileId, String)> {
        let dir = *self.by_inode.get(&(volume, *dir))?;
        let path = format!("{}/{name}", self.all[dir].path);
        (path.len() <= PATH_BYTES_MAX).then_some((dir, path))
    }

    fn note(&mut self, change: Change, dirs: [FileId; 2]) {
        self.unsynced_moves.push((self.moves.len(), dirs));
        self.moves.push(change);
    }

    fn link(&mut self, volume: usize, inode: u64, path: String, at: u64) -> FileId {
        self.unlink(&path, at);
        let known = self.by_inode.get(&(volume, inode)).copied();
        let id = known.filter(|&id| self.all[id].links > 0).unwrap_or_else(|| {
            self.all.push(File { volume, inode, ..File::default() });
            self.all.len() - 1
        });
        self.all[id].links += 1;
        self.all[id].path.clone_from(&path);
        self.by_inode.insert((volume, inode), id);
        self.by_path.insert(path, id);
        id
    }

    fn unlink(&mut self, path: &str, at: u64) -> Option<FileId> {
        let id = self.by_path.remove(path)?;
        let file = &mut self.all[id];
        file.links -= 1;
        if file.links == 0 {
            file.gone_at = Some(at);
        } else if file.path == path {
            file.path.clone_from(self.by_path.iter().find(|(_, other)| **other == id)?.0);
        }
        Some(id)
    }

    fn rename(&mut self, from: &str, to: &str, at: u64) -> Option<FileId> {
        let id = self.by_path.remove(from)?;
        self.unlink(to, at);
        // In ASCII, `0` follows `/`.
        let below = self.by_path.extract_if(format!("{from}/")..format!("{from}0"), |_, _| true);
        for (old, moved) in below.chain([(from.to_owned(), id)]).collect::<Vec<_>>() {
            self.all[moved].path = format!("{to}{}", &old[from.len()..]);
            self.by_path.insert(self.all[moved].path.clone(), moved);
        }
        Some(id)
    }
}

impl File {
    fn write(&mut self, during: Range<u64>, offset: u64, asked: u64, written: u64) {
        let bytes = offset..offset.saturating_add(written);
        let mut repaired = Vec::new();
        let is_touched = |(_, kind): &mut (Range<u64>, ChangeKind)| {
            !kind.awaits_sync()
                && kind.bytes().is_some_and(|lost| lost.start <= bytes.end && offset < lost.end)
        };
        for (when, kind) in self.unsynced.extract_if(.., is_touched) {
            let around = |lost: Range<u64>| {
                let parts = [lost.start..bytes.start, bytes.end.max(lost.start)..lost.end];
                parts.into_iter().filter(|part| !part.is_empty())
            };
            let rest: Vec<ChangeKind> = match kind {
                // A program that asks for the rest, even in vain, knows that it is missing.
                ChangeKind::ShortWrite { bytes: lost } if lost.start == offset => Vec::new(),
                ChangeKind::ShortWrite { bytes: lost } => {
                    around(lost).map(|bytes| ChangeKind::ShortWrite { bytes }).collect()
                }
                ChangeKind::SyncFailed { bytes: lost } => {
                    around(lost).map(|bytes| ChangeKind::SyncFailed { bytes }).collect()
                }
                other => vec![other],
            };
            repaired.extend(rest.into_iter().map(|kind| (when.clone(), kind)));
        }
        self.unsynced.extend(repaired);
        if written == 0 {
            return;
        }
        if written < asked {
            let bytes = bytes.end..offset.saturating_add(asked);
            self.unsynced.push((during.clone(), ChangeKind::ShortWrite { bytes }));
        }
        self.unsynced.push((during.clone(), ChangeKind::Written { bytes }));
        self.writes.push(during);
    }

    fn sync(&mut self, range: &Range<u64>, is_ok: bool) {
        self.unsynced.retain_mut(|(_, kind)| {
            let overlaps = |bytes: &&Range<u64>| bytes.start < range.end && range.start < bytes.end;
            let covered = kind.bytes().filter(overlaps).filter(|_| kind.awaits_sync());
            let Some(bytes) = covered.cloned() else { return true };
            *kind = ChangeKind::SyncFailed { bytes };
            !is_ok
        });
    }
}
