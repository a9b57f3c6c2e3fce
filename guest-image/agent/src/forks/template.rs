//! A program that has been stopped at the end of its start-up, and of which copies are made.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, setpgid, test_kill_process_group};

use super::private::is_private;
use super::tracee::Tracee;
use crate::arch::Registers;
use crate::launch::Launched;
use crate::procfs;
use crate::protocol::{Spawn, Stream};

/// The agent serves nothing else meanwhile.
const START_TIME_MAX: Duration = Duration::from_secs(5);

/// The commands of a POSIX shell itself.
const SHELL_WORDS: &str = ". alias bg break cd command continue echo eval exec exit export false \
    fg getopts hash jobs kill local printf pwd read readonly return set shift test time times trap \
    true type ulimit umask unalias unset wait";

pub struct Template {
    tracee: Tracee,
    /// As they were at the call that it has not made.
    registers: Registers,
    /// Each file that it has open, with its offset, which all copies share.
    offsets: Vec<[u64; 2]>,
    /// The copies take turns with its streams. This is the reading end of its input.
    input: Option<File>,
    outputs: Vec<(Stream, OwnedFd)>,
    last_copy: Option<Pid>,
}

impl Template {
    /// The command that stops itself, and then becomes `spawn`.
    pub fn command(spawn: &Spawn) -> Spawn {
        let stop = ["/bin/sh", "-c", r#"kill -STOP $$; exec "$@""#, "sh"].map(str::to_owned);
        let mut argv = [&stop[..], &spawn.argv].concat();
        // Some shells fork even for their only command, which would end the template there.
        if let [.., option, text] = &mut argv[..]
            && spawn.argv[0] == "/bin/sh"
            && option == "-c"
            && is_one_program(text)
        {
            *text = format!("exec {}", text.trim());
        }
        Spawn { argv, ..spawn.clone() }
    }

    /// Runs such a command up to its first call that is not private.
    pub fn start(launched: Launched, child_events: BorrowedFd<'_>) -> Result<Template> {
        let Launched { pid, input, outputs } = launched;
        let (tracee, deadline) = (Tracee::attach(pid)?, Instant::now() + START_TIME_MAX);
        let registers = loop {
            tracee.run_to_call(child_events, deadline)?;
            let registers = tracee.registers()?;
            let (number, arguments) = registers.call();
            if !is_private(pid, number, arguments) {
                break registers;
            }
            tracee.run_to_call(child_events, deadline)?;
        };
        // That skips the call, and stops at its end.
        tracee.rewind(registers, registers.call().0, &[])?;
        tracee.run_to_call(child_events, deadline)?;
        let input = input.map(|it| reopen(&it, File::options().read(true))).transpose()?;
        let offsets = offsets(pid)?;
        Ok(Template { tracee, registers, offsets, input, outputs, last_copy: None })
    }

    pub fn pid(&self) -> Pid {
        self.tracee.0
    }

    /// Whether its last copy still uses its streams.
    pub fn is_in_use(&self) -> bool {
        self.last_copy.is_some_and(|it| test_kill_process_group(it).is_ok())
    }

    /// Makes a copy, which is a child of the agent and goes on from where the template stands.
    pub fn fork(&mut self) -> Result<Launched> {
        let streams = self.outputs.iter().map(|(stream, it)| Ok((*stream, it.try_clone()?)));
        let outputs = streams.collect::<io::Result<Vec<_>>>()?;
        for unread in outputs.iter().map(|it| it.1.try_clone().map(File::from)) {
            let _ = io::copy(&mut unread?, &mut io::sink());
        }
        self.input.iter().for_each(|mut unread| _ = io::copy(&mut unread, &mut io::sink()));
        let input = self.input.as_ref().map(|it| reopen(it, File::options().write(true)));
        let input = input.transpose()?.map(OwnedFd::from);

        let call = |number, arguments: &[u64]| self.tracee.call(self.registers, number, arguments);
        for &[file, offset] in &self.offsets {
            call(libc::SYS_lseek, &[file, offset, libc::SEEK_SET as u64])?;
        }
        // The C library keeps the template's thread id, by which it knows the locks that it holds.
        let flags = libc::CLONE_PARENT | libc::SIGCHLD;
        let id = call(libc::SYS_clone, &[flags as u64, 0])?;
        let copy = Tracee(Pid::from_raw(id as i32).context("the copy has no id")?);
        copy.await_stop()?;
        setpgid(Some(copy.0), Some(copy.0))?;
        copy.rewind(self.registers, self.registers.call().0, &[])?;
        let pid = *self.last_copy.insert(copy.detach()?);
        Ok(Launched { pid, input, outputs })
    }
}

/// Whether shell text does nothing but run one program.
fn is_one_program(text: &str) -> bool {
    let (mut quote, mut letters) = (None, text.trim().chars());
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None | Some('"'), '\\') => _ = letters.next(),
            (None | Some('"'), '`') | (None, ';' | '&' | '|' | '\n' | '(' | '#') => return false,
            (Some('"'), '$') if letters.as_str().starts_with('(') => return false,
            (None, '\'' | '"') => quote = Some(letter),
            (Some(open), _) if open == letter => quote = None,
            _ => {}
        }
    }
    let name = text.split_whitespace().next().unwrap_or_default();
    let is_plain = |it: char| it.is_alphanumeric() || "/._-+".contains(it);
    name.chars().all(is_plain) && !SHELL_WORDS.split(' ').any(|word| word == name)
}

/// Opens another end of a pipe. Its reader sees an end whenever it has no writer, and so can see many.
fn reopen(pipe: &impl AsRawFd, options: &mut fs::OpenOptions) -> io::Result<File> {
    options.custom_flags(libc::O_NONBLOCK).open(format!("/proc/self/fd/{}", pipe.as_raw_fd()))
}

fn offsets(pid: Pid) -> Result<Vec<[u64; 2]>> {
    let offset = |path: std::path::PathBuf| {
        let file: u64 = path.file_name()?.to_str()?.parse().ok()?;
        let offset = procfs::read(&path).lines().next()?.strip_prefix("pos:")?.trim().parse().ok();
        Some([file, offset?])
    };
    let all = procfs::children(format!("/proc/{pid}/fdinfo").as_ref()).map(offset);
    let all = all.collect::<Option<Vec<_>>>().context("its files are hidden")?;
    Ok(all.into_iter().filter(|[file, _]| *file > 2).collect())
}

#[cfg(test)]
mod tests {
    use super::is_one_program;

    #[test]
    fn only_text_that_runs_one_program_is_given_to_exec() {
        let one = ["python3 /app/a.py $DIR\n", "sqlite3 db 'a; b(1)' \"c|$X\" < in", "a \\; b"];
        assert_eq!(one.map(is_one_program), [true; 3]);
        let more = ["a; b", "a | b", "a\nb", "X=1 a", "cd /data", "a \"$(b)\"", "a `b`", "! a"];
        assert_eq!(more.map(is_one_program), [false; 8]);
    }
}
