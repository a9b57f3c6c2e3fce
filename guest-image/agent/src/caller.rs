//! Looking at a thread that is blocked in a file call, to learn later where the call was made.
//!
//! A snapshot may cross a slow line, so of the stack it keeps only the words that could be return
//! addresses or frame pointers. Many of those are stale. Unwinding tells which are not.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::arch::{ADDRESS_MASK, FILE_CALLS};
use crate::procfs::{Mapping, hex};
use crate::python::{Python, ScriptFrame};

/// The size of a slot of the stack.
pub const WORD_BYTES: usize = 8;

/// The start of an ELF file, which holds its headers and its build id.
pub const HEADER_BYTES: usize = 4096;

/// Enough for a standard library's frames, even if one of them holds a buffer of 8 KiB.
const STACK_BYTES_MAX: usize = 16 << 10;
const WORDS_KEPT_MAX: usize = 256;
const LAYOUTS_MAX: usize = 128;

/// How long to wait for a stack, before taking it that the look itself is blocked.
const LOOK_TIMEOUT: Duration = Duration::from_secs(1);

/// A request can arrive before its thread has gone to sleep. These are the pauses that it is given.
const PAUSE: Duration = Duration::from_micros(20);
const PAUSES_MAX: usize = 500;

/// What can be seen of a blocked thread.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub process_name: String,
    pub thread_name: String,
    /// `None` if the thread is not in a file call, or its memory cannot be read.
    pub stack: Option<Stack>,
}

/// The top of a thread's stack. Its slots are counted in words from the stack pointer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stack {
    /// How many bytes the thread's call is to write, if it is a `write` or a `pwrite`.
    pub write_bytes: Option<u64>,
    pub files: Vec<Arc<MappedFile>>,
    /// Where the thread will go on when its system call returns.
    pub next_instruction: CodeAddress,
    /// The slots that could be return addresses, in order.
    pub return_addresses: Vec<(u16, CodeAddress)>,
    /// The slots that could be frame pointers, in order, each with the slot that it points to.
    pub frame_pointers: Vec<(u16, u16)>,
    /// `None` unless the thread runs Python.
    pub script: Option<Box<ScriptFrame>>,
}

/// A place in a program or a library, wherever that was loaded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CodeAddress {
    /// An index into `Stack::files`.
    pub file: u16,
    /// In bytes from the start of the file.
    pub offset: u32,
}

/// A program or a library, as a process has it in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MappedFile {
    pub path: String,
    pub header_digest: u64,
}

/// The digest that tells one build of a file from another.
pub fn header_digest(header: &[u8; HEADER_BYTES]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(header)
}

/// Takes snapshots of the threads of one machine.
///
/// Stacks are read on a thread of their own. Reading a process's memory can wait for a lock or a
/// page that waits in turn for the FUSE server, and the server is waiting for the snapshot.
pub struct Snapshots {
    proc: PathBuf,
    questions: Sender<(u32, Process)>,
    answers: Receiver<Option<Stack>>,
    /// Whether the last look timed out, and has yet to answer.
    is_overdue: bool,
}

impl Snapshots {
    /// `proc` is where the machine's /proc can be read.
    pub fn new(proc: PathBuf) -> Snapshots {
        let (questions, asked) = mpsc::channel();
        let (answer, answers) = mpsc::channel();
        let of_reader = proc.clone();
        // If the thread does not start, the channels are closed and snapshots have no stacks.
        let _ = thread::Builder::new().name("stacks".to_owned()).spawn(move || {
            let mut reader = StackReader { proc: of_reader, ..StackReader::default() };
            asked.iter().try_for_each(|(thread, process)| answer.send(reader.read(thread, process)))
        });
        Snapshots { proc, questions, answers, is_overdue: false }
    }

    /// `None` if there is no such thread, as for the kernel's own writeback.
    pub fn take(&mut self, thread: u32) -> Option<Snapshot> {
        let (process, thread_name) = Process::of(&self.proc, thread)?;
        let process_name = process.name.clone();
        Some(Snapshot { process_name, thread_name, stack: self.stack(thread, process) })
    }

    fn stack(&mut self, thread: u32, process: Process) -> Option<Stack> {
        if self.is_overdue {
            self.answers.try_recv().ok()?;
        }
        self.questions.send((thread, process)).ok()?;
        let answer = self.answers.recv_timeout(LOOK_TIMEOUT);
        self.is_overdue = answer.is_err();
        answer.ok()?
    }
}

/// A process, described so that it seldom looks the same after `exec` or `dlopen`.
#[derive(PartialEq, Eq, Hash)]
struct Process {
    id: u32,
    name: String,
    program_kib: Option<u32>,
    libraries_kib: Option<u32>,
}

impl Process {
    /// The process of a thread, and the thread's own name.
    fn of(proc: &Path, thread: u32) -> Option<(Process, String)> {
        let status = read_short(&proc.join(format!("{thread}/status")))?;
        let number = |label| status.split_once(label)?.1.split_whitespace().next()?.parse().ok();
        let id = number("\nTgid:")?;
        let name = read_short(&proc.join(format!("{id}/comm")))?.trim_end().to_owned();
        let (program_kib, libraries_kib) = (number("\nVmExe:"), number("\nVmLib:"));
        let thread_name = status.lines().next()?.strip_prefix("Name:\t")?.to_owned();
        Some((Process { id, name, program_kib, libraries_kib }, thread_name))
    }
}

/// What the kernel shows of a blocked thread's registers.
#[derive(Clone, Copy)]
struct BlockedCall {
    write_bytes: Option<u64>,
    stack_pointer: u64,
    next_instruction: u64,
}

impl BlockedCall {
    /// `None` unless the thread is in a file call.
    fn read(thread: &Path) -> Option<BlockedCall> {
        for _ in 0..PAUSES_MAX {
            let line = read_short(&thread.join("syscall"))?;
            if !line.starts_with("running") {
                return BlockedCall::parse(&line);
            }
            thread::sleep(PAUSE);
        }
        None
    }

    fn parse(line: &str) -> Option<BlockedCall> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [call, _, second_argument, third_argument, .., stack_pointer, next_instruction] =
            fields[..]
        else {
            return None;
        };
        let call = call.parse().ok()?;
        let submits_to_ring = call == libc::SYS_io_uring_enter && hex(second_argument)? > 0;
        (submits_to_ring || FILE_CALLS.contains(&call)).then_some(BlockedCall {
            write_bytes: hex(third_argument)
                .filter(|_| [libc::SYS_write, libc::SYS_pwrite64].contains(&call)),
            stack_pointer: hex(stack_pointer)?,
            next_instruction: hex(next_instruction)?,
        })
    }
}

/// Reads stacks, and remembers the layout of each process's memory.
#[derive(Default)]
struct StackReader {
    proc: PathBuf,
    layouts: HashMap<Process, Layout>,
    /// By the id of each process. `None` for one that cannot be read.
    pythons: HashMap<u32, Option<Python>>,
}

impl StackReader {
    fn read(&mut self, thread: u32, process: Process) -> Option<Stack> {
        let id = process.id;
        let mut stack = self.native_stack(thread, process)?;
        if stack.files.iter().any(|it| Python::is_in(&it.path)) {
            if self.pythons.len() >= LAYOUTS_MAX {
                self.pythons.clear();
            }
            let python = self
                .pythons
                .entry(id)
                .or_insert_with(|| Python::of(&self.proc.join(id.to_string())));
            stack.script = python.as_mut().and_then(|it| it.frame(thread)).map(Box::new);
        }
        Some(stack)
    }

    fn native_stack(&mut self, thread: u32, process: Process) -> Option<Stack> {
        let thread = self.proc.join(thread.to_string());
        let registers = BlockedCall::read(&thread)?;
        // This is opened anew each time: after `vfork` and `exec`, an old one reads the parent.
        let memory = File::open(thread.join("mem")).ok()?;
        let known = self.layouts.get(&process);
        if let Some(stack) = known.and_then(|layout| layout.stack(&memory, registers)) {
            return Some(stack);
        }
        if self.layouts.len() >= LAYOUTS_MAX {
            self.layouts.clear();
        }
        let layout = Layout::read(&thread, &memory)?;
        let stack = layout.stack(&memory, registers);
        self.layouts.insert(process, layout);
        stack
    }
}

/// Where a process has its code and its stacks. Both lists are in the order of their addresses.
#[derive(Default)]
struct Layout {
    code: Vec<Code>,
    /// All private memory with no file behind it, as any of it may hold a stack.
    stacks: Vec<Range<u64>>,
}

/// An executable part of a mapped file.
struct Code {
    addresses: Range<u64>,
    offset: u64,
    header_address: u64,
    file: Arc<MappedFile>,
}

impl Layout {
    fn read(thread: &Path, memory: &File) -> Option<Layout> {
        let maps = fs::read(thread.join("maps")).ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let mut layout = Layout::default();
        let mut header_addresses = HashMap::new();
        for mapping in maps.lines().filter_map(Mapping::parse) {
            if !mapping.path.starts_with('/') {
                if mapping.permissions.starts_with("rw") {
                    layout.stacks.push(mapping.addresses);
                }
                continue;
            }
            if mapping.offset == 0 {
                header_addresses.insert(mapping.path, mapping.addresses.start);
            }
            if mapping.permissions.contains('x')
                && let Some(&header_address) = header_addresses.get(mapping.path)
                && let Some(header_digest) = digest_at(memory, header_address)
            {
                let Mapping { addresses, offset, path, .. } = mapping;
                let path = path.trim_end_matches(" (deleted)").to_owned();
                let file = Arc::new(MappedFile { path, header_digest });
                layout.code.push(Code { addresses, offset, header_address, file });
            }
        }
        Some(layout)
    }

    /// `None` if the layout is out of date. Every file that the stack names is checked to be there.
    fn stack(&self, memory: &File, registers: BlockedCall) -> Option<Stack> {
        let top = registers.stack_pointer;
        let end = self.stacks.iter().find(|stack| stack.contains(&top))?.end;
        let mut bytes = vec![0; STACK_BYTES_MAX.min((end - top) as usize)];
        memory.read_exact_at(&mut bytes, top).ok()?;
        let words = (0..).zip(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));

        let mut used = Vec::new();
        let next_instruction = self.locate(registers.next_instruction, &mut used)?;
        let return_addresses: Vec<_> = words
            .clone()
            .filter_map(|(slot, word)| Some((slot, self.locate(word & ADDRESS_MASK, &mut used)?)))
            .take(WORDS_KEPT_MAX)
            .collect();
        // A frame pointer points up the stack, to the slot before a return address.
        let frame_pointers = words
            .filter_map(|(slot, word)| {
                let target = u16::try_from(word.checked_sub(top)? / WORD_BYTES as u64).ok()?;
                let next = target.checked_add(1)?;
                return_addresses.binary_search_by_key(&next, |(slot, _)| *slot).ok()?;
                (target > slot).then_some((slot, target))
            })
            .take(WORDS_KEPT_MAX)
            .collect();
        let files = used.iter().map(|&index| self.code[index].file_if_still_mapped(memory));
        let files = files.collect::<Option<_>>()?;
        let write_bytes = registers.write_bytes;
        let script = None;
        Some(Stack {
            write_bytes,
            files,
            next_instruction,
            return_addresses,
            frame_pointers,
            script,
        })
    }

    /// The code that an address points to. `used` gathers the indexes of all that has been found.
    fn locate(&self, address: u64, used: &mut Vec<usize>) -> Option<CodeAddress> {
        // Most words of a stack are small numbers.
        self.code.first().filter(|lowest| lowest.addresses.start <= address)?;
        let index = self.code.partition_point(|code| code.addresses.end <= address);
        let code = self.code.get(index)?;
        let offset = (address.checked_sub(code.addresses.start)? + code.offset).try_into().ok()?;
        let file = used.iter().position(|&other| other == index).unwrap_or_else(|| {
            used.push(index);
            used.len() - 1
        });
        Some(CodeAddress { file: file as u16, offset })
    }
}

impl Code {
    fn file_if_still_mapped(&self, memory: &File) -> Option<Arc<MappedFile>> {
        let digest = digest_at(memory, self.header_address)?;
        (digest == self.file.header_digest).then(|| self.file.clone())
    }
}

fn digest_at(memory: &File, address: u64) -> Option<u64> {
    let mut header = [0; HEADER_BYTES];
    memory.read_exact_at(&mut header, address).ok()?;
    Some(header_digest(&header))
}

/// Reads a short file of /proc, in half the system calls that `fs::read` makes.
fn read_short(path: &Path) -> Option<String> {
    let mut bytes = [0; 4096];
    let length = File::open(path).ok()?.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}
