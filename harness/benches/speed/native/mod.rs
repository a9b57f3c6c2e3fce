//! A target run on the host, on the files of a crash state, which are held in memory.

mod server;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use crashfarm::disk::image_file;
use crashfarm::scenario::Scenario;
use crashfarm::target::{TargetChoice, postgres};
use crashfarm::workload::WorkloadChoice;
use crashfarm::yaml::TextOr;
use crashfarm_core::{CrashCase, Image, StateTimes, Volumes};
use crashfarm_image::find_program;
use tempfile::TempDir;

use crate::transcript::Transcript;
use server::Server;

/// PostgreSQL refuses to run as root, so root runs everything as this user.
const NOBODY: u32 = 65_534;

/// PostgreSQL's settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    /// Those of a guest that runs the workload.
    Workload,
    /// Those of a guest that only checks.
    Verifier,
}

pub struct Native<'a> {
    scenario: &'a Scenario,
    sql: &'a Transcript,
    /// Has a folder for each volume.
    files: TempDir,
    /// Where the target finds them.
    pub root: PathBuf,
    server: Option<Server>,
}

impl<'a> Native<'a> {
    pub fn unpack(
        scenario: &'a Scenario,
        sql: &'a Transcript,
        case: &CrashCase,
        tuning: Tuning,
    ) -> Result<Native<'a>> {
        Native::of(scenario, sql, &case.recording.volumes_in(&case.state)?, tuning)
    }

    pub fn of(
        scenario: &'a Scenario,
        sql: &'a Transcript,
        volumes: &Volumes,
        tuning: Tuning,
    ) -> Result<Native<'a>> {
        let Volumes::Disks(images) = volumes else { bail!("the volumes are not disks") };
        let files = TempDir::new_in("/dev/shm")?;
        let root = files.path().to_owned();
        for (name, image) in scenario.volumes.keys().zip(images) {
            copy_out(image, &root.join(name))?;
        }
        if let TargetChoice::Postgres(_) = scenario.target {
            let link = root.join("data/pg/pg_wal");
            fs::remove_file(&link)?;
            symlink("../../wal/pg-wal", link)?;
            let settings = postgres::own_settings(tuning == Tuning::Verifier, u32::MAX);
            fs::write(root.join("data/pg/postgresql.auto.conf"), settings)?;
        }
        if rustix::process::geteuid().is_root() {
            must_run(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(&root))?;
        }
        Ok(Native { scenario, sql, files, root, server: None })
    }

    pub fn files(&self) -> &Path {
        self.files.path()
    }

    /// The phases that a guest goes through too.
    pub fn time_check(mut self) -> Result<StateTimes> {
        let began = Instant::now();
        self.start()?;
        let recover = began.elapsed();
        self.check()?;
        let dump = began.elapsed() - recover;
        self.server = None;
        Ok(StateTimes {
            recover,
            dump,
            clean_up: began.elapsed() - recover - dump,
            ..StateTimes::default()
        })
    }

    pub fn start(&mut self) -> Result<()> {
        let port = server::free_port()?;
        let serve = match &self.scenario.target {
            TargetChoice::Command(_) | TargetChoice::Files(_) => return Ok(()),
            TargetChoice::Minidb(_) => {
                let mut serve = Command::new(crate::BINARY);
                serve.arg0("minidb").args(["serve", "--listen", &format!("127.0.0.1:{port}")]);
                serve.arg("--data").arg(self.root.join("data/minidb"));
                serve.arg("--wal").arg(self.root.join("wal/minidb-wal"));
                serve
            }
            TargetChoice::Postgres(config) => {
                let data = self.root.join("data/pg");
                let _ = fs::remove_file(data.join("postmaster.pid"));
                let bindir = config.bindir.as_ref().context("no PostgreSQL")?;
                let mut serve = Command::new(bindir.join("postgres"));
                serve.arg("-D").arg(data).args(["-h", "127.0.0.1", "-p", &port.to_string()]);
                if rustix::process::geteuid().is_root() {
                    serve.uid(NOBODY).gid(NOBODY).current_dir("/");
                }
                serve
            }
        };
        self.server = Some(Server::start(serve, port)?);
        Ok(())
    }

    pub fn check(&mut self) -> Result<()> {
        let TargetChoice::Command(config) = &self.scenario.target else {
            return self.server.as_mut().context("no server runs")?.send(&self.sql.check);
        };
        let mut texts = config.dump.iter().chain(&config.check);
        texts.try_for_each(|text| must_run(&mut self.shell(text)))
    }

    /// Does the operations with these numbers, and then gets SIGKILL.
    pub fn work_and_die(&mut self, ops: std::ops::Range<usize>) -> Result<()> {
        let WorkloadChoice::Requests(requests) = &self.scenario.workload else {
            let mut server = self.server.take().context("no server runs")?;
            server.send(&self.sql.transactions[ops])?;
            return server.kill();
        };
        let run = requests.run.as_ref().context("the workload has no `run`")?;
        let TextOr::Text(ack) = &requests.ack else { bail!("the ack is a pattern") };
        let mut client = self.shell(&format!("exec {run}"));
        let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut input = client.stdin.take().context("no input")?;
        let mut answers = BufReader::new(client.stdout.take().context("no output")?).lines();
        for op in ops {
            let fill =
                |text: &str| text.replace("{key}", &format!("k{op}")).replace("{value}", "v");
            writeln!(input, "{}", fill(&requests.send))?;
            ensure!(answers.next().transpose()? == Some(fill(ack)), "no ack");
        }
        client.kill()?;
        Ok(client.wait().map(drop)?)
    }

    fn shell(&self, text: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &text.replace("/data/", "data/")]).current_dir(&self.root);
        shell.envs(self.scenario.env.iter().map(|(name, value)| (name, &value.0)));
        shell
    }
}

/// Replays an ext4 image's journal, and copies its files to a new folder.
fn copy_out(image: &Image, folder: &Path) -> Result<()> {
    let raw = folder.with_extension("raw");
    image_file::save(image, &File::create(&raw)?)?;
    // Its exit code tells of what it has mended. What it could not will fail the check.
    Command::new(find_program("e2fsck")?).args(["-y", "-E", "journal_only"]).arg(&raw).output()?;
    fs::create_dir(folder)?;
    let mut copy = Command::new(find_program("debugfs")?);
    must_run(copy.args(["-c", "-R", "rdump / ."]).arg(&raw).current_dir(folder))?;
    Ok(fs::remove_file(raw)?)
}

pub fn must_run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
