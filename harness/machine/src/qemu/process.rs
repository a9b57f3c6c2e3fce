//! The QEMU process, which never outlives the controller.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use command_fds::{CommandFdExt, FdMapping};
use crashfarm_config::output::Log;
use crashfarm_core::text;
use crashfarm_image::arch::{FIRMWARE, QEMU};
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use super::arguments;
use super::arguments::BootSpec;
use crate::machine::Starvation;

const SHOWN_LINES: usize = 15;

type Launch = (Command, Sender<io::Result<Child>>);

/// The kernel sends the death signal when the *thread* that forked ends, so one thread that
/// lives as long as the controller does all the forking.
static LAUNCHER: LazyLock<Sender<Launch>> = LazyLock::new(|| {
    let (launcher, launches) = mpsc::channel::<Launch>();
    std::thread::spawn(move || {
        for (mut command, outcome) in launches {
            let _ = outcome.send(command.spawn());
        }
    });
    launcher
});

/// A running QEMU. Dropping it kills the process.
pub struct Qemu {
    child: Mutex<Child>,
    console: Log,
    stderr: Log,
    pub starvation: Starvation,
}

impl Qemu {
    /// Starts QEMU. `sockets` become its descriptors from `QMP_FD` on.
    pub fn spawn(boot: &BootSpec, sockets: Vec<UnixStream>) -> Result<Qemu> {
        let mut command = Command::new(crashfarm_image::find_program(QEMU)?);
        // In a group of its own, it does not get the terminal's Ctrl-C before we do.
        command.args(arguments::all(boot)).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mappings = sockets.into_iter().zip(arguments::QMP_FD..);
        command.fd_mappings(
            mappings
                .map(|(socket, child_fd)| FdMapping { parent_fd: socket.into(), child_fd })
                .collect(),
        )?;
        let controller = getpid();
        let die_with_controller = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The controller may have died before the signal was set.
            if getppid() == Some(controller) {
                Ok(())
            } else {
                Err(io::ErrorKind::Interrupted.into())
            }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_controller) };
        tracing::debug!(?command, "starting QEMU");

        let (outcome, launched) = mpsc::channel();
        LAUNCHER.send((command, outcome)).ok().context("the launcher has stopped")?;
        let mut child = launched.recv()?.with_context(|| format!("starting {QEMU}"))?;
        let (console, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
        let starvation = Starvation::of_process(child.id());
        Ok(Qemu { child: Mutex::new(child), console, stderr, starvation })
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Returns how QEMU ended, and its and the guest's last output, each after a line break.
    pub fn diagnostics(&self) -> String {
        // QEMU closes its sockets a moment before its last output arrives.
        std::thread::sleep(Duration::from_millis(100));
        let mut message = String::new();
        if let Ok(Some(status)) = self.child.lock().try_wait() {
            message += &format!("\nQEMU has ended ({status})");
        }
        let (console, stderr) = (self.console.text(), self.stderr.text());
        if stderr.contains(FIRMWARE) {
            let install = crashfarm_image::how_to_install(FIRMWARE);
            message += &format!("\nQEMU lacks its firmware {FIRMWARE}; {install}");
        }
        let stderr = text::last_lines(&stderr, SHOWN_LINES);
        for (title, lines) in
            [("the console", console_excerpt(&console)), ("QEMU's stderr", stderr)]
        {
            let lines = if lines.is_empty() { "(nothing)" } else { &lines };
            message += &format!("\nthe end of {title}:\n{}", text::indent(lines, 2).trim_end());
        }
        message
    }
}

/// The console's last lines before any panic. The stack trace that follows one is left out, since
/// it would push out the agent's own error.
fn console_excerpt(console: &str) -> String {
    let panic = console.find("Kernel panic");
    let end = panic.and_then(|at| Some(at + console[at..].find('\n')?));
    text::last_lines(&console[..end.unwrap_or(console.len())], SHOWN_LINES)
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.kill();
    }
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> Log {
    let log = Log::default();
    if let (Some(mut pipe), mut sink) = (pipe, log.clone()) {
        std::thread::spawn(move || io::copy(&mut pipe, &mut sink));
    }
    log
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_trace_does_not_push_out_the_error_of_the_agent() {
        let console =
            format!("agent: no disk\nKernel panic - not syncing\n{}", " frame\n".repeat(99));
        assert_eq!(console_excerpt(&console), "agent: no disk\nKernel panic - not syncing");
    }
}
