//! The control file, which says where recovery starts. It is only ever replaced whole, by rename.

use std::path::PathBuf;
use std::sync::Arc;

use crate::Bug;
use crate::error::{Code, Error, Result};
use crate::io::{Disk, Flush, Open};
use crate::wal::Lsn;

const MAGIC: &[u8; 8] = b"minidb1\n";
const FILE_BYTES: usize = 24;

pub struct Control {
    /// Every change before this point is durable in the data files.
    pub redo: Lsn,
    /// Counts the starts. Records from an earlier one are leftovers, and are not replayed.
    pub timeline: u32,
}

impl Control {
    pub fn path(disk: &Disk) -> PathBuf {
        disk.data_dir.join("control")
    }

    pub fn read(disk: &Arc<Disk>) -> Result<Control> {
        let path = Control::path(disk);
        let Some(file) = disk.open_if_exists(path.clone())? else {
            let path = path.display();
            return Err(Code::Io.because(format!(
                "{path} is missing: run `minidb init` first, or the directory is corrupt"
            )));
        };
        let mut bytes = [0; FILE_BYTES];
        let count = file.read(&mut bytes, 0)?;
        let control = Control::decode(&bytes[..count]);
        control
            .ok_or_else(|| Error::corrupt(path.display(), "its size, format or checksum is wrong"))
    }

    pub fn write(&self, disk: &Arc<Disk>) -> Result<()> {
        let draft = disk.data_dir.join("control.new");
        let file = disk.open(draft.clone(), Open::Create)?;
        file.write(&self.encode(), 0)?;
        file.flush(Flush::Fsync)?;
        disk.rename(&draft, &Control::path(disk))?;
        if disk.bug != Bug::ControlFileNoDirFsync {
            disk.sync_dir(&disk.data_dir)?;
        }
        Ok(())
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(self.redo.0.to_le_bytes());
        bytes.extend(self.timeline.to_le_bytes());
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Control> {
        let (redo, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let control = Control {
            redo: Lsn(u64::from_le_bytes(*redo)),
            timeline: u32::from_le_bytes(*rest.first_chunk()?),
        };
        (control.encode() == bytes).then_some(control)
    }
}
