//! What may not reach a finding, a report or the cache. Every secret here is made up.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::folder::{Ran, TestFolder};

const SECRET: &str = "MADE_UP_";

/// It never syncs, and reads its settings when it starts.
const STORE: &str = r#"
guest: {files: {/app: app}}
volumes: {data: {fs: posix, ordered_appends: true}}
target: {command: {setup: touch /data/log, dump: cat /app/settings > /dev/null; cat /data/log}}
workload: {script: {run: 'for n in 1 2 3; do echo "@try k$n v"; echo "k$n v" >> /data/log; echo @ack; done'}}
crash: {states: 4, write_after: false, background: quiet}
"#;

/// A user with a home, a cache and a TMPDIR of their own. The home's `work` has a file `a`.
struct User(TestFolder);

impl User {
    fn new(setup: &str) -> User {
        let here = TestFolder::new();
        here.shell("umask 022; mkdir -p home/work/app tmp; cd home/work; echo old > a; echo 1 > app/settings");
        here.write("home/work/store.yaml", STORE)
            .shell(&format!("umask 022; cd home/work; {setup}"));
        User(here)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// Runs shell text in `work`.
    fn types(&self, text: &str) -> Ran {
        let text = format!(
            "umask 022; crashfarm() {{ '{}' \"$@\"; }}; {text}",
            env!("CARGO_BIN_EXE_crashfarm")
        );
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &text]).current_dir(self.path("home/work"));
        shell.env("HOME", self.path("home")).env("TMPDIR", self.path("tmp"));
        shell.env_remove("XDG_CACHE_HOME").env_remove("CRASHFARM_CACHE");
        let ran = Ran::of(&mut shell, self.path("out"));
        assert!(!ran.said.contains(SECRET), "{}", ran.said);
        ran
    }

    #[track_caller]
    fn assert_clean(&self, places: &[&str]) {
        let files: Vec<PathBuf> = places.iter().flat_map(|it| files_in(&self.path(it))).collect();
        let leaks: Vec<_> =
            files.iter().filter(|it| holds_secret(&fs::read(it).unwrap())).collect();
        assert!(leaks.is_empty(), "{leaks:?}");
    }
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.is_symlink() => Vec::new(),
        Ok(entries) => entries.flat_map(|it| files_in(&it.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// It looks into compressed files, and into the members of an export.
fn holds_secret(bytes: &[u8]) -> bool {
    let in_members = || {
        let mut tar = tar::Archive::new(bytes);
        let members = tar.entries().unwrap().map(Result::unwrap);
        members.into_iter().any(|it| zstd::decode_all(it).is_ok_and(|it| holds_secret(&it)))
    };
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
        || zstd::decode_all(bytes).is_ok_and(|it| !it.is_empty() && holds_secret(&it))
        || bytes.starts_with(b"finding/") && in_members()
}

#[track_caller]
fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
}

const PLANTED: &str = "echo MADE_UP_1 > app/.env; mkdir app/.git; echo MADE_UP_2 > app/.git/config
    mkdir -m 700 ../.ssh; echo MADE_UP_3 > ../.ssh/key";

#[test]
fn no_command_leaves_a_file_that_nothing_read() {
    let user = User::new(PLANTED);
    user.types("crashfarm run store.yaml --jobs 1 --set guest.rootfs=host --out ../../out/run")
        .exits(1);
    let check =
        "cd; crashfarm check --out ../out/check --dump 'cat work/a' -- sed -i s/old/new/ work/a";
    user.types(check).exits(1);
    user.types("cd; crashfarm check --durable --verify true -- mv work/app moved").exits(1);
    for name in ["run", "check"] {
        let finding = format!("../../out/{name}/findings/*-1");
        user.types(&format!("crashfarm explain --markdown --no-guest {finding}")).exits(0);
        user.types(&format!("crashfarm export {finding} ../../out/{name}.finding")).exits(0);
        user.types(&format!("crashfarm export --raw {finding} ../../out/{name}.raw")).exits(0);
        for ending in ["/findings", "/report.html", "/journal.jsonl", ".finding", ".raw"] {
            assert_private(&user.path("out").join(format!("{name}{ending}")));
        }
    }
    user.types("crashfarm replay ../../out/run.finding").exits(1).says("REPRODUCED");
    user.types("crashfarm replay ~/.cache/crashfarm/checks/*")
        .exits(1)
        .says("REPRODUCED")
        .says("work/app");
    user.assert_clean(&["out", "tmp", "home/.cache/crashfarm/checks"]);
    assert_private(&user.path("home/.cache/crashfarm"));

    user.types("mkdir -p ~/.cache/crashfarm/checks/mine; crashfarm clean").exits(0).says("1 check");
    user.assert_clean(&["home/.cache"]);
    let left = files_in(&user.path("home/.cache"));
    // The lock, and the key by which one's own findings are known.
    assert!(left.len() == 2 && user.path("home/.cache/crashfarm/checks/mine").exists(), "{left:?}");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_disk_holds_only_the_files_that_were_read() {
    let user = User::new(PLANTED);
    for (fs, judge) in [("ext4", "--dump 'cat a'"), ("btrfs", "")] {
        let check =
            format!("crashfarm check --fs {fs} --states 6 --durable {judge} --out ../../out/{fs}");
        user.types(&format!("{check} -- sh -c 'echo new > a'")).exits(1).says("Finding: ");
        let replayed = user.types(&format!("crashfarm replay ../../out/{fs}/findings/*-1"));
        assert!(!replayed.exits(1).says("REPRODUCED").said.contains(".env"));
    }
    user.types("crashfarm run store.yaml --jobs 1 --set volumes.data.fs=ext4 --shrink 0s --out ../../out/run").exits(1);
    user.assert_clean(&["out", "tmp"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_private_file_that_was_read_is_only_named() {
    let user = User::new("echo MADE_UP_1 > app/settings; chmod 600 app/settings");
    user.types("crashfarm run store.yaml --jobs 1 --out ../../out").exits(1);
    user.types("crashfarm export ../../out ../../out/named").exits(0).says("app/settings");
    user.assert_clean(&["out"]);
    user.types("crashfarm export --with-private ../../out ../../packed").exits(0);
    assert!(holds_secret(&fs::read(user.path("packed")).unwrap()));

    user.types("crashfarm replay ../../out/named").exits(1).says("REPRODUCED");
    let changed = user.types("echo other > app/settings; crashfarm replay ../../out/named");
    changed.exits(3).says("app/settings is missing or has changed");
    user.types("crashfarm replay ../../packed").exits(1).says("REPRODUCED");
}

#[test]
fn a_secret_reaches_the_target_and_nothing_else() {
    let user = User::new(":");
    let sets = r#"--set 'secrets=[TOKEN]' --set 'target.command.setup=touch /data/log; echo $TOKEN > /data/token'
        --set 'target.command.dump=echo "it is $TOKEN" >&2; grep -qx $TOKEN /data/token; cat /data/log'
        --set 'description=a' --set "env.CURL='curl -H \"Authorization: Bearer abcdefgh\"'""#;
    let run =
        format!("crashfarm run store.yaml --jobs 1 {} --out ../../out", sets.replace('\n', ""));
    user.types(&run).exits(2).says("the secret TOKEN is not set");
    user.types(&format!("TOKEN=a {run}")).exits(2).says("fewer than 6 bytes");
    user.types(&format!("export TOKEN=MADE_UP_1; {run}"))
        .exits(1)
        .says("it is ***")
        .says("lost-ack");
    let report = fs::read_to_string(user.path("out/report.html")).unwrap();
    assert!(report.contains("Authorization: ***") && !report.contains("abcdefgh"));

    user.types("crashfarm replay ../../out").exits(2).says("the secret TOKEN is not set");
    user.types("export TOKEN=MADE_UP_1; crashfarm replay ../../out").exits(1).says("REPRODUCED");
    user.assert_clean(&["out", "tmp", "home"]);
}
