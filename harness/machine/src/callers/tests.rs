//! Real programs are compiled, left blocked in a write to a full pipe, and named.
//!
//! In each source, the line that should be named ends with `// here`.

use std::fs;
use std::io::{self, PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crashfarm_agent::caller::{Snapshot, Snapshots};
use crashfarm_core::Caller;
use tempfile::TempDir;

use super::symbols::readable;
use super::{Callers, runtime};

const TIMEOUT: Duration = Duration::from_secs(60);

const DIRECT: &str = r#"
#include <unistd.h>
static int save(void) {
    return write(1, "x", 1) != 1; // here
}
int main(void) { return save(); }
"#;

const STDIO: &str = r#"
#include <stdio.h>
__attribute__((noinline)) int save(int number) {
    setvbuf(stdout, NULL, _IONBF, 0);
    return printf("%d\n", number) < 0; // here
}
int main(int count, char **arguments) { return save(count); }
"#;

const RUST: &str = r#"
use std::io::{BufWriter, Write};
use std::os::fd::FromRawFd;
#[inline(never)]
fn save(file: std::fs::File) {
    let mut writer = BufWriter::with_capacity(1, file);
    writeln!(writer, "{}", std::process::id()).unwrap(); // here
}
fn main() { save(unsafe { std::fs::File::from_raw_fd(1) }) }
"#;

/// A folder in which programs are built and run.
struct Bench(TempDir);

impl Bench {
    fn new() -> Bench {
        Bench(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Saves a source as `file`, and runs a compiler on it.
    fn build(&self, file: &str, source: &str, command: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), source).unwrap();
        let mut words = command.split(' ');
        let mut compiler = Command::new(words.next().unwrap());
        let output = compiler.arg(file).args(words).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn start(&self) -> Blocked {
        Blocked::start(Command::new(self.path("app")).current_dir(&self.0))
    }
}

/// A process whose output is a full pipe. Each of its writes must be of a page or less.
struct Blocked {
    child: Child,
    output: PipeReader,
    snapshots: Snapshots,
    callers: Callers,
}

impl Blocked {
    fn start(command: &mut Command) -> Blocked {
        let (output, mut input) = io::pipe().unwrap();
        let capacity = rustix::pipe::fcntl_setpipe_size(&input, 4096).unwrap();
        input.write_all(&vec![0; capacity]).unwrap();
        let child = command.stdin(Stdio::null()).stdout(input).spawn().unwrap();
        let snapshots = Snapshots::new("/proc".into());
        Blocked { child, output, snapshots, callers: Callers::new(Path::to_owned) }
    }

    /// Waits until a thread is in a system call whose line in /proc starts so.
    fn thread_in(&self, call: &str) -> u32 {
        let start = Instant::now();
        loop {
            for thread in fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap() {
                let thread = thread.unwrap();
                let line = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
                if line.starts_with(call) {
                    return thread.file_name().to_str().unwrap().parse().unwrap();
                }
            }
            assert!(start.elapsed() < TIMEOUT, "no thread blocked in the system call {call}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn snapshot(&mut self) -> Snapshot {
        self.snapshots.take(self.thread_in("1 0x1 ")).unwrap()
    }

    fn caller(&mut self) -> Caller {
        let snapshot = self.snapshot();
        Caller { thread: None, called_from: None, ..Caller::clone(&self.callers.name(&snapshot)) }
    }

    /// Lets a write of a whole page through, which leaves the pipe full again.
    fn release(&mut self) {
        self.output.read_exact(&mut [0; 4096]).unwrap();
        let mut pipe = [rustix::event::PollFd::new(&self.output, rustix::event::PollFlags::IN)];
        let timeout = TIMEOUT.try_into().unwrap();
        assert_eq!(rustix::event::poll(&mut pipe, Some(&timeout)), Ok(1));
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn only_process(name: &str) -> Caller {
    Caller { process: name.to_owned(), ..Caller::default() }
}

fn in_function(function: &str) -> Caller {
    Caller { function: Some(function.to_owned()), ..only_process("app") }
}

fn at_mark(function: &str, file: &str, source: &str) -> Caller {
    let number = source.lines().position(|line| line.ends_with("// here")).unwrap() + 1;
    Caller { line: Some(format!("{file}:{number}")), ..in_function(function) }
}

fn caller_of(file: &str, source: &str, compiler: &str) -> Caller {
    let bench = Bench::new();
    bench.build(file, source, &format!("{compiler} -o app"));
    bench.start().caller()
}

#[track_caller]
fn assert_names_mark(function: &str, file: &str, source: &str, compiler: &str) {
    assert_eq!(caller_of(file, source, compiler), at_mark(function, file, source), "{compiler}");
}

#[test]
fn c_is_named_to_the_line_however_it_is_built() {
    for flags in ["-O0", "-O2 -D_FORTIFY_SOURCE=2", "-O2 -no-pie -gz", "-O2 -static"] {
        for source in [DIRECT, STDIO] {
            assert_names_mark("save", "src/store.c", source, &format!("cc -g {flags}"));
        }
    }
}

#[test]
fn a_symbol_table_gives_the_function_alone() {
    for compiler in ["cc -O2", "cc -static", "cc -static-pie"] {
        assert_eq!(caller_of("a.c", STDIO, compiler), in_function("save"), "{compiler}");
    }
}

#[test]
fn stripped_programs_and_scripts_give_the_process_alone() {
    for compiler in ["cc -s -rdynamic", "cc -s -static"] {
        assert_eq!(caller_of("a.c", STDIO, compiler), only_process("app"), "{compiler}");
    }
    let mut script = Blocked::start(Command::new("sh").args(["-c", "echo x"]));
    assert_eq!(script.caller(), only_process("sh"));
}

#[test]
fn rust_is_named_past_its_standard_library() {
    assert_names_mark("store::save", "store.rs", RUST, "rustc -g");
    assert_names_mark("store::save", "store.rs", RUST, "rustc -g -O");
    assert_eq!(
        caller_of("store.rs", RUST, "rustc -O -Cstrip=debuginfo"),
        in_function("store::save")
    );
}

#[test]
fn a_thread_is_named_with_its_process() {
    let source = r#"
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <unistd.h>
        void *work(void *unused) {
            pthread_setname_np(pthread_self(), "worker");
            return (void *)(write(1, "x", 1) + 1); // here
        }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
    "#;
    assert_names_mark("work", "a.c", source, "cc -g -O2 -pthread");
}

#[test]
fn a_flush_at_exit_has_no_function() {
    let source = "#include <stdio.h>\nint main(void) { puts(\"x\"); }";
    for compiler in ["cc -g", "cc -g -static"] {
        assert_eq!(caller_of("a.c", source, compiler), only_process("app"), "{compiler}");
    }
}

#[test]
fn a_runtime_frame_with_a_frame_pointer_is_passed_only_if_its_size_is_fixed() {
    // By its name, `io_uring_like` is taken for the runtime.
    // `decoy` leaves its return addresses all over the stack that `save` goes on to use.
    let source = |length: &str| {
        format!(
            r#"
            #include <unistd.h>
            int io_uring_like(int length) {{
                char unset[{length}];
                return length > 1 ? write(1, unset, 1) : 0;
            }}
            void decoy(int depth) {{ io_uring_like(1); if (depth) decoy(depth - 1); }}
            void save(void) {{
                io_uring_like(512); // here
            }}
            int main(void) {{ decoy(100); save(); }}
            "#
        )
    };
    assert_names_mark("save", "a.c", &source("512"), "cc -g -Wl,-z,now");
    assert_eq!(caller_of("a.c", &source("length"), "cc -g -Wl,-z,now"), only_process("app"));
}

#[test]
fn a_function_that_the_linker_dropped_is_not_named() {
    let unused = r#"void unused(void) { __asm__(".skip 65536"); }"#;
    for source in [format!("{unused}{DIRECT}"), format!("{DIRECT}{unused}")] {
        let caller = caller_of("a.c", &source, "cc -g -ffunction-sections -Wl,--gc-sections");
        assert_eq!(caller, in_function("save"));
    }
}

#[test]
fn libraries_are_followed_as_they_come_and_go() {
    let main = r#"
        #include <dlfcn.h>
        #include <unistd.h>
        char page[4096];
        void use(const char *path) {
            void *library = dlopen(path, RTLD_NOW);
            ((int (*)(char *))dlsym(library, "entry"))(page);
            dlclose(library);
        }
        int main(void) {
            write(1, page, 4096); // here
            use("./one.so"); use("./two.so"); use("./stripped.so");
        }
    "#;
    let library = r#"
        #include <unistd.h>
        int NAME(char *page);
        int entry(char *page) { return NAME(page); }
        __attribute__((visibility("hidden"))) int NAME(char *page) {
            return write(1, page, 4096); // here
        }
    "#;
    let bench = Bench::new();
    bench.build("main.c", main, "cc -g -o app -ldl");
    bench.build("lib.c", library, "cc -g -shared -fPIC -DNAME=one -o one.so");
    bench.build("lib.c", library, "cc -g -shared -fPIC -DNAME=two -o two.so");
    bench.build("lib.c", library, "cc -s -shared -fPIC -o stripped.so");
    let mut process = bench.start();
    assert_eq!(process.caller(), at_mark("main", "main.c", main));
    for function in ["one", "two"] {
        process.release();
        assert_eq!(process.caller(), at_mark(function, "lib.c", library));
    }
    process.release();
    assert_eq!(process.caller(), only_process("app"));
}

#[test]
fn exec_is_noticed_though_the_name_and_the_addresses_stay() {
    let source = r#"
        #include <unistd.h>
        char page[4096];
        void NAME(void) {
            write(1, page, 4096); // here
        }
        int main(void) { NAME(); execl("next/app", "app", NULL); }
    "#;
    let bench = Bench::new();
    bench.build("a.c", source, "cc -g -static -DNAME=one -o app");
    bench.build("next/a.c", source, "cc -g -static -DNAME=two -o next/app");
    let mut process = bench.start();
    assert_eq!(process.caller(), at_mark("one", "a.c", source));
    process.release();
    assert_eq!(process.caller(), at_mark("two", "next/a.c", source));
}

#[test]
fn another_build_on_the_host_is_not_believed() {
    let bench = Bench::new();
    bench.build("a.c", DIRECT, "cc -g -Wl,--build-id -o app");
    let snapshot = bench.start().snapshot();
    let name = || Caller::clone(&Callers::new(Path::to_owned).name(&snapshot));
    let called_from = Some("a.c:6".to_owned());
    assert_eq!(name(), Caller { called_from, ..at_mark("save", "a.c", DIRECT) });
    bench.build("a.c", &DIRECT.replace("save", "load"), "cc -g -Wl,--build-id -o app");
    assert_eq!(name(), only_process("app"));
    fs::remove_file(bench.path("app")).unwrap();
    assert_eq!(name(), only_process("app"));
}

#[test]
fn a_thread_that_is_not_in_a_file_call_has_no_function() {
    let bench = Bench::new();
    bench.build("a.c", "#include <unistd.h>\nint main(void) { pause(); }", "cc -g -o app");
    let mut process = bench.start();
    let thread = process.thread_in(&format!("{} ", libc::SYS_pause));
    let snapshot = process.snapshots.take(thread).unwrap();
    assert_eq!(*process.callers.name(&snapshot), only_process("app"));
    assert!(process.snapshots.take(0).is_none());
}

#[test]
fn a_look_that_blocks_is_given_up() {
    let proc = Bench::new();
    fs::create_dir(proc.path("7")).unwrap();
    fs::write(proc.path("7/status"), "Name:\tapp\nTgid:\t7\n").unwrap();
    fs::write(proc.path("7/comm"), "app\n").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, proc.path("7/syscall"), rustix::fs::Mode::RWXU).unwrap();
    let mut snapshots = Snapshots::new(proc.path(""));
    for _ in 0..2 {
        let snapshot = snapshots.take(7).unwrap();
        assert!(snapshot.process_name == "app" && snapshot.stack.is_none());
    }
    // This lets the look end.
    fs::write(proc.path("7/syscall"), "").unwrap();
}

#[test]
fn names_are_as_the_source_has_them() {
    for (symbol, name) in [
        ("f", "f"),
        ("save.constprop.0.isra.0", "save"),
        ("save.cold", "save"),
        ("main.coldStart", "main.coldStart"),
        ("_ZN5Store4saveEi", "Store::save"),
        ("_ZN5store4save17h0123456789abcdefE.llvm.42", "store::save"),
    ] {
        assert_eq!(readable(symbol), name);
    }
}

#[test]
fn standard_functions_are_told_from_a_programs_own() {
    for name in [
        "<&std::fs::File as std::io::Write>::write",
        "<&mut W as core::fmt::Write>::write_str",
        "<std::io::BufWriter<store::Log>>::flush_buf",
        "std::ostream::flush",
        "os.(*File).Write",
        "internal/poll.(*FD).Fsync",
    ] {
        assert!(runtime::is_function(name), "{name}");
    }
    for name in [
        "<store::Log as std::io::Write>::write",
        "<std::fs::File as store::Durable>::save",
        "<store::Log>::append",
        "__flush_page",
        "main.save",
    ] {
        assert!(!runtime::is_function(name), "{name}");
    }
}
