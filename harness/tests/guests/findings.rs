//! A finding's life with real guests: stored, shrunk, moved, replayed, fixed and entered.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::Value;

use crate::folder::TestFolder;

/// The log is synced and the markers are not, so only a dump that reads the log keeps the promise.
const MARKERS: &str = r#"
guest: {programs: [sync], files: {/usr/local/bin/dump: dump.sh}}
volumes: {data: {size: 16MiB}}
target: {command: {setup: touch /data/log, dump: dump}}
workload:
  script:
    run: |
      for n in $(seq 8); do
        echo "@try k$n yes"
        echo "k$n yes" >> /data/log && sync /data/log
        touch /data/k$n
        echo @ack; sleep 0.1
      done
"#;
const READS_MARKERS: &str = "#!/bin/sh\nls /data | sed -n 's/^k.*/& yes/p'\n";
const READS_LOG: &str = "#!/bin/sh\ncat /data/log\n";

fn write_program(here: &TestFolder, name: &str, text: &str) {
    here.write(name, text);
    fs::set_permissions(here.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn manifest(finding: impl AsRef<Path>) -> Value {
    let text = fs::read(finding.as_ref().join("finding.json")).unwrap();
    serde_json::from_slice::<Value>(&text).unwrap()["finding"].take()
}

fn contents(dir: &Path) -> Vec<(PathBuf, blake3::Hash)> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let of = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => vec![(path.clone(), blake3::hash(&fs::read(path).unwrap()))],
    };
    paths.into_iter().flat_map(of).collect()
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_finding_is_shrunk_moved_replayed_fixed_and_entered() {
    let home = TestFolder::new();
    write_program(home.write("markers.yaml", MARKERS), "dump.sh", READS_MARKERS);
    let ran = home.run(&["markers.yaml", "--fail-fast", "--shrink", "10m"]).exits(1);
    let relative = ran.entries()[0]["findings"][0]["path"].as_str().unwrap().to_owned();
    let moved = home.path().join("moved");
    fs::rename(&ran.out, &moved).unwrap();
    let finding = format!("moved/{relative}");

    let stored = manifest(moved.join(&relative));
    let cut = |witness: &str| stored[witness]["state"]["cut"].as_u64().unwrap();
    assert!(cut("shrunk") < cut("found"), "{stored:#}");
    assert_eq!(stored["is_minimal"], true);
    home.crashfarm(&["validate", &format!("{finding}/scenario.yaml")]).exits(0);

    // Elsewhere, with an empty cache, and without the file that the scenario names.
    let away = TestFolder::new();
    let export = away.path().join("bug.finding");
    home.crashfarm(&["export", &finding, export.to_str().unwrap()]).exits(0);
    fs::remove_file(home.path().join("dump.sh")).unwrap();
    let mut replay = away.command(&["replay", "bug.finding", "--accel", "tcg"]);
    let replayed = replay.env("CRASHFARM_CACHE", away.path().join("cache")).output().unwrap();
    let said = String::from_utf8_lossy(&replayed.stdout);
    assert_eq!(replayed.status.code(), Some(1), "{replayed:?}");
    assert!(said.starts_with("REPRODUCED markers (seed 1)\n  lost-ack"), "{said}");

    // The fixed program has the path that the broken one had.
    write_program(&home, "dump.sh", READS_LOG);
    let fix = "guest.files./usr/local/bin/dump=dump.sh";
    let fixed = home.crashfarm(&["replay", &finding, "--set", fix]).exits(0).says("GONE markers");
    fixed.says(&format!("crashfarm run {finding}/scenario.yaml --seed 1 --set '{fix}'"));

    let before = contents(&moved);
    drive_the_shell(&home, &finding);
    pipe_to_the_shell(&home, &finding);
    assert_eq!(contents(&moved), before);
}

fn drive_the_shell(here: &TestFolder, finding: &str) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags).unwrap());
    unlockpt(&master).unwrap();
    let peer = ioctl_tiocgptpeer(&master, flags).unwrap();
    let resize = |ws_row, ws_col| {
        tcsetwinsize(&master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    };
    resize(31, 151);
    let stream = || peer.try_clone().unwrap();
    let mut command = here.command(&["shell", finding]);
    let mut shell = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();

    let mut terminal = Terminal::new(&master);
    terminal.awaits("# ");
    terminal.types("cat /data/log; stty size\r").awaits("k1 yes").awaits("31 151");
    resize(40, 160);
    terminal.types("until stty size | grep '^40'; do sleep 0.1; done\r").awaits("40 160");
    terminal.awaits("# ").types("sh -c 'echo $((6 * 7)); exec sleep 999'\r").awaits("42");
    terminal.types("\x03").awaits("# ");
    terminal.types("printf '\\033]0;title\\007'\r").awaits("\\u{1b}]0;title");
    terminal.awaits("# ").types("rm /data/log; sync; exit\r");
    assert!(shell.wait().unwrap().success());
    assert!(tcgetattr(&peer).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO));
}

fn pipe_to_the_shell(here: &TestFolder, finding: &str) {
    let mut command = here.command(&["shell", finding]);
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(b"head -1 /data/log\nprintf '\\033\\377'\n").unwrap();
    assert_eq!(shell.wait_with_output().unwrap().stdout, b"k1 yes\n\x1b\xff");
}

/// The user's side of a pseudo-terminal.
struct Terminal<'a> {
    keyboard: &'a File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal<'_> {
    fn new(master: &File) -> Terminal<'_> {
        let ((sender, screen), mut output) = (mpsc::channel(), master.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        Terminal { keyboard: master, screen, unread: String::new() }
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn awaits(&mut self, text: &str) -> &mut Self {
        loop {
            if let Some((_, rest)) = self.unread.split_once(text) {
                self.unread = rest.to_owned();
                return self;
            }
            let Ok(bytes) = self.screen.recv_timeout(Duration::from_secs(180)) else {
                panic!("no {text:?} in {:?}", self.unread);
            };
            self.unread += &String::from_utf8_lossy(&bytes);
        }
    }
}

/// Direct writes, since the page cache could put half a page on the disk with no tear at all.
const PAGES_IN_PLACE: &str = r#"
target:
  command:
    setup: head -c 32768 /dev/zero | tr '\0' a > /data/pages
    check: |
      for page in 0 1 2 3; do
        test $(dd if=/data/pages bs=8k skip=$page count=1 | tr -s a-z | wc -c) = 1
      done
workload:
  script:
    run: |
      for letter in b c d; do
        echo "@try all $letter"
        head -c 8192 /dev/zero | tr '\0' $letter > /tmp/page
        for page in 0 1 2 3; do
          dd if=/tmp/page of=/data/pages bs=8k seek=$page oflag=direct conv=notrunc
        done
        sync /data/pages
        echo @ack
      done
promise: consistent
expect: [corrupt]
"#;

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_torn_page_shrinks_on_demand_to_one_write() {
    let here = TestFolder::new();
    let ran = here.write("pages.yaml", PAGES_IN_PLACE).run(&["pages.yaml", "--fail-fast"]);
    let ran = ran.exits(0);
    let finding = ran.first_finding();
    assert_eq!(manifest(&finding)["is_minimal"], false);

    let explain = ["explain", &finding, "--shrink", "10m"];
    let explained = here.crashfarm(&explain).exits(0).says("/data/pages");
    let shrunk = explained.said.lines().find(|line| line.starts_with("Shrunk:")).unwrap();
    assert!(shrunk.ends_with("with 0 dropped writes and 1 torn write"), "{}", explained.said);
    assert_eq!(manifest(&finding)["is_minimal"], true);
}

#[test]
fn a_finding_meets_a_new_minidb() {
    let here = TestFolder::new();
    let ran = here.run(&["minidb-bug-skip-wal-fsync", "--fail-fast", "--shrink", "0s"]).exits(0);
    let finding = ran.first_finding();

    write_program(&here, "minidb", "#!/bin/sh\necho this is the new minidb; exit 7\n");
    let new_minidb = "guest.files./usr/local/bin/minidb=minidb";
    let replay = ["replay", &finding, "--set", new_minidb];
    let replayed = here.crashfarm(&replay).exits(1);
    replayed.says("this is the new minidb").says("run minidb-bug-skip-wal-fsync --seed 1");
}
