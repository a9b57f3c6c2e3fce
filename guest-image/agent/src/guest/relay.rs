//! Relaying a FUSE filesystem between the guest's kernel and the controller.
//!
//! Each direction has a thread, and each filesystem a serial port. So no request waits for the
//! agent's loop, which may itself be waiting for that filesystem.

use std::fs::File;
use std::io::{BufReader, Write};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use rustix::io::Errno;

use crate::caller::Snapshots;
use crate::fuse::{self, FromGuest, RELAYED_BYTES_MAX, RELAYED_MESSAGE_BYTES_MAX, Served, ToGuest};
use crate::protocol::{decode, encode};

/// Offsets in the header of a FUSE request.
const OPERATION_AT: usize = 4;
const THREAD_AT: usize = 32;
/// The flags of an `OPEN` follow the header.
const OPEN_FLAGS_AT: usize = 40;
/// The offset of an ioctl's argument.
const ARGUMENT_AT: usize = 72;

/// A snapshot costs as much as the call itself, so later changes go without one.
const SNAPSHOTS_MAX: usize = 20_000;

const OPEN: u32 = 14;
const IOCTL: u32 = 39;
/// The other FUSE operations that change or sync something.
const CHANGING_OPERATIONS: [u32; 18] = [
    4,  // SETATTR
    6,  // SYMLINK
    8,  // MKNOD
    9,  // MKDIR
    10, // UNLINK
    11, // RMDIR
    12, // RENAME
    13, // LINK
    16, // WRITE
    20, // FSYNC
    21, // SETXATTR
    24, // REMOVEXATTR
    30, // FSYNCDIR
    35, // CREATE
    43, // FALLOCATE
    45, // RENAME2
    47, // COPY_FILE_RANGE
    51, // TMPFILE
];

/// A mounted filesystem, and the threads that relay it.
pub struct Relay {
    path: String,
    threads: [JoinHandle<()>; 2],
}

impl Relay {
    /// With `snapshots`, each change is sent with a look at the thread that makes it.
    pub fn mount(
        served: Served,
        path: &str,
        port: Arc<File>,
        owner: (u32, u32),
        snapshots: Option<Snapshots>,
    ) -> Result<Relay> {
        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device = Arc::new(device.context("opening /dev/fuse")?);
        served.mount(&device, path, RELAYED_BYTES_MAX)?;
        (&*port).write_all(&encode(&FromGuest::Mounted { owner }))?;
        let (same_device, same_port) = (device.clone(), port.clone());
        let threads = [
            must_run(move || send_requests(&device, &port, snapshots)),
            must_run(move || take_answers(&same_port, &same_device)),
        ];
        Ok(Relay { path: path.to_owned(), threads })
    }

    pub fn unmount(self) -> Result<()> {
        fuse::unmount(&self.path)?;
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
        Ok(())
    }
}

/// Starts a thread whose failure ends the guest. Its programs would otherwise wait for ever.
fn must_run(work: impl FnOnce() -> Result<()> + Send + 'static) -> JoinHandle<()> {
    std::thread::spawn(move || {
        if let Err(error) = work() {
            eprintln!("agent: relaying FUSE: {error:#}");
            std::process::exit(1);
        }
    })
}

fn send_requests(device: &File, mut port: &File, mut snapshots: Option<Snapshots>) -> Result<()> {
    let mut buffer = vec![0; RELAYED_MESSAGE_BYTES_MAX];
    let mut allowance = 0..SNAPSHOTS_MAX;
    loop {
        let bytes = match rustix::io::read(device, &mut buffer) {
            Ok(length) => buffer[..length].to_vec(),
            // The request was withdrawn, or a signal came.
            Err(Errno::NOENT | Errno::INTR | Errno::AGAIN) => continue,
            Err(Errno::NODEV) => return Ok(port.write_all(&encode(&FromGuest::Unmounted))?),
            Err(error) => return Err(error.into()),
        };
        let caller = (snapshots.as_mut().zip(changing_thread(&bytes)))
            .filter(|_| allowance.next().is_some())
            .and_then(|(snapshots, thread)| Some((thread, snapshots.take(thread)?)));
        port.write_all(&encode(&FromGuest::Request { caller, bytes }))?;
    }
}

/// The thread that made a request, if that changes or syncs something.
fn changing_thread(request: &[u8]) -> Option<u32> {
    let word = |at: usize| Some(u32::from_le_bytes(*request.get(at..)?.first_chunk()?));
    let changes = match word(OPERATION_AT)? {
        IOCTL => return Some(fuse::SyncRequest::parse(request.get(ARGUMENT_AT..)?)?.thread),
        OPEN => word(OPEN_FLAGS_AT)? & libc::O_TRUNC as u32 != 0,
        operation => CHANGING_OPERATIONS.contains(&operation),
    };
    word(THREAD_AT).filter(|_| changes)
}

fn take_answers(port: &File, device: &File) -> Result<()> {
    let mut port = BufReader::with_capacity(RELAYED_MESSAGE_BYTES_MAX, port);
    while let ToGuest::Answer(bytes) = decode(&mut port)? {
        // The kernel refuses the answer to a request that it has given up on.
        let _ = rustix::io::write(device, &bytes);
    }
    Ok(())
}
