//! The NBD server over a recorder, driven by a client that we did not write: libnbd.
//!
//! Needs the Debian packages libnbd-bin and python3-libnbd.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crashfarm_config::settings::Volume;
use crashfarm_core::{DiskRecording, Event, Image, Position, Sectors, Seed, Volumes};
use crashfarm_machine::disk::nbd::{Device, Flushing, Refusal};
use crashfarm_machine::disk::{Counts, IoFaultHook, PendingRequest, Recorder, nbd};
use parking_lot::Mutex;
use rand::RngExt;
use tempfile::TempDir;

const SIZE_BYTES: u64 = 4 << 20;

/// Comes before each script. `connect` takes the names and values of libnbd's setters.
const PRELUDE: &str = "
import nbd, random, sys
SIZE = 4 << 20
def connect(**options):
    h = nbd.NBD()
    for name, value in options.items():
        getattr(h, 'set_' + name)(value)
    h.connect_unix(sys.argv[1])
    return h
def error(call, *arguments):
    try:
        call(*arguments)
    except nbd.Error as refusal:
        return refusal.errno
";

struct Disk {
    dir: TempDir,
    recorder: Arc<Recorder>,
    /// If set, a flush is held until the client reads, so that no test depends on the clock.
    holds_flushes: bool,
    release: Mutex<Option<std::sync::mpsc::Sender<()>>>,
}

impl Device for Disk {
    fn size_bytes(&self) -> u64 {
        SIZE_BYTES
    }

    fn read(&self, sectors: Sectors) -> Result<Vec<u8>, Refusal> {
        self.release.lock().take();
        self.recorder.read(0, sectors)
    }

    fn write(&self, sectors: Sectors, bytes: Option<&[u8]>) -> Result<(), Refusal> {
        self.recorder.write(0, sectors, bytes)
    }

    fn flush(&self) -> Result<Flushing, Refusal> {
        let flushing = self.recorder.flush(0)?;
        if !self.holds_flushes {
            return Ok(flushing);
        }
        let (release, released) = std::sync::mpsc::channel();
        *self.release.lock() = Some(release);
        let finish = move || {
            let _ = released.recv_timeout(Duration::from_secs(60));
            (flushing.finish)()
        };
        Ok(Flushing { hold: Duration::from_micros(1), finish: Box::new(finish) })
    }
}

impl Disk {
    fn new() -> Disk {
        let (dir, blank) =
            (tempfile::tempdir().unwrap(), Volumes::Disks(vec![Image::zeroes(SIZE_BYTES)]));
        let recorder = Recorder::new(vec![Volume::default()], blank, dir.path()).unwrap();
        Disk { dir, recorder, holds_flushes: false, release: Mutex::default() }
    }

    fn socket(&self) -> PathBuf {
        self.dir.path().join("socket")
    }

    fn uri(&self) -> String {
        format!("nbd+unix:///?socket={}", self.socket().display())
    }

    /// Serves a client, which must succeed, and returns what it printed.
    fn serve(&self, client: &[&str]) -> Vec<u8> {
        let (listener, is_over) =
            (UnixListener::bind(self.socket()).unwrap(), AtomicBool::new(false));
        let output = std::thread::scope(|scope| {
            scope.spawn(|| {
                for stream in listener.incoming().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                    // A client may leave without a word.
                    scope.spawn(|| drop(nbd::serve(&stream.unwrap(), self)));
                }
            });
            let output = Command::new("timeout").arg("120").args(client).output();
            is_over.store(true, Ordering::SeqCst);
            UnixStream::connect(self.socket()).unwrap();
            output.unwrap()
        });
        std::fs::remove_file(self.socket()).unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Debian's module is for Debian's interpreter, whichever comes first on `PATH`.
    fn python(&self, script: &str) -> Vec<u8> {
        let script = format!("{PRELUDE}{script}");
        self.serve(&["/usr/bin/python3", "-I", "-c", &script, self.socket().to_str().unwrap()])
    }

    fn recording(&self) -> Arc<DiskRecording> {
        self.recorder.take().unwrap().as_block().unwrap().clone()
    }
}

fn content(recording: &DiskRecording) -> Vec<u8> {
    let image = &recording.final_images()[0];
    image.read(image.all()).unwrap()
}

fn timeline(recording: &DiskRecording) -> Vec<String> {
    let line = |(_, event): (Position, &Event)| match *event {
        Event::Write { sectors, payload, .. } => {
            let verb = if payload.is_some() { "write" } else { "zero" };
            format!("{verb} {}..{}", sectors.first, sectors.end)
        }
        Event::Flush { arrived, .. } => format!("flush from {}", arrived.0),
        Event::Failed { kind, .. } => format!("failed {kind}"),
        ref other => format!("{other:?}"),
    };
    recording.events().map(line).collect()
}

#[test]
fn nbdinfo_sees_what_is_offered_and_no_more() {
    let disk = Disk::new();
    let listed = disk.serve(&["nbdinfo", "--list", "--json", &disk.uri()]);
    let info: serde_json::Value = serde_json::from_slice(&listed).unwrap();
    assert_eq!(info["protocol"], "newstyle-fixed");
    let [export] = &info["exports"].as_array().unwrap()[..] else { panic!("{info}") };
    assert_eq!(export["export-size"], SIZE_BYTES);
    assert_eq!(export["block_size_minimum"], 512);
    for offered in ["can_flush", "can_trim", "can_zero"] {
        assert_eq!(export[offered], true, "{offered}");
    }
    for withheld in ["can_fua", "can_multi_conn", "can_cache", "is_read_only"] {
        assert_eq!(export[withheld], false, "{withheld}");
    }
}

#[test]
fn every_handshake_leads_to_the_same_disk() {
    let disk = Disk::new();
    disk.python(
        "
for flags in range(4):
    h = connect(handshake_flags=flags, export_name='name %d' % flags, full_info=True)
    assert h.get_protocol() == ('newstyle-fixed' if flags & 1 else 'newstyle')
    assert h.get_size() == SIZE and not h.get_structured_replies_negotiated()
    h.pwrite(bytes([flags + 1]) * 512, flags * 512)
    h.shutdown()

h = connect(opt_mode=True)
h.opt_info()
assert h.get_size() == SIZE
h.opt_abort()

h = connect(opt_mode=True)
assert h.opt_list(lambda name, description: 0) == 1
assert error(h.opt_list_meta_context, lambda name: 0)
h.opt_go()
assert h.pread(2048, 0)[::512] == bytes([1, 2, 3, 4])
",
    );
    assert_eq!(
        timeline(&disk.recording()),
        ["write 0..1", "write 1..2", "write 2..3", "write 3..4"]
    );
}

#[test]
fn nbdcopy_gets_back_what_it_wrote() {
    let (disk, mut bytes) = (Disk::new(), vec![0_u8; SIZE_BYTES as usize]);
    Seed(1).rng("bytes").fill(&mut bytes[1 << 20..3 << 20]);
    let file = disk.dir.path().join("source");
    std::fs::write(&file, &bytes).unwrap();
    disk.serve(&["nbdcopy", "--flush", file.to_str().unwrap(), &disk.uri()]);
    assert!(disk.serve(&["nbdcopy", &disk.uri(), "-"]) == bytes);
    let recording = disk.recording();
    assert!(content(&recording) == bytes);
    assert!(recording.volume_logs()[0].unflushed(recording.last_cut()).is_empty());
}

#[test]
fn writes_trims_and_zeroes_overlap_as_on_a_plain_array() {
    let disk = Disk::new();
    disk.recorder.hold_flushes(1);
    let model = disk.python(
        "
h, model, rng = connect(), bytearray(SIZE), random.Random(1)
for _ in range(300):
    at, length, choice = rng.randrange(1000) * 512, rng.randrange(1, 300) * 512, rng.randrange(8)
    if choice < 3:
        model[at:at + length] = rng.randbytes(length)
        h.pwrite(model[at:at + length], at)
    elif choice < 5:
        model[at:at + length] = bytes(length)
        h.trim(length, at) if choice == 3 else h.zero(length, at, rng.choice([0, nbd.CMD_FLAG_NO_HOLE]))
    elif choice == 5:
        h.flush()
    else:
        assert h.pread(length, at) == model[at:at + length]
sys.stdout.buffer.write(model)
",
    );
    assert!(content(&disk.recording()) == model);
}

#[test]
fn a_held_flush_does_not_cover_the_writes_that_overtake_it() {
    let disk = Disk { holds_flushes: true, ..Disk::new() };
    disk.python(
        "
h = connect()
h.pwrite(b'a' * 512, 0)
flush = h.aio_flush()
h.pwrite(b'b' * 512, 512)
h.trim(512, 1024)
assert not h.aio_command_completed(flush)
h.pread(512, 0)
while not h.aio_command_completed(flush):
    h.poll(-1)
",
    );
    let recording = disk.recording();
    assert_eq!(timeline(&recording), ["write 0..1", "write 1..2", "zero 2..3", "flush from 1"]);
    let unflushed = |cut| recording.volume_logs()[0].unflushed(Position(cut));
    assert_eq!([unflushed(3), unflushed(4)], [0..3, 1..3]);
}

#[test]
fn a_wrong_request_is_refused_and_changes_nothing() {
    let disk = Disk::new();
    disk.python(
        "
h = connect(strict_mode=0)
assert error(h.pwrite, b'x' * 1024, SIZE - 512) == 'ENOSPC'
assert error(h.zero, 512, SIZE) == 'ENOSPC'
assert error(h.pread, 512, SIZE) == 'EINVAL'
assert error(h.trim, 512, SIZE) == 'EINVAL'
assert error(h.pread, 512, 2**64 - 512) == 'EINVAL'
assert error(h.pread, 33 << 20, 0) == 'EINVAL'
assert error(h.pwrite, b'x' * 512, 1) == 'EINVAL'
assert error(h.pwrite, b'x' * 100, 0) == 'EINVAL'
assert error(h.pwrite, b'x' * 512, 0, nbd.CMD_FLAG_FUA) == 'EINVAL'
assert error(h.cache, 512, 0) == 'EINVAL'
h.pwrite(b'y' * 512, SIZE - 512)
",
    );
    assert_eq!(timeline(&disk.recording()), ["write 8191..8192"]);
}

/// Fails every flush, and whatever begins at sector 1.
struct BadDisk;

impl IoFaultHook for BadDisk {
    fn fails(&self, _: Counts, attempt: &PendingRequest) -> bool {
        attempt.sectors.is_none_or(|sectors| sectors.first == 1)
    }
}

#[test]
fn a_failed_request_is_an_io_error_and_has_no_effect() {
    let disk = Disk::new();
    disk.recorder.add_fault_hook(Arc::new(BadDisk));
    disk.python(
        "
h = connect()
h.pwrite(b'a' * 1024, 0)
assert error(h.pwrite, b'b' * 512, 512) == 'EIO'
assert error(h.pread, 512, 512) == 'EIO'
assert error(h.flush) == 'EIO'
assert h.pread(1024, 0) == b'a' * 1024
",
    );
    let recording = disk.recording();
    assert_eq!(timeline(&recording), ["write 0..2", "failed write", "failed read", "failed flush"]);
    assert_eq!(recording.volume_logs()[0].unflushed(recording.last_cut()), 0..1);
}

#[test]
fn reads_that_keep_failing_do_not_fill_the_timeline() {
    let disk = Disk::new();
    disk.recorder.add_fault_hook(Arc::new(BadDisk));
    disk.python(
        "
h = connect()
assert all(error(h.pread, 512, 512) == 'EIO' for _ in range(1500))
assert error(h.flush) == 'EIO'
",
    );
    assert_eq!(timeline(&disk.recording())[999..], ["failed read", "failed flush"]);
}

#[test]
fn a_frozen_disk_answers_nothing() {
    let disk = Disk::new();
    disk.recorder.freeze();
    // Requests are taken in order, and a wrong one is refused without asking the disk.
    disk.python(
        "
h = connect(strict_mode=0)
silent = [h.aio_zero(512, 0), h.aio_flush(), h.aio_pread(nbd.Buffer(512), 0)]
assert error(h.pread, 512, SIZE) == 'EINVAL'
assert not any(h.aio_command_completed(cookie) for cookie in silent)
",
    );
    assert_eq!(timeline(&disk.recording()), ["Mark(Frozen)"]);
}
