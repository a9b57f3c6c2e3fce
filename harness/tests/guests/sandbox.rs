//! The sandbox and the host root: they work for any user, and nothing in them reaches the host.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::folder::{Ran, TestFolder as Folder};
use crate::nightly::eventually;

/// A correct store, whose workload also runs `$WORK`.
const STORE: &str = r#"
volumes: {data: {fs: posix}}
env: {WORK: 'true', SYNC: sync}
target:
  command: {setup: echo 0 > /data/n, dump: 'echo "n $(cat /data/n)"'}
workload:
  script: {run: 'echo @try n 1; eval "$WORK"; echo 1 1<> /data/n; $SYNC; echo @ack'}
crash: {states: 4}
"#;

/// Gives a private mount namespace a /dev/fuse that anyone may open, and leaves root.
const AS_ORDINARY_USER: &str = r#"
mkdir -p nodes; mount -t tmpfs none nodes; mknod -m 666 nodes/fuse c 10 229
mount --bind nodes/fuse /dev/fuse
exec setpriv --reuid 23456 --regid 23456 --clear-groups "$@"
"#;

/// Gives a private mount namespace a /dev with no more than QEMU needs.
pub const WITHOUT_FUSE: &str = r#"
mkdir -p nodes; mount -t tmpfs none nodes
for node in null zero random urandom; do touch nodes/$node; mount --bind /dev/$node nodes/$node; done
mount --rbind nodes /dev
exec "$@"
"#;

/// Tries to reach what the test has made on the host.
const REACH_OUT: &str = r#"
import os, signal, socket, subprocess, sys

def fails(attempt):
    try:
        attempt()
    except OSError:
        return True

here, pid, port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
assert open(f"{here}/file").read() == "old"
for name in ["file", "new"]:
    print("new", file=open(f"{here}/{name}", "w"))
os.remove(f"{here}/other")
assert fails(lambda: open(f"/.crashfarm/host{here}/file", "w"))
assert fails(lambda: os.kill(pid, signal.SIGTERM))
assert fails(lambda: socket.create_connection(("127.0.0.1", port)))
for name in [f"{here}/socket", f"\0{here}"]:
    assert fails(lambda: socket.socket(socket.AF_UNIX).connect(name))

assert os.listdir("/run") == [] and "SECRET" not in os.environ
assert not any(os.access(path, os.W_OK) for path in ["/proc/sys/kernel/hostname", "/sys/kernel"])
assert fails(lambda: os.listdir("/proc/1/root"))
for command in ["mount -t tmpfs none /data", "umount -l /data", "unshare -rm true"]:
    assert subprocess.run(command.split(), stderr=subprocess.DEVNULL).returncode != 0, command
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

/// A folder that any user can work in, with its own cache and a crashfarm that they can run.
pub struct OpenFolder(TempDir);

impl OpenFolder {
    pub fn new() -> OpenFolder {
        let folder = OpenFolder(tempfile::Builder::new().prefix("a:b, c").tempdir().unwrap());
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        // Copied by another process, so that no child of ours holds the program open for writing.
        let mut copy = Command::new("install");
        copy.arg(env!("CARGO_BIN_EXE_crashfarm")).arg(folder.path());
        assert!(copy.status().unwrap().success());
        folder.write("store.yaml", STORE);
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
        fs::set_permissions(self.path().join(name), Permissions::from_mode(0o666)).unwrap();
    }

    /// A command that runs its arguments as this user.
    pub fn as_user(user: User) -> Command {
        match (user, geteuid().is_root()) {
            (User::Ordinary, true) => in_mount_namespace(AS_ORDINARY_USER),
            (User::Root, false) => in_mount_namespace(r#"exec "$@""#),
            _ => Command::new("env"),
        }
    }

    /// `crashfarm run` of the store, in a sandbox on the host root.
    fn command(&self, user: User, work: &str) -> Command {
        let mut command = OpenFolder::as_user(user);
        command.args(["./crashfarm", "run", "store.yaml", "--machine=sandbox", "--out=out"]);
        command.args(["--set=guest.rootfs=host", &format!("--set=env.WORK={work}")]);
        command.current_dir(self.path()).env("CRASHFARM_CACHE", "cache").env("SECRET", "1");
        command
    }
}

/// A command that runs `script` as root of a new mount namespace. Its arguments are the script's.
pub fn in_mount_namespace(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args([if geteuid().is_root() { "-m" } else { "-rm" }, "sh", "-ec", script, "sh"]);
    command
}

pub fn finish(command: &mut Command, folder: &Path) -> Ran {
    Ran::of(command, folder.join("out"))
}

fn run_store(folder: &Folder, machine: &str, sets: &[&str]) -> Ran {
    let fixed = ["store.yaml", "--machine", machine, "--fail-fast", "--shrink", "0s"];
    folder.write("store.yaml", STORE).run_with(&fixed, sets)
}

fn reaches_nothing(user: User) {
    let folder = OpenFolder::new();
    let here = folder.path().to_str().unwrap();
    for (name, text) in [("file", "old"), ("other", "old"), ("reach_out.py", REACH_OUT)] {
        folder.write(name, text);
    }
    let mut process = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let unix = [
        SocketAddr::from_pathname(folder.path().join("socket")),
        SocketAddr::from_abstract_name(here),
    ]
    .map(|name| UnixListener::bind_addr(&name.unwrap()).unwrap());
    fs::set_permissions(folder.path().join("socket"), Permissions::from_mode(0o777)).unwrap();

    let (pid, port) = (process.id(), tcp.local_addr().unwrap().port());
    let work = format!("python3 '{here}/reach_out.py' '{here}' {pid} {port}");
    let ran = finish(&mut folder.command(user, &work), folder.path()).exits(0);
    assert_eq!(ran.entry("store")["machine"], "sandbox");

    let read = |name| fs::read_to_string(folder.path().join(name)).ok();
    assert_eq!(["file", "other", "new"].map(read), [Some("old".into()), Some("old".into()), None]);
    assert!(process.wait().unwrap().success(), "a signal reached the host's process");
    tcp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    for listener in unix {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn nothing_reaches_the_host_from_roots_sandbox() {
    reaches_nothing(User::Root);
}

#[test]
fn nothing_reaches_the_host_from_an_ordinary_users_sandbox() {
    reaches_nothing(User::Ordinary);
}

#[test]
fn nothing_is_left_after_the_controller_is_killed() {
    let folder = OpenFolder::new();
    let descendants = |pid: u32| {
        let (mut found, mut next) = (vec![pid.to_string()], 0);
        while let Some(pid) = found.get(next) {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten()
            {
                let children = fs::read_to_string(thread.path().join("children"));
                found.extend(children.unwrap_or_default().split_whitespace().map(str::to_owned));
            }
            next += 1;
        }
        found
    };
    let status = |pid: &String| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();

    let work = "setsid sleep 600 & while :; do echo more > /data/busy; done";
    let mut command = folder.command(User::Ordinary, work);
    let mut controller = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let sleeps = || descendants(controller.id()).iter().any(|pid| status(pid).contains("(sleep)"));
    eventually("the workload runs", || sleeps().then_some(()));
    let processes = descendants(controller.id());
    controller.kill().unwrap();
    controller.wait().unwrap();

    // An orphan that has ended is the host's init's to collect.
    let has_ended = |pid| status(pid).is_empty() || status(pid).contains(") Z ");
    eventually("every process has ended", || processes.iter().all(has_ended).then_some(()));
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    assert!(!mounts.lines().any(|line| line.starts_with("crashfarm ")), "{mounts}");
}

#[test]
fn a_state_finds_nothing_of_the_one_before() {
    let check = "target.command.check=test -z \"$(pidof sleep)\"; test $(id -un) = ann; \
                 for left in /tmp/left /dev/shm/left ~/left; do test ! -e $left; touch $left; done; \
                 setsid sleep 600 &";
    run_store(&Folder::new(), "sandbox", &[check, "guest.user=ann"]).exits(0);
}

#[test]
fn a_syncfs_saves_its_own_volume_with_its_mappings_and_no_other() {
    let folder = Folder::new();
    let run = |synced: &str| {
        let script = format!(
            "import ctypes, mmap, os\n\
             mapping = mmap.mmap(os.open('/data/n', os.O_RDWR), 0)\n\
             print('@try n 1', flush=True); mapping[:1] = b'1'\n\
             assert ctypes.CDLL(None).syncfs(os.open('{synced}', os.O_RDONLY)) == 0\n\
             print('@ack', flush=True)"
        );
        let path = folder.write("map.py", &script).path().join("map.py");
        let workload = format!("workload.script.run=python3 '{}'", path.display());
        run_store(&folder, "sandbox", &["guest.rootfs=host", &workload])
    };
    run("/data").exits(0);
    run("/tmp").exits(1);
}

#[test]
fn only_the_bare_word_is_the_host_root() {
    let validate = ["validate", "script-replace-file", "--set", "guest.rootfs=./host"];
    Folder::new().crashfarm(&validate).exits(2).says("host does not exist");
}

#[test]
fn without_fuse_a_guest_does_the_work() {
    let folder = Folder::new();
    folder.write("store.yaml", STORE);
    let run = |arguments: &[&str]| {
        let mut command = in_mount_namespace(WITHOUT_FUSE);
        command.arg(env!("CARGO_BIN_EXE_crashfarm")).args(arguments).arg("--accel=tcg");
        finish(command.current_dir(folder.path()), folder.path())
            .says("the sandbox cannot run here (cannot open /dev/fuse")
            .says("modprobe fuse")
    };
    run(&["run", "store.yaml", "--machine=sandbox"]).exits(3);
    let ran = run(&["run", "store.yaml", "--jobs=1", "--out=out"]).exits(0).says("using a guest");
    assert_eq!(ran.entry("store")["machine"], "tcg");
}

#[test]
fn a_host_that_forbids_user_namespaces_is_told_which_setting() {
    let folder = Folder::new();
    // The limit is that of the test's own namespace.
    let forbid = r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["-r", "sh", "-ec", forbid, "sh", env!("CARGO_BIN_EXE_crashfarm")]);
    command.args(["run", "store.yaml", "--machine=sandbox"]);
    let here = folder.write("store.yaml", STORE).path();
    let ran = finish(command.current_dir(here), here).exits(3);
    ran.says("making a user namespace").says("sysctl user.max_user_namespaces=");
}

#[test]
fn with_no_user_namespaces_a_check_takes_a_guest_or_says_what_to_install() {
    let folder = Folder::new();
    let forbid = r#"echo 0 > /proc/sys/user/max_user_namespaces; PATH=$0 exec "$@""#;
    let here = folder.write("conf", "old").path();
    let check = |path: &str| {
        let mut command = Command::new("unshare");
        command.args(["-r", "sh", "-ec", forbid, path, env!("CARGO_BIN_EXE_crashfarm")]);
        command.args(["check", "--fail-fast", "--", "/bin/sed", "-i", "s/old/new/", "conf"]);
        finish(command.current_dir(here), here).says("using a guest")
    };
    check(&std::env::var("PATH").unwrap()).exits(1).says("UNSAFE");
    check("/nowhere").exits(3).says("install qemu-system");
}

#[test]
fn only_a_finding_of_ones_own_opens_in_the_sandbox() {
    let mut folder = Folder::new();
    folder.write("store.yaml", STORE);
    folder.run(&["store.yaml", "--set=env.SYNC=true", "--shrink=0s"]).exits(1);
    folder.env = vec![("PATH", "/nowhere".into())];
    folder.crashfarm(&["replay", "out-1"]).exits(1).says("REPRODUCED");
    folder.crashfarm(&["explain", "out-1"]).exits(0).says("/data/n is not synced");
    let mut shell = folder.command(&["shell", "out-1"]);
    shell.stdin(
        fs::File::open(folder.write("script", "echo n=$(cat /data/n)").path().join("script"))
            .unwrap(),
    );
    assert_eq!(shell.output().unwrap().stdout, b"n=0\n");
    folder.crashfarm(&["replay", "out-1", "--machine=vm"]).says("install qemu-system");

    folder.env.push(("CRASHFARM_CACHE", folder.path().join("another user's").into()));
    folder.crashfarm(&["replay", "out-1", "--machine=sandbox"]).exits(2).says("only in a guest");
    assert!(!folder.crashfarm(&["replay", "out-1"]).said.contains("REPRODUCED"));
}

#[test]
fn a_sandbox_needs_no_program_of_a_guest() {
    let folder = OpenFolder::new();
    let hide = r#"for dir in /usr/sbin /usr/local/sbin; do mount -t tmpfs none $dir; done
                  PATH=/nowhere exec "$@""#;
    let mut command = in_mount_namespace(hide);
    command.args(["./crashfarm", "run", "store.yaml", "--set=guest.rootfs=host", "--out=out"]);
    command.args(["--set=env.WORK=test ! -e /.crashfarm/bin", "--kernel=none"]);
    command.current_dir(folder.path()).env("CRASHFARM_CACHE", "cache");
    finish(&mut command, folder.path()).exits(0);
}

#[test]
fn a_guest_sees_the_host_root_as_its_user() {
    let folder = Folder::new();
    folder.write("mine", "old").write("added", "added");
    let work = format!(
        "env.WORK=cd '{0}'; test -O mine -a -O /data/n; echo new > mine; \
         test $(cat '/.crashfarm/host{0}/mine') = old -a $(cat /bin/added) = added; \
         test $(id -u) = 4321 -a -z \"$(ls /run)\"",
        folder.path().display()
    );
    let sets = [&work, "guest.rootfs=host", "guest.user='4321'", "guest.files./bin/added=added"];
    let ran = run_store(&folder, "vm", &sets).exits(0);
    assert_ne!(ran.entry("store")["machine"], "sandbox");
    assert_eq!(fs::read_to_string(folder.path().join("mine")).unwrap(), "old");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_finding_replays_in_a_guest_once_the_hosts_files_are_gone() {
    let folder = Folder::new();
    let here = folder.path().display();
    let dump =
        format!("target.command.dump=test -s '{here}/private'; echo n $('{here}/show' /data/n)");
    let listed = ["guest.programs=[./show]", "target.command.dump=echo n $(show /data/n)"];
    for root in [["guest.rootfs=host", &dump], listed] {
        folder.shell("install /bin/cat show; echo a-private-word > private");
        let ran = run_store(&folder, "sandbox", &[root[0], root[1], "env.SYNC='true'"]).exits(1);
        folder.shell("rm show private");
        let finding = ran.first_finding();
        folder.crashfarm(&["replay", &finding, "--machine=vm"]).exits(1).says("REPRODUCED");

        for part in fs::read_dir(ran.out.join("findings/shared")).unwrap() {
            let bytes = zstd::decode_all(fs::File::open(part.unwrap().path()).unwrap()).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains("a-private-word"));
        }
    }
}

#[test]
fn servers_run_in_the_sandbox() {
    let folder = Folder::new();
    let run = |name: &str, sets: &[&str]| {
        let posix = ["volumes.data={fs: posix, fsync_saves_name: true}", "crash.states=3"];
        let ran = folder.run_with(&[name, "--machine=sandbox"], &[&posix, sets].concat());
        assert_eq!(ran.exits(0).entry(name)["machine"], "sandbox");
    };
    run("postgres-safe", &["target.postgres.wal_volume=data", "guest.rootfs=host"]);
    let start = "target.command.start=redis-server --bind 127.0.0.1 --dir /data --appendonly yes \
                 --appendfsync always";
    run("redis-always", &[start, "target.command.ready=null"]);
}

#[test]
fn a_recovery_that_runs_away_with_memory_is_stopped_and_is_no_finding() {
    let folder = Folder::new();
    // Only a crash leaves the marker, so only a recovery takes the memory.
    let marked = "workload.script.run=touch /data/busy; sync; echo @try n 1; \
                  echo 1 1<> /data/n; sync; echo @ack; rm /data/busy";
    let check = "target.command.check=test ! -e /data/busy || \
                 python3 -c 'import time; held = b\"x\" * (1100 << 20); time.sleep(20)'";
    run_store(&folder, "sandbox", &[marked, check, "guest.rootfs=host", "guest.memory=128MiB"])
        .exits(3)
        .says("ran out of memory: raise guest.memory");
}

#[test]
fn a_folder_that_is_brought_in_leaves_its_results_behind() {
    let folder = Folder::new();
    folder.write("store.yaml", STORE).shell("mkdir -p own/results; touch own/results/table");
    let work = "--set=env.WORK=test -e /app/own/results/table -a ! -e /app/results";
    for _ in 0..2 {
        folder.crashfarm(&["run", "store.yaml", "--set=guest.files./app=.", work]).exits(0);
    }
}
