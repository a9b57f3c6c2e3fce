//! Writes files of the host as a tar, which [`root_of_tar`](super::root_of_tar) makes a layer of.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header, HeaderMode};

/// A file that is longer than this, and mostly holes, is stored without them.
const SPARSE_BYTES_MIN: u64 = 16 << 20;

/// A file, link or folder, as a guest is to see it.
pub struct Member<'a> {
    /// Its path in the guest.
    pub path: &'a Path,
    pub source: &'a Path,
    pub meta: &'a Metadata,
    pub owner: (u32, u32),
    pub mode: u32,
}

pub struct Archive<W: Write> {
    builder: Builder<W>,
    /// The first name of each file with several, by its device and inode.
    first_names: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> Archive<W> {
    pub fn new(out: W) -> Self {
        Archive { builder: Builder::new(out), first_names: HashMap::new() }
    }

    /// Adds a member. A file without `content` keeps its length, and is all zeroes.
    pub fn add(&mut self, member: &Member<'_>, content: Option<File>) -> io::Result<()> {
        let Member { path, source, meta, .. } = *member;
        let (name, mut header) = (path.strip_prefix("/").unwrap_or(path), header(member));
        if meta.is_dir() {
            header.set_entry_type(EntryType::Directory);
            return self.builder.append_data(&mut header, name, io::empty());
        }
        if meta.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            return self.builder.append_link(&mut header, name, fs::read_link(source)?);
        }
        let Some(mut file) = content else {
            make_one_hole(&mut header, meta.len());
            return self.builder.append_data(&mut header, name, io::empty());
        };
        if meta.nlink() > 1 {
            let first = self.first_names.entry((meta.dev(), meta.ino())).or_insert(name.into());
            if first != name {
                header.set_entry_type(EntryType::Link);
                return self.builder.append_link(&mut header, name, first);
            }
        }
        if meta.len() > SPARSE_BYTES_MIN.max(2 * 512 * meta.blocks()) {
            return self.add_sparse(member, name, &mut file);
        }
        header.set_size(meta.len());
        // The file may have changed its length since it was looked at.
        self.builder.append_data(&mut header, name, file.chain(io::repeat(0)).take(meta.len()))
    }

    /// The tar crate finds the holes only for an entry whose header it makes, so that is written aside.
    fn add_sparse(&mut self, member: &Member<'_>, name: &Path, file: &mut File) -> io::Result<()> {
        let mut aside = Builder::new(tempfile::tempfile()?);
        aside.mode(HeaderMode::Deterministic);
        aside.append_file("file", file)?;
        let (entry, mut header) = (aside.get_mut(), Header::new_gnu());
        let bytes = entry.stream_position()?;
        entry.rewind()?;
        let mut entry = entry.take(bytes);
        entry.read_exact(header.as_mut_bytes())?;
        set_attributes(&mut header, member);
        self.builder.append_data(&mut header, name, entry)
    }

    pub fn finish(self) -> io::Result<()> {
        self.builder.into_inner()?.flush()
    }
}

fn header(member: &Member<'_>) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Regular);
    header.set_size(0);
    set_attributes(&mut header, member);
    header
}

fn set_attributes(header: &mut Header, member: &Member<'_>) {
    header.set_mode(member.mode);
    header.set_uid(member.owner.0.into());
    header.set_gid(member.owner.1.into());
    // Python checks its bytecode against the time of a file. That of a folder changes for nothing.
    header.set_mtime(if member.meta.is_file() { member.meta.mtime().max(0) as u64 } else { 1 });
}

fn make_one_hole(header: &mut Header, bytes: u64) {
    header.set_entry_type(EntryType::GNUSparse);
    if let Some(gnu) = header.as_gnu_mut() {
        gnu.set_real_size(bytes);
        gnu.sparse[0].set_offset(bytes);
        gnu.sparse[0].set_length(0);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_file_that_is_mostly_holes_keeps_its_owner_mode_time_and_bytes() {
        let source = tempfile::NamedTempFile::new().unwrap();
        let offsets = (0..40).map(|piece| piece << 19);
        offsets.for_each(|at| source.as_file().write_all_at(b"piece", at).unwrap());
        let (source, mut tar) = (source.path(), Vec::new());
        let (meta, path) = (&fs::metadata(source).unwrap(), Path::new("/app/big"));
        let mut archive = Archive::new(&mut tar);
        let member = Member { path, source, meta, owner: (7, 8), mode: 0o660 };
        archive.add(&member, File::open(source).ok()).and_then(|()| archive.finish()).unwrap();

        assert!(tar.len() < 1 << 20);
        let (mut tar, mut bytes) = (tar::Archive::new(&tar[..]), Vec::new());
        let mut entry = tar.entries().unwrap().next().unwrap().unwrap();
        let header = entry.header();
        let attributes = [header.uid(), header.gid(), header.mode().map(u64::from), header.mtime()];
        assert_eq!(attributes.map(Result::unwrap), [7, 8, 0o660, meta.mtime() as u64]);
        assert_eq!(entry.path().unwrap(), Path::new("app/big"));
        entry.read_to_end(&mut bytes).unwrap();
        assert!(bytes == fs::read(source).unwrap());
    }
}
