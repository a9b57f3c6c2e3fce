//! The private files of a finding, which it names by their hashes and does not carry.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use anyhow::Result;
use crashfarm_image::{HostView, PrivateFile};
use serde::{Deserialize, Serialize};

use super::part::Part;
use super::source::FindingSource;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedFile {
    /// Its path in the machine, and on the host that ran it.
    pub path: String,
    pub host_path: String,
    owner: (u32, u32),
    mode: u32,
    pub content: Part,
}

impl NamedFile {
    pub fn new(file: PrivateFile) -> Result<NamedFile> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        Ok(NamedFile {
            path: text(&file.path),
            host_path: text(&file.host_path),
            owner: file.ownership.owner,
            mode: file.ownership.mode,
            content: Part::naming(HostView::open(&file.source)?)?,
        })
    }

    /// A copy of its bytes, from the finding or else from the host. `None` if neither has them.
    pub fn fetch(&self, source: &FindingSource, scratch: &Path) -> Result<Option<File>> {
        let mut copy = tempfile::tempfile_in(scratch)?;
        if source.part(&self.content.file_name())?.is_some() {
            self.content.get(source, |bytes| Ok(io::copy(bytes, &mut copy)?))?;
        } else if let Ok(mut file) = HostView::open(self.host_path.as_ref())
            && file.metadata()?.len() == self.content.bytes
        {
            io::copy(&mut file, &mut copy)?;
        }
        copy.rewind()?;
        let is_same = Part::naming(&copy)? == self.content;
        copy.rewind()?;
        Ok(is_same.then_some(copy))
    }
}

/// Writes files, each with its bytes, as a tar.
pub fn write_tar(files: Vec<(&NamedFile, File)>, out: impl Write) -> io::Result<()> {
    let mut tar = tar::Builder::new(out);
    for (file, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.content.bytes);
        header.set_mode(file.mode);
        header.set_uid(file.owner.0.into());
        header.set_gid(file.owner.1.into());
        header.set_mtime(1);
        tar.append_data(&mut header, file.path.trim_start_matches('/'), bytes)?;
    }
    tar.into_inner()?.flush()
}
