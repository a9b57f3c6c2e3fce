//! Crash tests in an ordinary `#[test]`. They need the `crashfarm` binary, on `PATH` or in `$CRASHFARM`.
//!
//! ```no_run
//! # use std::fs;
//! crashfarm_test::test(
//!     |folder, history| Ok(history.write("name", "Ada", || fs::write(folder.join("name"), "Ada"))?),
//!     |folder| Ok(fs::read(folder.join("name")).map(|value| ("name", value))),
//! );
//! ```
//!
//! The test runs itself again under the recorder. There `work` writes to a folder, and `read` is called on
//! each state in which a crash could have left that. Both must close their store before they return.

use std::cell::Cell;
use std::error::Error;
use std::io::{Write, stdin, stdout};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

/// What the two functions of a test return. An error or a panic after a crash is a finding.
pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

thread_local! {
    /// How many crash tests this `#[test]` has begun.
    static CALLS: Cell<u32> = const { Cell::new(0) };
    /// How many writes this thread has open. A client has only one, so each depth is a client.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static CLIENT: u64 = CLIENTS.fetch_add(1, Ordering::Relaxed);
}
static CLIENTS: AtomicU64 = AtomicU64::new(1);

/// Tells crashfarm what `work` writes, and when that is promised. Threads may share it.
pub struct History(Mutex<()>);

impl History {
    /// Calls `put`, which writes a value. Its success is the ack.
    pub fn write<T, E>(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        put: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.batch([(key, Some(value))], put)
    }

    /// Calls `delete`, which removes a key.
    pub fn delete<T, E>(
        &self,
        key: impl AsRef<[u8]>,
        delete: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.batch([(key, None::<&str>)], delete)
    }

    /// Calls `commit`, which makes all these changes or none. `None` removes a key.
    pub fn batch<T, E>(
        &self,
        changes: impl IntoIterator<Item = (impl AsRef<[u8]>, Option<impl AsRef<[u8]>>)>,
        commit: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let words = changes
            .into_iter()
            .map(|(key, value)| format!(" {} {}", word(key), value.map_or("-".to_owned(), word)));
        DEPTH.set(DEPTH.get() + 1);
        self.announce("try", &String::from_iter(words));
        let result = commit();
        self.announce(if result.is_ok() { "ack" } else { "fail" }, "");
        DEPTH.set(DEPTH.get() - 1);
        result
    }

    fn announce(&self, verb: &str, words: &str) {
        let _turn = self.0.lock();
        say(&format!("@{verb}:{}.{}{words}", CLIENT.with(|it| *it), DEPTH.get()));
        next_line();
    }
}

/// Runs a crash test with the default settings.
///
/// # Panics
///
/// If a crash breaks a promise, if the run proves nothing, or if there is no binary.
#[track_caller]
pub fn test<K: AsRef<[u8]>, V: AsRef<[u8]>, P: IntoIterator<Item = (K, V)>>(
    work: impl Fn(&Path, &History) -> Result,
    read: impl Fn(&Path) -> Result<P>,
) {
    test_with(&[], work, read);
}

/// The same, with keys of a scenario, such as `promise=prefix` or `faults=all`.
#[track_caller]
pub fn test_with<K: AsRef<[u8]>, V: AsRef<[u8]>, P: IntoIterator<Item = (K, V)>>(
    settings: &[&str],
    work: impl Fn(&Path, &History) -> Result,
    read: impl Fn(&Path) -> Result<P>,
) {
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    if env::var_os("CRASHFARM_CHILD").is_none() {
        return run_again(&call, settings);
    }
    while env::var("CRASHFARM_CALL").is_ok_and(|it| it == call) {
        let line = next_line();
        let (function, folder) = line.trim_end().split_once(' ').expect("a request names a folder");
        let serve = || match function {
            "work" => work(folder.as_ref(), &History(Mutex::new(()))),
            _ => read(folder.as_ref()).map(|pairs| {
                pairs
                    .into_iter()
                    .for_each(|(key, value)| say(&format!("@pair {} {}", word(key), word(value))));
            }),
        };
        let served = catch_unwind(AssertUnwindSafe(serve));
        let is_done =
            served.is_ok_and(|it| it.inspect_err(|error| eprintln!("error: {error}")).is_ok());
        say(if is_done { "@done" } else { "@error" });
    }
}

#[track_caller]
fn run_again(call: &str, settings: &[&str]) {
    let current = thread::current();
    let name = current.name().filter(|it| *it != "main");
    let name = name.expect("a crash test must be called on the thread of its #[test]");
    let binary = env::var_os("CRASHFARM").unwrap_or_else(|| "crashfarm".into());
    let output = Command::new(&binary)
        .args(["test", "--name", name, "--set", &format!("env.CRASHFARM_CALL={call}")])
        .args(settings.iter().flat_map(|it| ["--set", it]))
        .arg("--")
        .arg(env::current_exe().expect("a test has a path"))
        .args([name, "--exact", "--nocapture", "--include-ignored", "--quiet"])
        .stdin(Stdio::null())
        .output();
    let output = match output {
        Ok(output) => output,
        Err(error) => panic!(
            "cannot run {binary:?}: {error}\ninstall crashfarm, and put it on PATH or name it in $CRASHFARM"
        ),
    };
    let [said, progress] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    eprint!("{progress}");
    assert!(output.status.success(), "\n{}", if said.is_empty() { progress } else { said });
    print!("{said}");
}

fn word(bytes: impl AsRef<[u8]>) -> String {
    let letter = |&byte: &u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    "+".to_owned() + &String::from_iter(bytes.as_ref().iter().map(letter))
}

/// The line end before it ends whatever the test has printed.
fn say(line: &str) {
    stdout().write_all(format!("\n{line}\n").as_bytes()).expect("crashfarm listens");
}

/// Ends the process when crashfarm has no more to ask.
fn next_line() -> String {
    stdin().lines().map_while(std::io::Result::ok).next().unwrap_or_else(|| process::exit(0))
}
