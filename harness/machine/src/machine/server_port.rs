//! Reaching a server of a command target, through the agent's relay.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::Result;
use crashfarm_agent::protocol::{ANY_PORT, Request};

use super::session::Session;

/// A TCP port within a machine.
#[derive(Clone, Copy, Debug)]
pub struct ServerPort {
    relay: SocketAddr,
    pub number: u16,
}

impl ServerPort {
    pub fn of(session: &Session, number: u16) -> Result<ServerPort> {
        session.call("reaching the server's port", Request::Expose { port: ANY_PORT })?;
        Ok(ServerPort { relay: session.address()?, number })
    }

    /// This succeeds even if no server listens. The connection then ends with no answer.
    pub fn connect(self) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect(self.relay)?;
        socket.set_nodelay(true)?;
        socket.write_all(&self.number.to_be_bytes()).map(|()| socket)
    }
}
