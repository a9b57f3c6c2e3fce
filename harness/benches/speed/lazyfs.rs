//! LazyFS, a FUSE filesystem that can forget what was not synced. `LAZYFS` names its binary.
//!
//! One of its cycles is some work, SIGKILL, clearing its cache, a restart and the check.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crashfarm::target::TargetChoice;
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use crate::native::{Native, Tuning, must_run};
use crate::subject::Subject;
use crate::tables::{Goal, Tables, median};
use crate::transcript::Transcript;

const CYCLES: usize = 15;
const OPS_A_CYCLE: usize = 20;
const MOUNT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn compare(
    name: &str,
    subject: &Subject<'_>,
    sql: &Transcript,
    goal: Goal,
    tables: &mut Tables,
) -> Result<()> {
    let Some(binary) = std::env::var_os("LAZYFS").filter(|path| !path.is_empty()) else {
        tables.unmeasured(name, "needs `LAZYFS=`");
        return Ok(());
    };
    let (theirs, ours) = race(binary.as_ref(), subject, sql, Tuning::Workload)?;
    tables.ratio(name, theirs, ours, goal);
    if let TargetChoice::Postgres(_) = subject.prepared.scenario.target {
        let name = format!("{name} with our verifier's settings");
        let (theirs, ours) = race(binary.as_ref(), subject, sql, Tuning::Verifier)?;
        tables.ratio(name, theirs, ours, Goal::None);
    }
    Ok(())
}

/// The time of one of its cycles, and of one of our states. They take turns.
fn race(
    binary: &Path,
    subject: &Subject<'_>,
    sql: &Transcript,
    tuning: Tuning,
) -> Result<(Duration, Duration)> {
    let mut native =
        Native::of(subject.prepared.scenario, sql, &subject.prepared.base_volumes()?, tuning)?;
    let mut lazyfs = LazyFs::mount(binary, native.files())?;
    native.root = lazyfs.folder.path().join("mount");
    native.start()?;
    let cycle = |index: usize| {
        let began = Instant::now();
        native.work_and_die(index * OPS_A_CYCLE..(index + 1) * OPS_A_CYCLE)?;
        lazyfs.clear_cache()?;
        native.start()?;
        native.check()?;
        let theirs = began.elapsed();
        let case = index % subject.cases.len();
        Ok((theirs, subject.time_warm(&subject.cases[case..=case])?[0].total()))
    };
    let times = (0..CYCLES).map(cycle).collect::<Result<(Vec<_>, Vec<_>)>>();
    drop(native);
    times.map(|(theirs, ours)| (median(theirs), median(ours)))
}

struct LazyFs {
    child: Child,
    orders: File,
    answers: BufReader<File>,
    folder: TempDir,
}

impl LazyFs {
    fn mount(binary: &Path, files: &Path) -> Result<LazyFs> {
        let folder = TempDir::new()?;
        must_run(Command::new("chmod").arg("755").arg(folder.path()))?;
        let [mount, orders, answers, config] =
            ["mount", "orders", "answers", "config.toml"].map(|name| folder.path().join(name));
        fs::create_dir(&mount)?;
        let settings = format!(
            "[faults]\nfifo_path = {orders:?}\nfifo_path_completed = {answers:?}\n\
             [cache]\napply_eviction = false\n\
             [cache.simple]\ncustom_size = \"0.5gb\"\nblocks_per_page = 1\n\
             [filesystem]\nlog_all_operations = false\nlogfile = \"\"\n"
        );
        fs::write(&config, settings)?;
        let fifo = |path: &Path| -> Result<File> {
            mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
            Ok(File::options().read(true).write(true).open(path)?)
        };
        let (orders, answers) = (fifo(&orders)?, BufReader::new(fifo(&answers)?));
        let others = if rustix::process::geteuid().is_root() { "allow_other," } else { "" };
        let options = format!("{others}modules=subdir,subdir={}", files.display());
        let mut command = Command::new(binary);
        command.arg(&mount).arg("--config-path").arg(config).args(["-f", "-o", &options]);
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let mut lazyfs = LazyFs { child, orders, answers, folder };

        let began = Instant::now();
        while mount.metadata()?.dev() == lazyfs.folder.path().metadata()?.dev() {
            let is_trying = lazyfs.child.try_wait()?.is_none() && began.elapsed() < MOUNT_TIMEOUT;
            ensure!(is_trying, "{} did not mount", binary.display());
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(lazyfs)
    }

    fn clear_cache(&mut self) -> Result<()> {
        self.orders.write_all(b"lazyfs::clear-cache\n")?;
        Ok(self.answers.read_line(&mut String::new()).map(drop)?)
    }
}

impl Drop for LazyFs {
    fn drop(&mut self) {
        let mount = self.folder.path().join("mount");
        let _ = must_run(Command::new("fusermount3").arg("-uz").arg(mount));
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
