//! The line to the controller: a guest's serial port, or a sandbox's socket.

use std::fs::File;
use std::io::{BufReader, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use crate::protocol::{Message, Setup, decode, encode};

/// The sending half. Any thread may use it; frames never interleave.
#[derive(Clone)]
pub struct Link(Arc<Mutex<File>>);

impl Link {
    /// Returns both halves, and the first thing that the controller says.
    pub fn open(port: File) -> Result<(Link, BufReader<File>, Setup)> {
        let link = Link(Arc::new(Mutex::new(port.try_clone()?)));
        let mut requests = BufReader::new(port);
        let setup = decode(&mut requests).context("reading the machine's setup")?;
        Ok((link, requests, setup))
    }

    pub fn send(&self, message: &Message) {
        let mut port = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = port.write_all(&encode(message)) {
            eprintln!("agent: cannot reach the controller: {error}");
            std::process::exit(1);
        }
    }
}
