//! The serial port to the controller.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use crate::boot::wait_for;
use crate::protocol::{Message, encode};

/// The sending half. Any thread may use it; frames never interleave.
#[derive(Clone)]
pub struct Link(Arc<Mutex<File>>);

impl Link {
    pub fn open() -> Result<(Link, BufReader<File>)> {
        let port = wait_for("the serial port", || {
            let mut nodes = fs::read_dir("/dev").ok()?.flatten();
            let node =
                nodes.find(|node| node.file_name().to_string_lossy().starts_with("vport"))?;
            File::options().read(true).write(true).open(node.path()).ok()
        })?;
        let link = Link(Arc::new(Mutex::new(port.try_clone()?)));
        Ok((link, BufReader::new(port)))
    }

    pub fn send(&self, message: &Message) {
        let mut port = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = port.write_all(&encode(message)) {
            eprintln!("agent: cannot reach the controller: {error}");
            std::process::exit(1);
        }
    }
}
