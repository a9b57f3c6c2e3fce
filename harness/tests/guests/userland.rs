//! Programs that bring a world of their own: a root filesystem, or a Python environment.

use crate::folder::TestFolder;

#[test]
fn a_program_runs_from_a_rootfs_tar() {
    let here = TestFolder::new();
    here.compile("writer", include_str!("programs/writer.rs"));
    here.shell(
        r#"mkdir -p image/opt image/etc && cp writer image/opt/ && echo 'from the tar' > image/etc/origin
           for library in $(ldd writer | grep -o '/[^ ]*'); do cp --parents -L "$library" image; done
           tar -C image -cf image.tar ."#,
    );
    let scenario = "
guest: {rootfs: image.tar}
target:
  command:
    setup: grep 'from the tar' /etc/origin; touch /data/log
    dump: cat /data/log
workload: {script: {run: /opt/writer rename}}
crash: {states: 6}
";
    here.write("tar.yaml", scenario).run(&["tar.yaml"]).exits(0).says("6 states and 12 acks");
}

#[test]
fn a_python_program_runs_from_a_virtual_environment_as_another_user() {
    let module = r#"
import os, sqlite3, sys
assert os.getuid() != 0
db = sqlite3.connect("/data/db", isolation_level=None)
db.execute("pragma synchronous=extra")
db.execute("create table if not exists t(k primary key, v)")
if sys.argv[1] == "dump":
    for row in db.execute("select * from t"):
        print(*row)
else:
    for n in range(3):
        print("@try", f"k{n}", n)
        db.execute("insert into t values(?, ?)", (f"k{n}", n))
        print("@ack")
"#;
    let scenario = "
guest: {programs: [venv/bin/python], user: app}
target: {command: {dump: python -m store dump}}
workload: {script: {run: python -m store write}}
crash: {states: 3}
";
    let here = TestFolder::new();
    here.write("store.py", module).shell(
        "/usr/bin/python3 -m venv --without-pip venv; mv store.py venv/lib/*/site-packages/",
    );
    here.write("venv.yaml", scenario).run(&["venv.yaml"]).exits(0).says("3 states and 3 acks");
}
