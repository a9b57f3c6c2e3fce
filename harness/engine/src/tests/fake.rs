//! A machine with no processor: a thread that speaks the agent's protocol, and plays a tiny store.
//!
//! The store keeps one `KEY VALUE` record a sector, of its disk or of the file `log` on a posix volume,
//! and cuts a longer one short.
//! The command that takes its writes names how:
//! `synced` flushes each, `unflushed` only writes it, `cached` holds it until a `sync`, and
//! `forgetful` changes no file. The other commands are `start`, `dump` and `check`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use crashfarm_agent::protocol::{
    self, Answer, Call, CallId, Exit, Message, Notice, Refusal, Request, Stream, VolumeUsage,
};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Cpu, Volume};
use crashfarm_core::{Action, Entry, Inode, SECTOR_BYTES, Sectors, SyncScope};
use crashfarm_image::{Key, RootImage, RootSpec};
use crashfarm_machine::disk::{Calling, PosixVolumes, Recorder, nbd};
use crashfarm_machine::{Agent, Backend, Machine, MachineKind, MachineSpec, Starvation};
use parking_lot::Mutex;

const FIRST_RECORD_SECTOR: u64 = 8;

/// What the machine is about to do, for a test to decide whether that goes wrong.
pub struct Situation<'a> {
    /// A command, or `mount`, or `write`.
    pub action: &'a str,
    /// Whether the disk already held records when it was mounted, and the boot is a new one.
    pub is_after_crash: bool,
    /// How many records the disk held when it was mounted.
    pub mounted_records: usize,
    /// How many records the store holds.
    pub records: usize,
    /// Whether the machine has served an earlier session.
    pub is_warm: bool,
    pub is_posix: bool,
    pub cpu: Cpu,
}

#[derive(Clone, Copy)]
pub enum Mishap {
    /// The action fails, and both it and the kernel's log say this.
    Fail(&'static str),
    /// The action succeeds, and prints this in place of its output.
    Print(&'static str),
    /// A write is acknowledged with no flush.
    SkipFlush,
    /// The action never ends.
    Hang,
    /// The machine dies.
    Die,
}

type Script = Arc<dyn Fn(&Situation<'_>) -> Option<Mishap> + Send + Sync>;
type Disks = Arc<Mutex<Option<Arc<Recorder>>>>;

pub struct FakeBackend(pub Script);

impl Backend for FakeBackend {
    fn kind(&self) -> Option<MachineKind> {
        None
    }

    fn build_root(&self, _: &RootSpec) -> Result<RootImage> {
        Ok(RootImage { path: "/".into(), ..RootImage::default() })
    }

    fn format(&self, volume: &Volume, path: &Path) -> Result<()> {
        Ok(File::create(path)?.set_len(volume.disk_bytes())?)
    }

    fn add_to_key(&self, key: Key, _: &Volume) -> Result<Key> {
        Ok(key)
    }

    fn start(&self, spec: &MachineSpec, _: &Cancel) -> Result<Arc<dyn Machine>> {
        let ((ours, theirs), disks) = (UnixStream::pair()?, Disks::default());
        let (script, cpu, session) = (self.0.clone(), spec.cpu, FakeSession::default());
        let agent = FakeAgent {
            line: theirs.try_clone()?,
            disks: disks.clone(),
            script,
            cpu,
            sessions: 0,
            session,
        };
        std::thread::spawn(move || agent.serve());
        Ok(Arc::new(FakeMachine {
            agent: Agent::connect(ours, Starvation::none())?,
            theirs,
            disks,
            cpu,
        }))
    }
}

struct FakeMachine {
    agent: Arc<Agent>,
    theirs: UnixStream,
    disks: Disks,
    cpu: Cpu,
}

impl Machine for FakeMachine {
    fn agent(&self) -> &Arc<Agent> {
        &self.agent
    }

    fn attach(&self, disks: Option<Arc<Recorder>>) {
        *self.disks.lock() = disks;
    }

    fn address(&self) -> Option<SocketAddr> {
        None
    }

    fn kill(&self) {
        let _ = self.theirs.shutdown(Shutdown::Both);
    }

    fn reset(&self) -> Result<()> {
        self.kill();
        Ok(())
    }

    fn diagnostics(&self) -> String {
        "\nthe fake machine has ended".to_owned()
    }

    fn may_lack_instruction(&self, log: &str) -> bool {
        self.cpu == Cpu::Basic && log.contains("illegal instruction")
    }
}

impl Drop for FakeMachine {
    fn drop(&mut self) {
        self.kill();
    }
}

struct FakeAgent {
    line: UnixStream,
    disks: Disks,
    script: Script,
    cpu: Cpu,
    sessions: u32,
    session: FakeSession,
}

#[derive(Default)]
struct FakeSession {
    is_after_crash: bool,
    mounted_records: usize,
    records: Vec<String>,
    /// How many of the records have been sent to the disk.
    written: usize,
    has_changed: bool,
    /// While the disk is being filled, how many more records fit.
    room: Option<u64>,
    /// The command of each process that takes writes.
    writers: BTreeMap<CallId, String>,
    /// Whether it has been told to make the syncs that the store lacks.
    forces_syncs: bool,
    kernel_log: String,
}

fn sector(record: usize) -> Sectors {
    let first = FIRST_RECORD_SECTOR + record as u64;
    Sectors { first, end: first + 1 }
}

/// The volume that holds the records.
struct Medium(Arc<Recorder>);

impl Medium {
    /// What calls on it, and its file if that exists. `None` for a disk.
    fn log(&self) -> Option<(Calling, Option<Inode>)> {
        let tree = PosixVolumes::of(&self.0)?.tree(0).unwrap();
        Some((
            Calling { recorder: self.0.clone(), volume: 0, caller: None, write_bytes: None },
            tree.lookup(Inode::ROOT, b"log"),
        ))
    }

    fn read(&self, record: usize) -> Vec<u8> {
        let read = |calling: &Calling, log| {
            calling.read(log, record as u64 * SECTOR_BYTES, SECTOR_BYTES as usize)
        };
        match self.log() {
            Some((calling, log)) => {
                log.and_then(|log| read(&calling, log).ok()).unwrap_or_default()
            }
            None => self.0.read(0, sector(record)).unwrap_or_default(),
        }
    }

    fn write(&self, record: usize, bytes: &[u8]) -> Result<(), nbd::Refusal> {
        let Some((calling, log)) = self.log() else {
            return self.0.write(0, sector(record), Some(bytes));
        };
        let log = log.unwrap_or_else(|| {
            let at = Some(Entry { folder: Inode::ROOT, name: b"log"[..].into() });
            let create = Action::Create { at, mode: 0o100_644, link_target: None };
            let log = calling.change(|tree| Ok((tree.next_inode(), create))).unwrap();
            self.sync(Inode::ROOT).map_or(log, |()| log)
        });
        calling
            .write(log, record as u64 * SECTOR_BYTES, bytes, false)
            .map(drop)
            .or(Err(nbd::Refusal::Error))
    }

    fn sync(&self, inode: Inode) -> Result<(), nbd::Refusal> {
        let syncing = self.log().unwrap().0.begin_sync(inode, SyncScope::Inode);
        syncing.and_then(|it| it.finish()).or(Err(nbd::Refusal::Error))
    }

    fn flush(&self) -> Result<(), nbd::Refusal> {
        match self.log() {
            Some((_, log)) => log.map_or(Ok(()), |log| self.sync(log)),
            None => (self.0.flush(0)?.finish)(),
        }
    }
}

impl FakeAgent {
    fn serve(mut self) {
        while let Ok(Call { id, request }) = protocol::decode(&mut &self.line) {
            let result = self.handle(id, request);
            self.send(Message::Reply { id, result });
        }
    }

    fn send(&self, message: Message) {
        let _ = (&self.line).write_all(&protocol::encode(&message));
    }

    fn print(&self, process: CallId, text: &str) {
        self.send(Message::Output {
            process,
            stream: Stream::Stdout,
            bytes: format!("{text}\n").into(),
        });
    }

    fn exit(&self, process: CallId, code: i32) {
        self.send(Message::Exit { process, status: Exit::Code(code) });
    }

    fn medium(&self) -> Medium {
        Medium(self.disks.lock().clone().expect("a session has volumes"))
    }

    fn mishap(&mut self, action: &str) -> Option<Mishap> {
        let FakeSession { is_after_crash, mounted_records, ref records, .. } = self.session;
        let (records, is_warm, cpu) = (records.len(), self.sessions > 1, self.cpu);
        let mishap = (self.script)(&Situation {
            action,
            is_after_crash,
            mounted_records,
            records,
            is_warm,
            is_posix: self.medium().log().is_some(),
            cpu,
        });
        match mishap {
            Some(Mishap::Fail(words)) => self.session.kernel_log += words,
            Some(Mishap::Die) => drop(self.line.shutdown(Shutdown::Both)),
            _ => {}
        }
        mishap
    }

    fn handle(&mut self, id: CallId, request: Request) -> Result<Answer, Refusal> {
        match request {
            Request::Open { is_new_boot, .. } => return self.mount(is_new_boot),
            Request::Spawn(spawn) if spawn.input => {
                self.session.writers.insert(id, spawn.argv[3].clone());
            }
            Request::Spawn(spawn) => self.run(id, &spawn.argv[3]),
            Request::Input { process, bytes } => {
                self.write(process, str::from_utf8(&bytes).unwrap())
            }
            Request::CloseInput { process } | Request::Signal { process, .. } => {
                self.session.writers.remove(&process);
                self.exit(process, 0)
            }
            Request::KillAll => {
                std::mem::take(&mut self.session.writers)
                    .into_keys()
                    .for_each(|it| self.exit(it, 137));
            }
            Request::Sync | Request::Close { .. } => drop(self.write_back(true)),
            Request::Fill { free_bytes, .. } => self.session.room = Some(free_bytes / SECTOR_BYTES),
            Request::FillFurther { free_bytes: 0, .. } => self.session.room = Some(0),
            Request::Unfill { .. } | Request::Grow { .. } => self.session.room = None,
            Request::CommitJournal { volume, .. } => {
                self.send(Message::Notice(Notice::JournalCommitted { volume, after_call: Some(0) }))
            }
            Request::ForceSyncs(_) => self.session.forces_syncs = true,
            Request::Layout { .. } => return Ok(Answer::Layout(Vec::new())),
            Request::Usage => {
                let has_changed = std::mem::take(&mut self.session.has_changed);
                let first = if has_changed { VolumeUsage::Changed } else { VolumeUsage::Unchanged };
                return Ok(Answer::Usage(vec![first, VolumeUsage::Empty]));
            }
            Request::Processes | Request::ChangedPaths => return Ok(Answer::Names(Vec::new())),
            Request::KernelLog => return Ok(Answer::Text(self.session.kernel_log.clone())),
            _ => {}
        }
        Ok(Answer::Done)
    }

    fn mount(&mut self, is_new_boot: bool) -> Result<Answer, Refusal> {
        let text = |bytes| String::from_utf8(bytes).unwrap().replace('\0', "");
        let sectors = (0..).map(|record| text(self.medium().read(record)));
        let records: Vec<String> = sectors.take_while(|record| !record.is_empty()).collect();
        let (is_after_crash, written) = (is_new_boot && !records.is_empty(), records.len());
        self.session = FakeSession {
            is_after_crash,
            mounted_records: written,
            records,
            written,
            ..FakeSession::default()
        };
        self.sessions += 1;
        match self.mishap("mount") {
            Some(Mishap::Fail(cause)) => Err(Refusal::Mount { volume: 0, cause: cause.to_owned() }),
            _ => Ok(Answer::Done),
        }
    }

    fn run(&mut self, process: CallId, command: &str) {
        let mishap = self.mishap(command);
        let (output, code) = match mishap {
            Some(Mishap::Fail(words)) => (words.to_owned(), 1),
            Some(Mishap::Print(output)) => (output.to_owned(), 0),
            Some(Mishap::Hang | Mishap::Die) => return,
            None if command == "start" => return,
            None if command == "dump" => {
                let records = self.session.records.iter();
                let latest: BTreeMap<_, _> =
                    records.map(|it| (it.split(' ').next(), &**it)).collect();
                (Vec::from_iter(latest.into_values()).join("\n"), 0)
            }
            None | Some(Mishap::SkipFlush) => (String::new(), 0),
        };
        self.print(process, &output);
        self.exit(process, code);
    }

    fn write(&mut self, process: CallId, line: &str) {
        let Some(style) = self.session.writers.get(&process).cloned() else { return };
        let style = match self.mishap("write") {
            Some(Mishap::SkipFlush) => "unflushed".to_owned(),
            Some(Mishap::Fail(_)) => return self.exit(process, 1),
            Some(Mishap::Print(answer)) => return self.print(process, answer),
            Some(Mishap::Hang | Mishap::Die) => return,
            None if self.session.room == Some(0) => {
                self.send(Message::Notice(Notice::OutOfSpace { volume: 0, is_refusal: true }));
                return self.print(process, "no: No space left on device");
            }
            None => style,
        };
        self.session.room = self.session.room.map(|room| room.saturating_sub(1));
        self.session.records.push(line.trim().chars().take(SECTOR_BYTES as usize).collect());
        self.session.has_changed = style != "forgetful";
        match if style == "cached" {
            Ok(())
        } else {
            self.write_back(style == "synced" || self.session.forces_syncs)
        } {
            Ok(()) => self.print(process, "ok"),
            Err(nbd::Refusal::Error) => self.print(process, "no: Input/output error"),
            // The power has gone, and the machine with it.
            Err(nbd::Refusal::Silence) => {}
        }
    }

    fn write_back(&mut self, flush: bool) -> Result<(), nbd::Refusal> {
        let medium = self.medium();
        while let Some(record) = self.session.records.get(self.session.written) {
            let bytes = format!("{record:\0<512}");
            medium.write(self.session.written, bytes.as_bytes())?;
            self.session.written += 1;
        }
        if flush { medium.flush() } else { Ok(()) }
    }
}
