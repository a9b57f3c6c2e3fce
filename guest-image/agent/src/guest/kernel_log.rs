//! The kernel's messages of the current session.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Result;

pub struct KernelLog {
    device: File,
    text: String,
}

impl KernelLog {
    pub fn from_now() -> Result<KernelLog> {
        let mut device =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
        device.seek(SeekFrom::End(0))?;
        Ok(KernelLog { device, text: String::new() })
    }

    pub fn read(&mut self) -> String {
        let mut record = [0; 8192];
        loop {
            match self.device.read(&mut record) {
                Ok(length @ 1..) => {
                    // A record is "priority,sequence,time,flags;message" and lines of metadata.
                    let record = String::from_utf8_lossy(&record[..length]);
                    let message = record.split_once(';').and_then(|(_, rest)| rest.lines().next());
                    self.text.extend([message.unwrap_or_default(), "\n"]);
                }
                // The ring buffer overtook us; the next read starts at its oldest record.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => return self.text.clone(),
            }
        }
    }
}
