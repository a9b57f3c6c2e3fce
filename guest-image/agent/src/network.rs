//! The machine's interfaces, and the relay to servers that listen on its loopback.
//!
//! A guest gets an address and no route: it can answer the controller and reach nothing. A sandbox
//! has only its loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

use crate::background::Task;
use crate::posix::PosixVolumes;
use crate::protocol::{ANY_PORT, GUEST_ADDRESS};

const RELAY_BUFFER_BYTES: usize = 64 << 10;
/// The controller names the port at once. A connection that does not holds up the others this long.
const PORT_TIMEOUT: Duration = Duration::from_secs(20);

pub fn bring_up(interface: &str) -> io::Result<()> {
    configure(interface, libc::SIOCSIFFLAGS, |request| {
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
    })
}

pub fn bring_up_with_address(interface: &str, ip: Ipv4Addr) -> io::Result<()> {
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as u16, sa_data: [0; 14] };
    // In a `sockaddr_in` the address follows two bytes of port.
    address.sa_data[2..6].copy_from_slice(&ip.octets().map(|octet| octet as libc::c_char));
    configure(interface, libc::SIOCSIFADDR, |request| request.ifr_ifru.ifru_addr = address)?;
    bring_up(interface)
}

fn configure(
    interface: &str,
    operation: libc::c_ulong,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: an `ifreq` is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *slot = byte as libc::c_char;
    }
    fill(&mut request);
    // SAFETY: both operations that we use read one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), operation, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Relays the guest's outer address to `localhost:port`, unless the server has taken it already.
pub fn expose(port: u16) -> Result<Option<Task>> {
    let listener = match TcpListener::bind((GUEST_ADDRESS, port)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(None),
        bound => bound?,
    };
    let timeout = Duration::from_millis(50).try_into()?;
    Ok(Some(Task::repeat(move || {
        let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
        if poll(&mut waiting, Some(&timeout)) == Ok(1) {
            // A connection that cannot be relayed is dropped, as the server itself would.
            let _ = listener
                .accept()
                .and_then(|(outer, _)| relay(outer, port, PosixVolumes::default()));
        }
        Duration::ZERO
    })))
}

/// Relays each connection that `listener` gets to `localhost:port`, for as long as the agent lives.
pub fn relay_all(listener: TcpListener, port: u16, volumes: PosixVolumes) {
    std::thread::spawn(move || {
        for outer in listener.incoming().flatten() {
            let _ = relay(outer, port, volumes.clone());
        }
    });
}

fn relay(mut outer: TcpStream, port: u16, volumes: PosixVolumes) -> io::Result<()> {
    let port = if port == ANY_PORT { read_port(&mut outer)? } else { port };
    let inner = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))
        .or_else(|error| match is_guest(&outer) {
            true => TcpStream::connect((GUEST_ADDRESS, port)),
            false => Err(error),
        })?;
    copy(outer.try_clone()?, inner.try_clone()?, || {})?;
    copy(inner, outer, move || volumes.push_mappings())
}

/// Whether a connection came in at a guest's outer address, on which a server may listen too.
fn is_guest(outer: &TcpStream) -> bool {
    outer.local_addr().is_ok_and(|address| address.ip() == GUEST_ADDRESS)
}

fn read_port(outer: &mut TcpStream) -> io::Result<u16> {
    let mut port = [0; 2];
    outer.set_read_timeout(Some(PORT_TIMEOUT))?;
    outer.read_exact(&mut port)?;
    outer.set_read_timeout(None).map(|()| u16::from_be_bytes(port))
}

/// Copies one direction of a connection, on a thread of its own.
fn copy(
    mut from: TcpStream,
    mut to: TcpStream,
    before_sending: impl Fn() + Send + 'static,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    std::thread::spawn(move || {
        let mut buffer = vec![0; RELAY_BUFFER_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            before_sending();
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
