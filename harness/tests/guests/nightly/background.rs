//! A `crashfarm run` in the background, to which things are done while it works.

use std::fs;
use std::io::{self, BufRead, BufReader, Lines, PipeReader};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::folder::Ran;

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Background {
    child: Child,
    lines: Lines<BufReader<PipeReader>>,
    said: String,
}

impl Background {
    pub fn start(mut command: Command) -> Background {
        let (reader, writer) = io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Background { child, lines: BufReader::new(reader).lines(), said: String::new() }
    }

    #[track_caller]
    pub fn await_line(&mut self, text: &str) {
        for line in self.lines.by_ref().map(Result::unwrap) {
            self.said += &format!("{line}\n");
            if line.contains(text) {
                return;
            }
        }
        panic!("no {text:?} in:\n{}", self.said);
    }

    /// The QEMU processes that it has now.
    pub fn guests(&self) -> Vec<Pid> {
        let parent = self.child.id().to_string();
        let listed = Command::new("pgrep").args(["-P", &parent, "^qemu-system"]).output().unwrap();
        let pid = |line: &str| Pid::from_raw(line.parse().unwrap()).unwrap();
        String::from_utf8(listed.stdout).unwrap().lines().map(pid).collect()
    }

    pub fn await_guests(&self) -> Vec<Pid> {
        eventually("a guest starts", || Some(self.guests()).filter(|guests| !guests.is_empty()))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self, out: &Path) -> Ran {
        let rest: String = self.lines.by_ref().map(|line| line.unwrap() + "\n").collect();
        let code = self.child.wait().unwrap().code();
        Ran { code, said: self.said.clone() + &rest, out: out.to_owned() }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A zombie runs nothing, and in a container nobody may be there to reap it.
pub fn is_running(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    status.is_ok_and(|status| !status.contains("(zombie)"))
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < TIMEOUT, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
