//! A shell in a machine, on crashed disks or on new ones. What it writes goes to a layer that ends with it.

mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Spawn, Stream, Window};
use crashfarm_core::CrashCase;
use crashfarm_core::text::printable;
use crashfarm_engine::{Boot, PreparedScenario, volumes_before_setup};
use crashfarm_machine::{Process, Session, Shell};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use screen::TerminalFilter;

/// How soon the end of the shell, or a new size of the window, is noticed.
const TICK: Duration = Duration::from_millis(50);
const DEFAULT_WINDOW: Window = Window { rows: 24, columns: 80 };

/// Runs the shell until it ends. Unless the input is a terminal, the shell reads it as a script.
pub fn shell(prepared: &PreparedScenario<'_>, case: &CrashCase) -> Result<()> {
    let session = prepared.machines.open(case.volumes()?, Boot::Cold, false)?;
    let paths = prepared.scenario.mount_points();
    match prepared.machines.mount(&session)? {
        None => eprintln!(
            "Mounted as the crash left them: {}. The target has not started. \
             Changes end with the shell.",
            paths.join(", ")
        ),
        Some(refusal) => eprintln!("{}; see dmesg.", printable(&refusal.to_string())),
    }
    interact(
        &session,
        Spawn { user: None, ..Shell::new(prepared.scenario.common()).program(["/bin/sh"]) },
    )
}

/// Runs a shell as `setup` would run: as the scenario's user, on empty volumes.
pub fn shell_before_setup(prepared: &PreparedScenario<'_>) -> Result<()> {
    let scenario = prepared.scenario;
    prepared.machines.with_session(
        "running the shell",
        &volumes_before_setup(prepared)?,
        false,
        |session| {
            let texts =
                scenario.target.shell_texts().into_iter().chain(scenario.workload.shell_texts());
            let (mut shell, mut names) = (prepared.first_shell(), Vec::new());
            for (key, text) in texts {
                shell = shell.with_variable(&format!("CRASHFARM_{}", key.to_uppercase()), text);
                names.push(format!("$CRASHFARM_{}", key.to_uppercase()));
            }
            eprintln!(
                "Mounted and empty: {}. `setup` has not run. Changes end with the shell.",
                printable(&scenario.mount_points().join(", "))
            );
            if let Some(first) = names.first() {
                eprintln!(
                    "The scenario's commands are in {}; try one with: sh -ec \"{first}\"",
                    names.join(", ")
                );
            }
            interact(session, shell.program(["/bin/sh"]))
        },
    )
}

fn interact(session: &Session, shell: Spawn) -> Result<()> {
    let terminal = io::stdin().is_terminal().then(RawMode::enter).transpose()?;
    let mut spawn = Spawn { input: true, terminal: terminal.as_ref().map(|_| window()), ..shell };
    if terminal.is_some() {
        spawn.env.push(("TERM".to_owned(), "ansi".to_owned()));
    }
    let (mut stdout, mut stderr) = (relay(io::stdout()), relay(io::stderr()));
    let size = spawn.terminal;
    let process = session.spawn(spawn, move |stream, bytes| match stream {
        Stream::Stdout => stdout(bytes),
        Stream::Stderr => stderr(bytes),
    })?;
    feed(&process, size).map_err(|error| session.diagnose("running the shell", error))
}

/// A file or a pipe gets the guest's bytes as they are, and a terminal only what is safe.
fn relay(mut out: impl Write + IsTerminal) -> impl FnMut(&[u8]) {
    let mut screen = out.is_terminal().then(TerminalFilter::default);
    move |bytes| {
        let shown = screen.as_mut().map(|screen| screen.push(bytes));
        let _ = out.write_all(shown.as_ref().map_or(bytes, |text| text.as_bytes()));
        let _ = out.flush();
    }
}

/// Passes on our input, and with a terminal its size, until the process ends.
fn feed(process: &Process, mut size: Option<Window>) -> Result<()> {
    let (stdin, tick) = (io::stdin(), TICK.try_into()?);
    let mut buffer = [0; 1024];
    while process.wait(Duration::ZERO)?.is_none() {
        if size.is_some_and(|size| size != window()) {
            let _ = process.resize(*size.insert(window()));
        }
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&tick)).unwrap_or(0) == 0 {
            continue;
        }
        match rustix::io::read(&stdin, &mut buffer).unwrap_or(0) {
            // The terminal has hung up.
            0 if size.is_some() => break,
            0 => {
                process.close_input()?;
                while process.wait(Duration::from_secs(60))?.is_none() {}
            }
            length => {
                let written = process.write(&buffer[..length]);
                // A terminal drops keys that nobody reads. A script must not lose a line.
                if size.is_none() && process.wait(TICK * u32::from(written.is_err()))?.is_none() {
                    written?;
                }
            }
        }
    }
    Ok(())
}

fn window() -> Window {
    let size = tcgetwinsize(io::stdin()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(DEFAULT_WINDOW, |size| Window { rows: size.ws_row, columns: size.ws_col })
}

/// The terminal's raw mode. Until this is dropped every key goes to the guest, Ctrl-C included.
struct RawMode {
    before: Termios,
}

impl RawMode {
    fn enter() -> io::Result<RawMode> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(RawMode { before })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if io::stdout().is_terminal() {
            let _ = write!(io::stdout(), "{}", screen::RESET).and_then(|()| io::stdout().flush());
        }
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}
