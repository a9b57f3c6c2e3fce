//! The controller's end of a guest's FUSE relay.
//!
//! A serial port is a stream, and a FUSE server wants one request for each read. So each mount
//! gets a pair of packet sockets, with the server at the far end.

use std::collections::HashMap;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crashfarm_agent::caller::Snapshot;
use crashfarm_agent::descriptors::packet_sockets;
use crashfarm_agent::fuse::{
    FromGuest, RELAYED_BYTES_MAX, RELAYED_MESSAGE_BYTES_MAX, Served, ToGuest,
};
use crashfarm_agent::protocol::{decode, encode};
use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{self, SendFlags, sockopt};

use crate::disk::fuse::Connection;
use crate::machine::FuseServers;

/// The snapshot that came with each thread's latest change, until the server takes it.
type Callers = Arc<Mutex<HashMap<u32, Snapshot>>>;

/// Serves one mount of a filesystem after another, until the guest is gone.
pub fn serve(mut port: &UnixStream, served: Served, servers: &Arc<FuseServers>) -> io::Result<()> {
    let mut requests = BufReader::with_capacity(RELAYED_MESSAGE_BYTES_MAX, port);
    while let FromGuest::Mounted { owner } = decode(&mut requests)? {
        let ((server, device), callers) = (packet_sockets()?, Callers::default());
        for end in [&server, &device] {
            sockopt::set_socket_send_buffer_size(end, 2 * RELAYED_MESSAGE_BYTES_MAX)?;
        }
        let known = callers.clone();
        let snapshot = Box::new(move |thread| known.lock().remove(&thread));
        let transfer_bytes_max = RELAYED_BYTES_MAX;
        servers.start(served, Connection { device, transfer_bytes_max, owner, snapshot });

        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                pass_answers(&server, port);
                if !is_over.load(Ordering::SeqCst) {
                    // The server has failed. This ends the guest, which would wait for ever.
                    let _ = port.shutdown(Shutdown::Both);
                }
            });
            let unmounted = pass_requests(&mut requests, &server, &callers);
            is_over.store(true, Ordering::SeqCst);
            // A server that holds back an answer must not keep this thread from ending.
            let ways = if unmounted.is_ok() { net::Shutdown::Write } else { net::Shutdown::Both };
            let _ = net::shutdown(&server, ways);
            unmounted
        })?;
        port.write_all(&encode(&ToGuest::End))?;
    }
    Err(io::Error::other("the guest sent a request with nothing mounted"))
}

fn pass_requests(port: &mut impl io::Read, server: &OwnedFd, callers: &Callers) -> io::Result<()> {
    while let FromGuest::Request { caller, bytes } = decode(port)? {
        callers.lock().extend(caller);
        retry_on_intr(|| net::send(server, &bytes, SendFlags::NOSIGNAL))?;
    }
    Ok(())
}

fn pass_answers(server: &OwnedFd, mut port: &UnixStream) {
    let mut buffer = vec![0; RELAYED_MESSAGE_BYTES_MAX];
    while let Ok(length @ 1..) = retry_on_intr(|| rustix::io::read(server, &mut buffer)) {
        if port.write_all(&encode(&ToGuest::Answer(buffer[..length].to_vec()))).is_err() {
            return;
        }
    }
}
