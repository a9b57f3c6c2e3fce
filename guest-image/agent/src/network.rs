//! The guest's interfaces, and the relay to servers that listen only on loopback.
//!
//! The guest gets an address and no route: it can answer the controller and reach nothing.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

use crate::background::Task;
use crate::protocol::GUEST_ADDRESS;

pub fn bring_up() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as u16, sa_data: [0; 14] };
    // In a `sockaddr_in` the address follows two bytes of port.
    address.sa_data[2..6]
        .copy_from_slice(&GUEST_ADDRESS.octets().map(|octet| octet as libc::c_char));
    configure(&socket, "eth0", libc::SIOCSIFADDR, |request| request.ifr_ifru.ifru_addr = address)?;
    for interface in ["lo", "eth0"] {
        configure(&socket, interface, libc::SIOCSIFFLAGS, |request| {
            request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        })?;
    }
    Ok(())
}

fn configure(
    socket: &UdpSocket,
    interface: &str,
    operation: libc::c_ulong,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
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
            let _ = listener.accept().and_then(|(outer, _)| relay(outer, port));
        }
        Duration::ZERO
    })))
}

fn relay(outer: TcpStream, port: u16) -> io::Result<()> {
    let inner = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((std::net::Ipv6Addr::LOCALHOST, port)))?;
    for (mut from, mut to) in [(outer.try_clone()?, inner.try_clone()?), (inner, outer)] {
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}
