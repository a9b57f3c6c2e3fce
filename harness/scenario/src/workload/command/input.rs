//! What is piped into `crashfarm check`. Each run of the command gets all of it, from the start.
//!
//! It is read only as fast as a run takes it, so a pipe that never ends harms no command that
//! leaves it alone.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use crashfarm_machine::Process;
use parking_lot::{Mutex, RwLock};

const MIB_MAX: usize = 1024;
const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct PipedInput {
    /// What has been read so far. An empty piece is the end.
    pieces: RwLock<Vec<Vec<u8>>>,
    /// How many bytes that is. It is locked while more is read.
    byte_count: Mutex<usize>,
    is_too_long: AtomicBool,
}

/// There is only the one.
impl PartialEq for PipedInput {
    fn eq(&self, _: &PipedInput) -> bool {
        true
    }
}

impl PipedInput {
    /// Writes it to a process, on a thread that may wait for the pipe for ever.
    pub fn feed(self: &Arc<Self>, process: &Process, timeout: Duration) {
        let (input, process) = (self.clone(), process.clone());
        std::thread::spawn(move || {
            let mut pieces = (0..).map(|index| input.piece(index)).take_while(|it| !it.is_empty());

            pieces
                .try_for_each(|piece| process.feed(piece, timeout))
                .and_then(|()| process.close_input())
        });
    }

    /// Fails if a run has taken more than can be kept.
    pub fn check_length(&self) -> Result<()> {
        ensure!(
            !self.is_too_long.load(Ordering::SeqCst),
            "the command's input is longer than the limit of {MIB_MAX} MiB; have it read a file"
        );
        Ok(())
    }

    fn piece(&self, index: usize) -> Vec<u8> {
        let known = || self.pieces.read().get(index).cloned();
        known().unwrap_or_else(|| {
            let mut byte_count = self.byte_count.lock();
            if known().is_none() {
                let mut piece = vec![0; PIECE_BYTES];
                // As for most programs, input that cannot be read has ended.
                let length = io::stdin().read(&mut piece).unwrap_or(0);
                *byte_count += length;
                let is_too_long = *byte_count > MIB_MAX << 20;
                self.is_too_long.store(is_too_long, Ordering::SeqCst);
                self.pieces.write().push(piece[..if is_too_long { 0 } else { length }].to_vec());
            }
            known().unwrap_or_default()
        })
    }
}
