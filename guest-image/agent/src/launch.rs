//! Starting a command anew, with its streams.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::io::ioctl_fionbio;
use rustix::process::Pid;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

use crate::account::Account;
use crate::protocol::{Spawn, Stream};
use crate::terminal;

/// A child that leads a process group, and the agent's ends of its streams, which never block.
pub struct Launched {
    pub pid: Pid,
    pub input: Option<OwnedFd>,
    pub outputs: Vec<(Stream, OwnedFd)>,
}

/// `start` starts the command as the given user, or else as root.
pub fn launch(
    spawn: &Spawn,
    start: impl FnOnce(&mut Command, Option<&Account>) -> io::Result<Child>,
) -> Result<Launched> {
    let (program, arguments) = spawn.argv.split_first().context("an empty command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    command.envs([("HOME", "/root"), ("USER", "root"), ("TERM", "dumb"), ("PAGER", "cat")]);
    let account = spawn.user.as_deref().map(Account::find).transpose()?;
    if let Some(account) = &account {
        command.env("HOME", &account.home).env("USER", &account.name);
    }
    if let Some(dir) = &spawn.dir {
        command.current_dir(dir);
    }
    command.envs(spawn.env.iter().cloned());

    let (keyboard, outputs) = match spawn.terminal {
        Some(window) => {
            let master = terminal::attach(&mut command, window)?;
            (Some(master.try_clone()?), vec![(Stream::Stdout, master)])
        }
        None => {
            let stdout = if spawn.line_buffered { raw_terminal()? } else { pipe()? };
            let stderr = pipe()?;
            command.process_group(0).stdout(stdout.1).stderr(stderr.1);
            command.stdin(if spawn.input { Stdio::piped() } else { Stdio::null() });
            (None, vec![(Stream::Stdout, stdout.0), (Stream::Stderr, stderr.0)])
        }
    };
    let child = start(&mut command, account.as_ref());
    let mut child = child.with_context(|| format!("starting {program}"))?;
    let input = keyboard.or(child.stdin.take().map(OwnedFd::from));
    let mut ends = input.iter().chain(outputs.iter().map(|it| &it.1));
    ends.try_for_each(|it| ioctl_fionbio(it, true))?;
    Ok(Launched { pid: Pid::from_child(&child), input, outputs })
}

/// The reading end and the writing end.
fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    share(&writer)?;
    Ok((reader, writer))
}

/// Like `pipe`, but the writer sees a terminal. It passes every byte unchanged.
fn raw_terminal() -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = terminal::open()?;
    let mut modes = tcgetattr(&writer)?;
    modes.make_raw();
    tcsetattr(&writer, OptionalActions::Now, &modes)?;
    share(&writer)?;
    Ok((reader, writer))
}

/// Lets a process of any user reopen its own output as /dev/stdout or /dev/stderr.
fn share(output: &OwnedFd) -> Result<()> {
    Ok(rustix::fs::fchmod(output, rustix::fs::Mode::from_raw_mode(0o666))?)
}
