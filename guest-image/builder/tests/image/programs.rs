//! Host programs and files, really run inside the image.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crashfarm_image::{RootForm, RootSpec, build_root, postgres_files};

use crate::support::{Bench, assert_has, message, spec};

/// A program that prints `answer`, which it gets from a library in `app/lib`.
pub fn program_with_library(bench: &Bench, answer: u32, flags: &[&str]) -> PathBuf {
    bench.compile(
        "app/lib/libanswer.so",
        &format!("int answer() {{ return {answer}; }}"),
        &["-shared", "-fPIC"],
    );
    let source = "#include <stdio.h>\nint answer(); int main() { printf(\"%d\\n\", answer()); }";
    bench.compile("app/bin/ask", source, &[&["-Lapp/lib", "-lanswer"], flags].concat())
}

#[test]
fn a_root_has_a_shell_tools_and_accounts() {
    let bench = Bench::new();
    let guest = bench.guest(&spec(&[], &[]));
    assert_eq!(
        guest.run("id -un; id -gn; echo b a | awk '{print $2}' > /tmp/x; cat /tmp/x"),
        "tester\ntester\na"
    );
    assert_has(&guest.run("cat /etc/hosts"), "127.0.0.1 localhost");
    for folder in ["/", "/dev", "/proc", "/sys", "/run", "/root"] {
        assert_eq!(guest.stat(folder), "0755 0:0");
    }
    assert_eq!([guest.stat("/tmp"), guest.stat("/var/tmp")], ["01777 0:0"; 2]);
    assert_eq!(guest.stat("/home/tester"), "0755 1000:1000");
}

#[test]
fn well_known_programs_work_and_win_over_applets() {
    let bench = Bench::new();
    let guest = bench.guest(&spec(&["gzip", "redis-server", "git"], &[]));
    assert_has(&guest.run("gzip --version"), "Free Software Foundation");
    assert_has(&guest.run("redis-server --version"), "Redis server");
    let commit = "cd /tmp; git init -q r; cd r; echo 1 > f; git add f
        git -c user.name=a -c user.email=a@b commit -qm first; git submodule status
        test -f .git/info/exclude; git log --format=%s";
    assert_eq!(guest.run(commit), "first");
}

#[test]
fn files_are_readable_by_all_and_bring_what_they_need() {
    let bench = Bench::new();
    bench.write("tools/a \"quoted\" name", "text", 0o600);
    bench.write("tools/greet", "#!/usr/bin/env bash\necho ${BASH_VERSION:+bash}", 0o700);
    bench.write("tools/never-run", "#!/no/such/interpreter\n", 0o700);
    symlink("greet", bench.path("tools/link")).unwrap();
    program_with_library(&bench, 42, &["-Wl,-rpath,$ORIGIN/../lib"]);
    let guest = bench.guest(&spec(
        &[],
        &[("/opt/é, x", &bench.path("tools")), ("/srv/bin/ask", &bench.path("app/bin/ask"))],
    ));
    assert_eq!(guest.run("cd /opt/é*; ./link; readlink link; cat a*"), "bash\ngreet\ntext");
    assert_eq!(guest.stat("/opt/é, x/a \"quoted\" name"), "0644 0:0");
    assert_eq!(guest.stat("/opt/é, x/greet"), "0755 0:0");
    // There is no /proc here to tell the loader where the program is.
    assert_eq!(guest.run("LD_ORIGIN_PATH=/srv/bin /srv/bin/ask"), "42");
}

#[test]
fn a_changed_library_or_folder_rebuilds_the_image() {
    let bench = Bench::new();
    let ask = program_with_library(&bench, 1, &["-Wl,-rpath,$ORIGIN/../lib"]);
    bench.write("data/deep/one", "", 0o644);
    let spec = spec(&[ask.to_str().unwrap()], &[("/srv", &bench.path("data"))]);
    let digest = || build_root(&bench.cache, &spec, RootForm::Image).unwrap().digest;
    let first = digest();
    assert_eq!(digest(), first);
    bench.compile("app/lib/libanswer.so", "int answer() { return 2; }", &["-shared", "-fPIC"]);
    let second = digest();
    assert_ne!(second, first);
    bench.write("data/deep/two", "", 0o644);
    assert_ne!(digest(), second);
}

#[test]
fn what_cannot_run_is_refused_with_the_reason() {
    let bench = Bench::new();
    let program = |path: &Path| bench.refusal(&spec(&[path.to_str().unwrap()], &[]));
    assert_has(&program("no-such-program".as_ref()), "not on PATH");
    assert_has(&program(&bench.write("a", "#!/bin/sh\n", 0o644)), "chmod +x");
    assert_has(&program(&bench.write("b", "#!/bin/sh\r\n", 0o755)), "carriage return");
    assert_has(&program(&bench.write("c", "#!/no/such\n", 0o755)), "no /no/such");
    assert_has(&program(&bench.write("d", "echo", 0o755)), "neither an x86-64 program");
    assert_has(&program(&program_with_library(&bench, 1, &[])), "needs libanswer.so");

    let file = |guest, host: &str| bench.refusal(&spec(&[], &[(guest, &bench.path(host))]));
    assert_has(&file("/x", "absent"), "absent");
    assert_has(&file("x", "a"), "must start with /");
    assert_has(&file("/dev/x", "a"), "hidden");
    assert_has(&file("/", "a"), "is a folder");
    assert_has(
        &bench.refusal(&RootSpec { users: vec!["a:b".into()], ..RootSpec::default() }),
        "not a user name",
    );
}

#[test]
fn a_bare_layer_holds_no_basics_and_runs_on_another_root() {
    let bench = Bench::new();
    let layer = bench.guest(&RootSpec { bare: true, ..spec(&["gzip"], &[]) });
    for path in ["etc", "bin", "lib", "lib64", ".crashfarm/bin"] {
        assert!(fs::symlink_metadata(layer.file(path)).is_err(), "{path}");
    }
    let base = bench.guest(&spec(&[], &[]));
    layer.unpack_into(&base);
    assert_has(&base.run("gzip --version"), "Free Software Foundation");
}

#[test]
fn postgres_makes_a_cluster_and_loads_its_modules() {
    let bench = Bench::new();
    let versions =
        fs::read_dir("/usr/lib/postgresql").expect("install the Debian package postgresql");
    let bindir = versions.map(|version| version.unwrap().path().join("bin")).max().unwrap();
    let files = postgres_files(&bindir).unwrap();
    assert!(
        !files.iter().any(|(_, host)| host.ends_with("llvmjit.so") || host.ends_with("bitcode"))
    );
    let guest = bench.guest(&RootSpec { files, ..spec(&[], &[]) });
    let script = format!(
        "cd {}; ./initdb --no-sync --locale=C /tmp/db >&2; ./psql --version >&2
        echo \"create extension amcheck; select timestamptz '2000-01-01Z' at time zone 'Asia/Tokyo'\" |
            ./postgres --single -F -c exit_on_error=on -D /tmp/db postgres",
        bindir.display(),
    );
    assert_has(&guest.run(&script), "2000-01-01 09:00:00");
    assert_has(&message(postgres_files(&bench.path("bin"))), "no postgres in");
}

#[test]
fn a_moved_postgres_prefix_is_found_without_pg_config() {
    let bench = Bench::new();
    let server = "const char *share = \"/old/place/data/pg\"; int main() {}";
    let wanted = [
        bench.compile("prefix/bin/postgres", server, &[]),
        bench.write("prefix/bin/initdb", "#!/bin/sh\n", 0o755),
        bench.compile("prefix/lib/postgresql/plpgsql.so", "", &["-shared"]),
        bench.compile("prefix/lib/libpq.so.5", "", &["-shared"]),
        bench.write("prefix/data/pg/postgres.bki", "", 0o644),
        bench.write("prefix/data/pg/timezone/UTC", "", 0o644).parent().unwrap().to_owned(),
    ];
    program_with_library(&bench, 1, &[]);
    let lacking = "int answer(); int ask() { return answer(); }";
    bench.compile(
        "prefix/lib/postgresql/lacking.so",
        lacking,
        &["-shared", "-fPIC", "-Lapp/lib", "-lanswer"],
    );
    assert_eq!(
        postgres_files(&bench.path("prefix/bin")).unwrap(),
        wanted.map(|path| (path.clone(), path))
    );
}
