//! The sockets under the HTTP client. They lead only to the target, whatever a URL says, and their
//! timeouts allow for a busy host.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use crashfarm_machine::{Deadline, ServerPort};
use parking_lot::Mutex;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Error, Timeout};

/// Opens connections to one server.
#[derive(Clone)]
pub struct TargetConnector {
    pub port: ServerPort,
    /// That of the request which is under way.
    pub deadline: Arc<Mutex<Option<Deadline>>>,
}

#[derive(Debug)]
pub struct TargetSocket {
    connector: TargetConnector,
    socket: TcpStream,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for TargetConnector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.port.fmt(f)
    }
}

impl Connector for TargetConnector {
    type Out = TargetSocket;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<TargetSocket>, Error> {
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(TargetSocket { connector: self.clone(), socket: self.port.connect()?, buffers }))
    }
}

impl TargetSocket {
    /// Does one read or write, and waits for it until the deadline has passed.
    fn in_time(
        &mut self,
        mut transfer: impl FnMut(&mut TcpStream, &mut LazyBuffers) -> io::Result<usize>,
    ) -> Result<usize, Error> {
        loop {
            let left = self.connector.deadline.lock().as_ref().and_then(Deadline::remaining);
            let left = left.ok_or(Error::Timeout(Timeout::Global))?;
            self.socket.set_read_timeout(Some(left))?;
            self.socket.set_write_timeout(Some(left))?;
            match transfer(&mut self.socket, &mut self.buffers) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                done => return Ok(done?),
            }
        }
    }
}

impl Transport for TargetSocket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        let mut sent = 0;
        while sent < amount {
            sent +=
                self.in_time(|socket, buffers| socket.write(&buffers.output()[sent..amount]))?;
        }
        Ok(())
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        let amount = self.in_time(|socket, buffers| socket.read(buffers.input_append_buf()))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// An idle connection is of use only while the server has neither closed it nor sent anything.
    fn is_open(&mut self) -> bool {
        let peeked = self.socket.set_nonblocking(true).and_then(|()| self.socket.peek(&mut [0]));
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            && self.socket.set_nonblocking(false).is_ok()
    }
}
