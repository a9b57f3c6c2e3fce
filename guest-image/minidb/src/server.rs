//! The running server: recovery, then a thread for background work and one for each client.
//!
//! There is no clean shutdown. Any signal ends the process, and the next start recovers.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::net::{SocketAddr, TcpListener};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::engine::{Engine, background};
use crate::error::{self, Code, Error, Result, log};
use crate::io::Disk;
use crate::wire;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub fn serve(disk: Arc<Disk>, address: SocketAddr) -> Result<Infallible> {
    let _lock = lock(&disk.data_dir)?;
    // Every table's files stay open. If this fails, a lower limit gives a clean error later.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let engine = Arc::new(Engine::recover(disk)?);
    let cannot_serve = |cause| Code::Io.because(format!("could not serve on {address}: {cause}"));
    let listener = TcpListener::bind(address).map_err(cannot_serve)?;
    let bound = listener.local_addr().map_err(cannot_serve)?;
    spawn("bgwriter", &engine, run_background).map_err(cannot_serve)?;
    log(format_args!("ready to accept connections on {bound}"));

    loop {
        let accepted = listener.accept();
        if let Err(cause) = accepted
            .and_then(|(socket, _)| spawn("session", &engine, |engine| wire::serve(engine, socket)))
        {
            log(format_args!("ERROR: could not accept a connection: {cause}"));
            thread::sleep(ACCEPT_RETRY_DELAY);
        }
    }
}

fn run_background(engine: &Engine) {
    loop {
        background::await_work(engine);
        if let Err(error) = background::round(engine) {
            error::report(&error);
        }
    }
}

/// A panic may leave shared state half changed, so it ends the process and not just its thread.
fn spawn(
    name: &str,
    engine: &Arc<Engine>,
    work: impl FnOnce(&Engine) + Send + 'static,
) -> io::Result<()> {
    let engine = engine.clone();
    let guarded = move || {
        if panic::catch_unwind(AssertUnwindSafe(|| work(&engine))).is_err() {
            process::exit(1);
        }
    };
    thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
}

/// Keeps a second server out. The kernel drops the lock with the process, so none is ever stale.
fn lock(dir: &Path) -> Result<File> {
    let file = File::open(dir).map_err(|cause| Error::os("open", dir, &cause))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(Code::Io.because(format!("another minidb is using {}", dir.display())))
        }
        Err(TryLockError::Error(cause)) => Err(Error::os("lock", dir, &cause)),
    }
}
