//! The kernel's tracing filesystem.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::system::mount_new;

const ROOT: &str = "/sys/kernel/tracing";

/// A session may have a new root, and with it none of the mounts of the one before.
pub fn mount() -> Result<()> {
    if exists("instances") { Ok(()) } else { mount_new("tracefs", ROOT) }
}

pub fn path(file: &str) -> String {
    format!("{ROOT}/{file}")
}

pub fn exists(file: &str) -> bool {
    Path::new(&path(file)).exists()
}

/// Appends, since to truncate some of these files is to undo what they were told before.
pub fn set(file: &str, value: &str) -> Result<()> {
    let opened = File::options().append(true).open(path(file));
    let written = opened.and_then(|mut opened| opened.write_all(value.as_bytes()));
    written.with_context(|| format!("the kernel refuses `{value}` in {file}"))
}

/// A pipe has no end: a read of an empty one fails with `WouldBlock`.
pub fn open_pipe(file: &str) -> Result<File> {
    let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path(file));
    pipe.with_context(|| format!("opening {file}"))
}
