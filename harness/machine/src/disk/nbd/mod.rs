//! A server for the Network Block Device protocol: fixed newstyle, simple replies, one export.
//!
//! Requests take effect in the order of their arrival, and each is answered only after the device
//! has seen it. Only a held flush is overtaken by later requests.

mod handshake;

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crashfarm_core::Sectors;
use parking_lot::Mutex;

const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const PAYLOAD_BYTES_MAX: u32 = 32 << 20;

const CMD_READ: u16 = 0;
const CMD_WRITE: u16 = 1;
const CMD_DISCONNECT: u16 = 2;
const CMD_FLUSH: u16 = 3;
const CMD_TRIM: u16 = 4;
const CMD_WRITE_ZEROES: u16 = 6;
const CMD_FLAG_NO_HOLE: u16 = 1 << 1;

const EIO: u32 = 5;
const EINVAL: u32 = 22;
const ENOSPC: u32 = 28;

/// A disk that the server exports.
pub trait Device: Sync {
    fn size_bytes(&self) -> u64;
    fn read(&self, sectors: Sectors) -> Result<Vec<u8>, Refusal>;
    /// Writes these sectors. Without `bytes`, it writes zeroes.
    fn write(&self, sectors: Sectors, bytes: Option<&[u8]>) -> Result<(), Refusal>;
    fn flush(&self) -> Result<Flushing, Refusal>;
}

/// A flush that has arrived. It takes effect when `finish` is called, after `hold`.
pub struct Flushing {
    pub hold: Duration,
    pub finish: Box<dyn FnOnce() -> Result<(), Refusal> + Send>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The client gets an I/O error.
    Error,
    /// The client gets no answer: the disk has lost power.
    Silence,
}

struct Request {
    flags: u16,
    command: u16,
    cookie: u64,
    offset: u64,
    length: u32,
}

/// Serves one client until it disconnects.
pub fn serve(stream: &UnixStream, device: &dyn Device) -> io::Result<()> {
    let mut input = BufReader::with_capacity(128 << 10, stream);
    if !handshake::negotiate(&mut input, stream, device.size_bytes())? {
        return Ok(());
    }
    let replies = &Replies(Mutex::new(stream));
    std::thread::scope(|scope| {
        loop {
            let request = Request::read(&mut input)?;
            let mut payload = Vec::new();
            if request.command == CMD_WRITE {
                check(request.length <= PAYLOAD_BYTES_MAX, "a write is too long")?;
                payload.resize(request.length as usize, 0);
                input.read_exact(&mut payload)?;
            }
            let cookie = request.cookie;
            let nothing = |result: Result<(), Refusal>| result.map(|()| Vec::new());
            let outcome = match (request.command, request.sectors(device.size_bytes())) {
                (CMD_DISCONNECT, _) => return Ok(()),
                (_, Err(code)) => {
                    replies.send(cookie, code, &[])?;
                    continue;
                }
                (CMD_FLUSH, _) => match device.flush() {
                    Ok(Flushing { hold, finish }) if !hold.is_zero() => {
                        scope.spawn(move || {
                            std::thread::sleep(hold);
                            replies.answer(cookie, nothing(finish()))
                        });
                        continue;
                    }
                    flushing => nothing(flushing.and_then(|flushing| (flushing.finish)())),
                },
                (_, Ok(sectors)) if sectors.count() == 0 => Ok(Vec::new()),
                (CMD_READ, Ok(sectors)) => device.read(sectors),
                (CMD_WRITE, Ok(sectors)) => nothing(device.write(sectors, Some(&payload))),
                (_, Ok(sectors)) => nothing(device.write(sectors, None)),
            };
            replies.answer(cookie, outcome)?;
        }
    })
}

impl Request {
    fn read(input: &mut impl Read) -> io::Result<Request> {
        check(u32::from_be_bytes(take(input)?) == REQUEST_MAGIC, "a request has the wrong magic")?;
        Ok(Request {
            flags: u16::from_be_bytes(take(input)?),
            command: u16::from_be_bytes(take(input)?),
            cookie: u64::from_be_bytes(take(input)?),
            offset: u64::from_be_bytes(take(input)?),
            length: u32::from_be_bytes(take(input)?),
        })
    }

    /// Returns the sectors that the request names, or the error code if it is not valid.
    fn sectors(&self, size_bytes: u64) -> Result<Sectors, u32> {
        let (flags_allowed, past_end) = match self.command {
            CMD_READ if self.length > PAYLOAD_BYTES_MAX => return Err(EINVAL),
            CMD_READ | CMD_TRIM | CMD_FLUSH => (0, EINVAL),
            CMD_WRITE => (0, ENOSPC),
            CMD_WRITE_ZEROES => (CMD_FLAG_NO_HOLE, ENOSPC),
            _ => return Err(EINVAL),
        };
        // Forced unit access is not offered, and ignoring its flag would break a promise.
        if self.flags & !flags_allowed != 0 {
            return Err(EINVAL);
        }
        let sectors = Sectors::from_bytes(self.offset, self.length.into()).ok_or(EINVAL)?;
        if sectors.bytes().end > size_bytes { Err(past_end) } else { Ok(sectors) }
    }
}

struct Replies<'a>(Mutex<&'a UnixStream>);

impl Replies<'_> {
    fn answer(&self, cookie: u64, outcome: Result<Vec<u8>, Refusal>) -> io::Result<()> {
        match outcome {
            Ok(bytes) => self.send(cookie, 0, &bytes),
            Err(Refusal::Error) => self.send(cookie, EIO, &[]),
            Err(Refusal::Silence) => Ok(()),
        }
    }

    fn send(&self, cookie: u64, code: u32, bytes: &[u8]) -> io::Result<()> {
        let reply =
            [&REPLY_MAGIC.to_be_bytes()[..], &code.to_be_bytes(), &cookie.to_be_bytes(), bytes];
        self.0.lock().write_all(&reply.concat())
    }
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn check(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, otherwise)) }
}
