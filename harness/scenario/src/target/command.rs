//! Any program, described by a few pieces of shell text.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_agent::protocol::{Exit, Spawn};
use crashfarm_config::output::{Lines, missing_program};
use crashfarm_config::settings::{Common, check_not_blank};
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Dump, Promise, Symptom, TEXT_KEY, TargetFailure, text};
use crashfarm_image::RootSpec;
use crashfarm_machine::{Finished, Process, Session, Shell};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::{Member, agreed_dump};
use super::interface::{Abilities, Access, Target, TargetConfig};
use super::server::{DumpOutput, Running, ensure_starting, exited_early, is_daemon, never_ready};

const READY_PAUSE: Duration = Duration::from_millis(20);
const READY_PAUSE_MIN: Duration = Duration::from_millis(2);
const CALM_LOOKS: u32 = 3;
const SHOWN_DUMP_LINES: usize = 4;
/// The status of a command whose reader, such as `head`, had had enough.
const KILLED_BY_SIGPIPE: Exit = Exit::Code(141);
/// The status of a shell that cannot find a program.
const NO_SUCH_PROGRAM: Exit = Exit::Code(127);
/// Each member needs a volume.
const MEMBERS_MAX: u16 = 8;

/// Shell commands, each run in the guest by `sh -e`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandConfig {
    /// Makes it a cluster of this many servers, 8 at most. Every command then runs for each, with
    /// $MEMBER from 1 and its $PORT, and each has the volume /data$MEMBER.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u16>,
    /// Makes the starting files on empty volumes. It may be crashed too, and then runs again.
    pub setup: Option<String>,
    /// Runs a server in the foreground, and again after each crash.
    pub start: Option<String>,
    /// Polled after `start` until it exits 0.
    pub ready: Option<String>,
    /// For a cluster that needs to be told: it runs when a member has lost power, with that as $MEMBER.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<String>,
    /// For a server that applies writes after their acks: polled before each reading, until it exits 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle: Option<String>,
    /// Prints KEY VALUE lines, or for the workload `commands` any text. An exit other than 0 is a finding.
    pub dump: Option<String>,
    /// An exit other than 0 is a finding. The file $CRASHFARM_OUTPUT holds what a script or the commands
    /// had printed before the crash.
    pub check: Option<String>,
}

impl TargetConfig for CommandConfig {
    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            wal_volume: None,
            has_server: self.start.is_some(),
            has_repeatable_setup: self.setup.is_some(),
            has_users_check: self.check.is_some(),
            is_built_in: false,
        }
    }

    fn allows(&self, access: Access) -> bool {
        matches!(access, Access::Commands { .. })
    }

    fn member_count(&self) -> Option<u16> {
        self.members
    }

    fn has_dump(&self) -> bool {
        self.dump.is_some()
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        let CommandConfig { setup, start, ready, settle, dump, check, .. } = self;
        let all = [
            ("setup", setup),
            ("start", start),
            ("ready", ready),
            ("settle", settle),
            ("failover", &self.failover),
            ("dump", dump),
            ("check", check),
        ];
        all.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?))).collect()
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        let CommandConfig { start, ready, dump, check, .. } = self;
        for (key, text) in self.shell_texts() {
            check_not_blank(Some(text), &at.at(key))?;
        }
        for (key, poll) in [("ready", ready), ("settle", &self.settle)] {
            let is_valid = poll.is_none() || start.is_some();
            at.at(key).key().ensure(is_valid, "there is no `start` to wait for")?;
        }
        let is_valid = self.failover.is_none() || self.members.is_some();
        at.at("failover").key().ensure(is_valid, "is only for a cluster; give `members`")?;
        if let Some(count) = self.members {
            let at = at.at("members");
            at.ensure_within(count, 1, MEMBERS_MAX)?;
            at.ensure(start.is_some(), "there is no `start` to run for each")?;
            (1..=count).try_for_each(|it| common.check_volume_exists(&Member::volume(it), &at))?;
        }
        let (promise, is_read) = (common.promise, dump.is_some() || common.is_read_back);
        if promise != Promise::Consistent && !is_read {
            return Err(at
                .error(format_args!("the promise `{promise}` cannot be checked without `dump`"))
                .note("add a `dump` that prints KEY VALUE lines, or use `promise: consistent`")
                .note("`requests` and `http` need no `dump` if they have a `get`"));
        }
        at.ensure(
            start.is_some() || is_read || check.is_some(),
            "the promise `consistent` needs `start`, `dump` or `check`, or nothing would be tested",
        )
    }

    fn install(&self, _: &mut RootSpec, _: &Path) -> Result<()> {
        Ok(())
    }

    fn build(&self, common: Common<'_>, access: Access) -> Box<dyn Target> {
        let port = if let Access::Commands { port } = access { port } else { None };
        let members = Member::all(self.members, Shell::new(common), port);
        Box::new(Commands { config: self.clone(), members, dumps_text: common.dumps_text })
    }
}

/// The target whose commands `shell` runs.
pub(super) fn build(config: &CommandConfig, shell: Shell) -> Box<dyn Target> {
    let members = Member::all(config.members, shell, None);
    Box::new(Commands { config: config.clone(), members, dumps_text: false })
}

struct Commands {
    config: CommandConfig,
    members: Vec<Member>,
    dumps_text: bool,
}

impl Commands {
    fn for_each_member(&self, text: &str) -> Vec<Spawn> {
        self.members.iter().map(|member| member.shell.command(text)).collect()
    }

    fn await_start(&self, session: &Session, member: &Member, server: &Process) -> Result<()> {
        match &self.config.ready {
            Some(ready) => await_ready(session, server, &member.shell.command(ready))?,
            None => await_settled(session, server, member.port)?,
        }
        ensure_starting(session, server)
    }
}

fn await_ready(session: &Session, server: &Process, ready: &Spawn) -> Result<()> {
    let deadline = session.deadline(session.timeouts.start.0);
    let (mut pause, mut earlier) = (READY_PAUSE_MIN, None);
    loop {
        // A server that puts itself in the background exits with 0, and may yet get ready.
        if let Some(exit) = server.wait(pause)? {
            if !exit.is_success() {
                return Err(exited_early(session, exit));
            }
            std::thread::sleep(pause);
        }
        let asked = Instant::now();
        let answer = session.poll(ready.clone(), deadline.remaining().unwrap_or_default())?;
        // Asking takes the processor from the server, so it gets as much time to itself.
        pause = asked.elapsed().clamp(READY_PAUSE_MIN, READY_PAUSE);
        if answer.is_success() {
            return Ok(());
        }
        // Waiting would not make the program appear.
        if answer.exit == Some(NO_SUCH_PROGRAM) || missing_program(&answer.stderr()).is_some() {
            let summary = "`ready` runs a program that the guest lacks";
            return Err(TargetFailure::new(Symptom::Error, summary, answer.last_output()).into());
        }
        if deadline.has_passed() {
            return Err(match server.wait(Duration::ZERO)? {
                Some(exit) if !exit.is_success() || session.processes()?.is_empty() => {
                    exited_early(session, exit)
                }
                _ => {
                    // The deadline may have cut the last try short, before it could say why.
                    let answer = earlier.filter(|_| answer.exit.is_none()).unwrap_or(answer);
                    let said = answer.last_output();
                    never_ready(session, format!("{said}\n`ready` {}", answer.ending()).trim())
                }
            });
        }
        earlier = Some(answer);
    }
}

/// With no `ready` to ask, a server has started once it listens on the workload's port, or, if there
/// is none, once the machine has nothing left to do.
fn await_settled(session: &Session, server: &Process, port: Option<u16>) -> Result<()> {
    let (deadline, mut calm_looks) = (session.deadline(session.timeouts.start.0), 0);
    let (looks, pause) =
        if port.is_some() { (1, READY_PAUSE_MIN) } else { (CALM_LOOKS, READY_PAUSE) };
    while calm_looks < looks && server.wait(Duration::ZERO)?.is_none_or(Exit::is_success) {
        std::thread::sleep(pause);
        calm_looks = if session.is_settled(port)? { calm_looks + 1 } else { 0 };
        if deadline.has_passed() {
            return Err(never_ready(session, "the scenario has no `ready` command to ask"));
        }
    }
    Ok(())
}

/// Runs `dump` or `ready`.
fn run(session: &Session, member: &Member, name: &str, text: &str) -> Result<Finished> {
    let finished = session.run(member.shell.command(text), session.timeouts.check.0)?;
    Ok(finished.or_failure(&format!("`{name}`"))?)
}

impl Target for Commands {
    fn setup(&self) -> Vec<Spawn> {
        self.config.setup.iter().flat_map(|text| self.for_each_member(text)).collect()
    }

    fn setup_again(&self) -> Vec<Spawn> {
        // A folder that is already there must not keep the rest from running, unless that is how
        // the setup means to learn that it has run before.
        let tests_mkdir = |command: &str| {
            command.contains("mkdir ")
                && (command.trim().starts_with("if ") || command.contains("||"))
        };
        let again = |text: &str| match text.split([';', '\n']).any(tests_mkdir) {
            true => text.to_owned(),
            false => format!("mkdir() {{ command mkdir -p \"$@\"; }}\n{text}"),
        };
        self.config.setup.iter().flat_map(|text| self.for_each_member(&again(text))).collect()
    }

    fn start(&self, session: &Session) -> Result<Running> {
        let mut running = Running::default();
        // All start before any is awaited, since one may not be ready without the others.
        for member in (0..self.members.len()).filter(|_| self.config.start.is_some()) {
            running.servers.push(self.start_member(session, member)?);
        }
        for (member, server) in running.servers.iter().enumerate() {
            self.await_member(session, member, server)?;
        }
        Ok(running)
    }

    fn start_member(&self, session: &Session, member: usize) -> Result<Process> {
        let (start, log) =
            (self.config.start.as_deref().unwrap_or_default(), session.log().clone());
        session.spawn(self.members[member].shell.command(start), move |_, bytes| log.push(bytes))
    }

    fn await_member(&self, session: &Session, member: usize, server: &Process) -> Result<()> {
        let member = &self.members[member];
        self.await_start(session, member, server).map_err(|error| member.blame(error))
    }

    fn fail_over(&self, session: &Session, gone: usize) -> Result<()> {
        let Some(failover) = &self.config.failover else { return Ok(()) };
        let command = self.members[gone].shell.command(failover);
        session.must_run("`failover`", command, session.timeouts.start.0).map(drop)
    }

    fn applies_writes_later(&self) -> bool {
        self.config.settle.is_some()
    }

    fn settle(&self, session: &Session, running: &Running) -> Result<()> {
        let Some(settle) = &self.config.settle else { return Ok(()) };
        let deadline = session.deadline(session.timeouts.check.0);
        for member in running.present(&self.members) {
            let ask = || session.poll(member.shell.command(settle), session.timeouts.check.0);
            while let answer = ask()?
                && !answer.is_success()
            {
                if deadline.has_passed() || answer.exit == Some(NO_SUCH_PROGRAM) {
                    let summary =
                        format!("`settle` did not succeed within {}", session.timeouts.check);
                    let output = format!("{}\n{}", session.log_tail(), answer.last_output());
                    let failure = TargetFailure::new(Symptom::TimedOut, summary, output.trim());
                    return Err(member.blame(failure.into()));
                }
                std::thread::sleep(READY_PAUSE);
            }
        }
        Ok(())
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>> {
        let Some(dump) = &self.config.dump else {
            return Ok(None);
        };
        let members = running.present(&self.members);
        let read = |member: &Member| {
            let finished = run(session, member, "dump", dump)?;
            let lines = finished.stdout.split(|&byte| byte == b'\n').take(SHOWN_DUMP_LINES);
            let first_lines = lines.map(|line| text::excerpt(&text::decode(line)) + "\n").collect();
            running.last_dump =
                DumpOutput { first_lines, stderr: finished.stderr(), is_read_back: false };
            if self.dumps_text {
                return Ok(Dump::from([(TEXT_KEY.to_owned(), text::decode(&finished.stdout))]));
            }
            Ok(parse_dump(finished.stdout)
                .map_err(|cause| TargetFailure::new(Symptom::Inconsistent, cause.0, cause.1))?)
        };
        agreed_dump(session, &members, read).map(Some)
    }

    fn check(&self, session: &Session, running: &mut Running) -> Result<()> {
        let Some(check) = &self.config.check else { return Ok(()) };
        // A fork serves only the same command line, and so never has read another state's file.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&running.printed);
        let file = (!running.printed.is_empty()).then(|| format!("/run/crashfarm-output-{hash:x}"));
        file.iter().try_for_each(|path| session.write_file(path, running.printed.clone()))?;
        let checked = self.members.iter().try_for_each(|member| {
            let path = file.as_deref().unwrap_or("/dev/null");
            let command =
                member.shell.clone().with_variable("CRASHFARM_OUTPUT", path).command(check);
            let finished = session.run(command, session.timeouts.check.0)?.or_failure("`check`");
            finished.map(drop).map_err(|failure| member.blame(failure.into()))
        });
        file.iter().try_for_each(|path| session.remove_file(path)).and(checked)
    }

    fn check_alive(&self, session: &Session, running: &Running) -> Result<()> {
        let check = |member, server| match (is_daemon(session, server)?, &self.config.ready) {
            // A server that has put itself in the background can only be asked, or looked for.
            (true, Some(ready)) => run(session, member, "ready", ready).map(drop),
            (true, None) if session.processes()?.is_empty() => {
                let summary = "the server went to the background, and is gone";
                Err(TargetFailure::new(Symptom::ExitedEarly, summary, session.log_tail()).into())
            }
            _ => Ok(()),
        };
        let mut servers = self.members.iter().zip(&running.servers);
        servers
            .try_for_each(|(member, server)| check(member, server).map_err(|it| member.blame(it)))
    }

    fn check_dump_pipes(&self, session: &Session, running: &Running) -> Result<()> {
        // A missing file is something that a dump shows, and the judge weighs.
        let is_error = |line: &str| !line.trim().is_empty() && !line.contains("No such file");
        let has_error = running.last_dump.stderr.lines().any(is_error);
        let Some(dump) = self.config.dump.as_ref().filter(|dump| has_error && dump.contains('|'))
        else {
            return Ok(());
        };
        for member in &self.members {
            let command = member.shell.command_with_pipefail(dump);
            let again = session.run(command, session.timeouts.check.0)?;
            if again.exit != Some(KILLED_BY_SIGPIPE) {
                let checked = again.or_failure("a command in a pipe of `dump`");
                checked.map_err(|failure| member.blame(failure.into()))?;
            }
        }
        Ok(())
    }

    fn members(&self) -> &[Member] {
        &self.members
    }
}

/// `KEY VALUE` lines. The error is what is wrong, and the line that shows it.
fn parse_dump(mut output: Vec<u8>) -> Result<Dump, (String, String)> {
    output.push(b'\n');
    let lines = Lines::default()
        .push(&output)
        .map_err(|error| (format!("in the dump, {error}"), String::new()))?;
    let mut dump = Dump::new();
    for line in lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()) {
        let (key, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        if dump.insert(key.to_owned(), value.trim_start().to_owned()).is_some() {
            return Err(("the dump repeats a key".to_owned(), text::excerpt(line)));
        }
    }
    Ok(dump)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dump_is_keys_and_values() {
        let dump = parse_dump(b"a 1\r\n\n  \nb\t\xff\nempty \nlast  2 3".to_vec()).unwrap();
        let rows: Vec<_> = dump.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        assert_eq!(rows, [("a", "1"), ("b", "\\xff"), ("empty", ""), ("last", "2 3")]);
    }

    #[test]
    fn a_repeated_key_is_refused() {
        assert_eq!(parse_dump(b"a 1\na 1\n".to_vec()).unwrap_err().0, "the dump repeats a key");
    }
}
