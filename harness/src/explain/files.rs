//! The files of the volumes at one moment of a trace, and what no sync had yet made durable.
//!
//! A sync covers the writes that began before it did, once it has returned with success. After a
//! failed one, the kernel counts the pages as clean: only writing them again repairs that. A change
//! of name is covered by a sync of its directory, or, on all three filesystems, of the file.

use std::collections::BTreeMap;
use std::ops::Range;

use crashfarm_core::activity::{Activity, FileCall, Name};

const PATH_BYTES_MAX: usize = 4096;

/// An index into [`Files::all`]. Unlike an inode number, it is never used again.
pub type FileId = usize;

/// Something that a program did, and that a crash may undo.
#[derive(Clone, Debug, PartialEq)]
pub enum Lapse {
    Written {
        bytes: Range<u64>,
    },
    /// Written, and then handed to sync_file_range.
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

impl Lapse {
    pub fn bytes(&self) -> Option<&Range<u64>> {
        match self {
            Lapse::Written { bytes }
            | Lapse::WrittenBack { bytes }
            | Lapse::SyncFailed { bytes }
            | Lapse::ShortWrite { bytes } => Some(bytes),
            Lapse::Created | Lapse::Renamed { .. } | Lapse::Unlinked => None,
        }
    }

    /// Whether it is a write that a sync would make good.
    pub fn awaits_sync(&self) -> bool {
        matches!(self, Lapse::Written { .. } | Lapse::WrittenBack { .. })
    }
}

/// A lapse with its file, the path that it concerns, and its time in the guest.
#[derive(Clone, Debug)]
pub struct Gap {
    pub file: FileId,
    pub path: String,
    pub during: Range<u64>,
    pub lapse: Lapse,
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
    unsynced: Vec<(Range<u64>, Lapse)>,
}

#[derive(Default)]
pub struct Files {
    pub all: Vec<File>,
    /// Every change of name, synced or not, oldest first.
    pub moves: Vec<Gap>,
    /// Indexes into `moves`, each with the directories that it changed.
    unsynced_moves: Vec<(usize, [FileId; 2])>,
    by_inode: BTreeMap<(usize, u64), FileId>,
    by_path: BTreeMap<String, FileId>,
}

impl Files {
    /// Plays the syncs that had returned by `synced_by`, and the other calls that had begun by
    /// `began_by`. The calls are sorted by their start.
    pub fn at(roots: &[String], calls: &[&FileCall], began_by: u64, synced_by: u64) -> Files {
        let mut files = Files::default();
        for call in calls {
            let is_sync = matches!(call.what, Activity::Sync { .. } | Activity::SyncVolume);
            let counts =
                if is_sync { call.during.end <= synced_by } else { call.during.start <= began_by };
            if counts {
                // A call on a file that has no name, such as one made by O_TMPFILE, is left out.
                files.play(roots, call);
            }
        }
        files
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let of_content = self.all.iter().enumerate().flat_map(|(id, file)| {
            file.unsynced.iter().cloned().map(move |(during, lapse)| Gap {
                file: id,
                path: file.path.clone(),
                during,
                lapse,
            })
        });
        let of_names = self.unsynced_moves.iter().map(|&(index, _)| self.moves[index].clone());
        of_content.chain(of_names).collect()
    }

    fn play(&mut self, roots: &[String], call: &FileCall) -> Option<()> {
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
                for (_, lapse) in &mut self.all[file].unsynced {
                    if let Lapse::Written { bytes } = lapse {
                        *lapse = Lapse::WrittenBack { bytes: bytes.clone() };
                    }
                }
            }
            Activity::Create { name, inode } => {
                let (dir, path) = self.resolve(volume, name)?;
                let file = self.link(volume, *inode, path.clone(), during.start);
                self.note(Gap { file, path, during, lapse: Lapse::Created }, [dir, dir]);
            }
            Activity::Rename { from, to } => {
                let (old_dir, from) = self.resolve(volume, from)?;
                let (new_dir, path) = self.resolve(volume, to)?;
                let file = self.rename(&from, &path, during.start)?;
                let lapse = Lapse::Renamed { from };
                self.note(Gap { file, path, during, lapse }, [old_dir, new_dir]);
            }
            Activity::Unlink { name } => {
                let (dir, path) = self.resolve(volume, name)?;
                let file = self.unlink(&path, during.start)?;
                self.note(Gap { file, path, during, lapse: Lapse::Unlinked }, [dir, dir]);
            }
            Activity::Incomplete(_) | Activity::Flush => {}
        }
        Some(())
    }

    /// The directory and the path of a name.
    fn resolve(&self, volume: usize, Name(dir, name): &Name) -> Option<(FileId, String)> {
        let dir = *self.by_inode.get(&(volume, *dir))?;
        let path = format!("{}/{name}", self.all[dir].path);
        (path.len() <= PATH_BYTES_MAX).then_some((dir, path))
    }

    fn note(&mut self, change: Gap, dirs: [FileId; 2]) {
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
        let is_touched = |(_, lapse): &mut (Range<u64>, Lapse)| {
            !lapse.awaits_sync()
                && lapse.bytes().is_some_and(|lost| lost.start <= bytes.end && offset < lost.end)
        };
        for (when, lapse) in self.unsynced.extract_if(.., is_touched) {
            let around = |lost: Range<u64>| {
                let parts = [lost.start..bytes.start, bytes.end.max(lost.start)..lost.end];
                parts.into_iter().filter(|part| !part.is_empty())
            };
            let rest: Vec<Lapse> = match lapse {
                // A program that asks for the rest, even in vain, knows that it is missing.
                Lapse::ShortWrite { bytes: lost } if lost.start == offset => Vec::new(),
                Lapse::ShortWrite { bytes: lost } => {
                    around(lost).map(|bytes| Lapse::ShortWrite { bytes }).collect()
                }
                Lapse::SyncFailed { bytes: lost } => {
                    around(lost).map(|bytes| Lapse::SyncFailed { bytes }).collect()
                }
                other => vec![other],
            };
            repaired.extend(rest.into_iter().map(|lapse| (when.clone(), lapse)));
        }
        self.unsynced.extend(repaired);
        if written == 0 {
            return;
        }
        if written < asked {
            let bytes = bytes.end..offset.saturating_add(asked);
            self.unsynced.push((during.clone(), Lapse::ShortWrite { bytes }));
        }
        self.unsynced.push((during.clone(), Lapse::Written { bytes }));
        self.writes.push(during);
    }

    fn sync(&mut self, range: &Range<u64>, is_ok: bool) {
        self.unsynced.retain_mut(|(_, lapse)| {
            let overlaps = |bytes: &&Range<u64>| bytes.start < range.end && range.start < bytes.end;
            let covered = lapse.bytes().filter(overlaps).filter(|_| lapse.awaits_sync());
            let Some(bytes) = covered.cloned() else { return true };
            *lapse = Lapse::SyncFailed { bytes };
            !is_ok
        });
    }
}
