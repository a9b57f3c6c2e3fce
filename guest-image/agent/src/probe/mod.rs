//! The program that `crashfarm probe` runs in a guest. It writes a file in one way, and can say
//! what the file holds after a crash.
//!
//! ```text
//! prepare                      make the files
//! time METHOD PATTERN MICROS   write for that long; print the operations and the microseconds
//! serve METHOD PATTERN         write each KEY VALUE line of the input as a record; answer `ok`
//! dump                         print the records that are whole
//! crowd PATTERN                grow a file, fill the disk, write the file twice; print how many
//!                              of those writes succeeded
//! ```

mod crowd;
mod records;
mod writer;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use writer::Writer;

/// The name by which the crashfarm binary becomes this program.
pub const NAME: &str = "probe-writer";
/// The volume that it works on.
const ROOT: &str = "/data";

/// How a program tries to make its writes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Fdatasync,
    Fsync,
    ODsync,
    OSync,
    SyncFileRange,
    ODirect,
    None,
}

/// What one operation writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// So many writes of so many KiB, one after the other, over blocks that were written before.
    Overwrite { writes: usize, kib: usize },
    /// The file is made 8 KiB longer, and then those 8 KiB are written.
    Grow(Growth),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// By writing zeroes.
    Write,
    Fallocate,
    Ftruncate,
}

impl Method {
    pub const NAMED: [(&str, Method); 7] = [
        ("fdatasync", Method::Fdatasync),
        ("fsync", Method::Fsync),
        ("O_DSYNC", Method::ODsync),
        ("O_SYNC", Method::OSync),
        ("sync_file_range", Method::SyncFileRange),
        ("O_DIRECT", Method::ODirect),
        ("none", Method::None),
    ];
}

impl Pattern {
    pub const NAMED: [(&str, Pattern); 9] = [
        ("1x8k", Pattern::Overwrite { writes: 1, kib: 8 }),
        ("1x16k", Pattern::Overwrite { writes: 1, kib: 16 }),
        ("2x8k", Pattern::Overwrite { writes: 2, kib: 8 }),
        ("4x4k", Pattern::Overwrite { writes: 4, kib: 4 }),
        ("8x2k", Pattern::Overwrite { writes: 8, kib: 2 }),
        ("16x1k", Pattern::Overwrite { writes: 16, kib: 1 }),
        ("write", Pattern::Grow(Growth::Write)),
        ("fallocate", Pattern::Grow(Growth::Fallocate)),
        ("ftruncate", Pattern::Grow(Growth::Ftruncate)),
    ];
}

pub fn main(arguments: &[String]) -> ExitCode {
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let Err(error) = act(&arguments) else { return ExitCode::SUCCESS };
    eprintln!("{NAME}: {error:#}");
    ExitCode::FAILURE
}

fn act(arguments: &[&str]) -> Result<()> {
    // Called by this name on a host, it would fill a real disk.
    let volume = crate::protocol::volume_serial(0);
    ensure!(crate::guest::boot::disks()?.contains_key(&volume), "this runs only in a guest");
    let open = |method, pattern| {
        Writer::open(named(&Method::NAMED, method)?, named(&Pattern::NAMED, pattern)?)
    };
    match *arguments {
        ["prepare"] => writer::prepare(),
        ["time", method, pattern, micros] => {
            time(open(method, pattern)?, Duration::from_micros(micros.parse()?))
        }
        ["serve", method, pattern] => records::serve(open(method, pattern)?),
        ["dump"] => records::dump(),
        ["crowd", pattern] => crowd::crowd(named(&Pattern::NAMED, pattern)?),
        _ => bail!("unknown arguments: {arguments:?}"),
    }
}

fn named<T: Copy>(all: &[(&str, T)], wanted: &str) -> Result<T> {
    let found = all.iter().find(|(name, _)| *name == wanted);
    found.map(|&(_, value)| value).with_context(|| format!("unknown name: {wanted}"))
}

/// Does at least one operation, and prints nothing until the clock has stopped.
fn time(mut writer: Writer, length: Duration) -> Result<()> {
    writer.record().fill(b'x');
    let (mut ops, mut spent) = (0u64, Duration::ZERO);
    while ops == 0 || spent < length {
        writer.rewind()?;
        let began = Instant::now();
        loop {
            writer.write()?;
            ops += 1;
            if writer.is_at_end() || spent + began.elapsed() >= length {
                break;
            }
        }
        spent += began.elapsed();
    }
    println!("{ops} {}", spent.as_micros());
    Ok(())
}
