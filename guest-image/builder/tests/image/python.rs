//! Virtual environments, below a folder that only its owner may enter on the host.

use std::path::{Path, PathBuf};

use crate::support::{Bench, spec, stdout, tool};

/// An environment with a package and a script, which starts as pip's do when the path has spaces.
fn venv(bench: &Bench) -> PathBuf {
    let venv = bench.path("venv");
    stdout(tool("/usr/bin/python3").args(["-m", "venv", "--without-pip"]).arg(&venv));
    let python = venv.join("bin/python");
    let site = stdout(
        tool(python.to_str().unwrap())
            .args(["-c", "import site; print(site.getsitepackages()[0])"]),
    );
    let package = "import sqlite3, zlib\nanswer = sqlite3.connect(':memory:').execute('select 42').fetchone()[0]";
    bench.write(&format!("{site}/store.py"), package, 0o600);
    let script = format!(
        "#!/bin/sh\n'''exec' \"{}\" \"$0\" \"$@\"\n' '''\nimport store\nprint(store.answer)\n",
        python.display()
    );
    bench.write("venv/bin/tool", script, 0o700);
    venv
}

#[test]
fn a_venvs_script_and_interpreter_run_by_name() {
    let bench = Bench::new();
    let venv = venv(&bench);
    let [script, python] =
        ["bin/tool", "bin/python"].map(|name| venv.join(name).display().to_string());
    assert_eq!(bench.guest(&spec(&[&script], &[])).run("tool"), "42");
    let guest = bench.guest(&spec(&[&python], &[]));
    assert_eq!(guest.run("python -c 'import store; print(store.answer)'"), "42");
    assert_eq!(guest.stat(venv.parent().unwrap()), "0755 0:0");
}

#[test]
fn a_venv_runs_from_another_guest_path() {
    let bench = Bench::new();
    let guest = bench.guest(&spec(&[], &[("/opt/venv", Path::new(&venv(&bench)))]));
    assert_eq!(
        guest
            .run("/opt/venv/bin/tool; /opt/venv/bin/python -c 'import store; print(store.answer)'"),
        "42\n42"
    );
}
