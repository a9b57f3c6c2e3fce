//! Crash tests inside pytest and `cargo test`.

use std::process::Command;

use crate::folder::{Ran, TestFolder};

const SUITES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../suites");

pub fn suite(here: &TestFolder, binary: &str, command: &[&str]) -> Ran {
    let mut runner = Command::new(command[0]);
    runner
        .args(&command[1..])
        .current_dir(here.path())
        .env("CRASHFARM", binary)
        .env("CRASHFARM_SEED", "7");
    runner.env("PYTHONPATH", format!("{SUITES}/python")).env("PYTEST_PLUGINS", "crashfarm.plugin");
    runner.env("PYTHONDONTWRITEBYTECODE", "1").env_remove("CARGO_TARGET_DIR");
    Ran::of(&mut runner, here.path().to_owned())
}

const PYTHON: &str = r#"import os, pytest

@pytest.fixture
def keys():
    return ["a b", "é", "-"]

@pytest.mark.parametrize("syncs", [True, False])
def test_files(crash, keys, syncs):
    def work(folder, history):
        for key in keys:
            with history.write(key, f"{key}\n%20"), open(folder / "new", "w") as new:
                print("noise", end="")
                new.write(f"{key}\n%20"); new.flush()
                syncs and os.fsync(new.fileno())
                os.rename(folder / "new", folder / key); os.fsync(fd := os.open(folder, 0)); os.close(fd)

    crash.test(work, lambda folder: {it.name: it.read_text() for it in folder.iterdir() if it.name != "new"}, crash={"states": 20})

def test_nothing(crash):
    crash.test(lambda folder, history: None, lambda folder: {})
"#;

#[test]
fn a_pytest_test_fails_with_its_cause_its_line_and_its_seed() {
    let here = TestFolder::new();
    here.write("test_store.py", PYTHON);
    let pytest = ["/usr/bin/python3", "-m", "pytest", "-n2", "-rA"];
    suite(&here, env!("CARGO_BIN_EXE_crashfarm"), &pytest)
        .says("PASSED test_store.py::test_files[True]")
        .says("FAILED test_store.py::test_files[False]")
        .says("is not synced")
        .says("test_store.py:13")
        .says("CRASHFARM_SEED=7")
        .says("no operation was acknowledged")
        .says("2 failed, 1 passed");
    suite(&here, "no-such-binary", &pytest[..3])
        .says("cannot find no-such-binary; install")
        .says("3 failed");
}

const RUST: &str = r#"use std::fs::{self, File};

fn store(syncs: bool) {
    let work = |folder: &std::path::Path, history: &crashfarm_test::History| {
        for key in ["a b", "é", "-"] {
            history.write(key, "", || {
                File::create(folder.join(key))?;
                if syncs { File::open(folder)?.sync_all() } else { Ok(()) }
            })?;
        }
        Ok(())
    };
    crashfarm_test::test(work, |folder| {
        Ok(fs::read_dir(folder)?.map(|it| (it.unwrap().file_name().into_string().unwrap(), "")))
    });
}

#[test]
fn safe() { store(true) }

#[test]
fn second_is_unsafe() { store(true); store(false) }
"#;

#[test]
fn a_rust_test_fails_with_its_cause_its_line_and_its_seed() {
    let here = TestFolder::new();
    let manifest = "[package]\nname = 'app'\nedition = '2021'\n[workspace]\n[lib]\npath = 'lib.rs'\ndoctest = false";
    here.write("lib.rs", RUST).write(
        "Cargo.toml",
        &format!("{manifest}\n[dependencies]\ncrashfarm-test.path = '{SUITES}/rust'"),
    );
    let cargo = [env!("CARGO"), "test", "--offline", "--", "--test-threads=1"];
    suite(&here, env!("CARGO_BIN_EXE_crashfarm"), &cargo)
        .says("test safe ... ok")
        .says("its folder is not synced")
        .says("lib.rs:7")
        .says("CRASHFARM_SEED=7")
        .says("1 passed; 1 failed");
    suite(&here, "no-such-binary", &cargo).says("install crashfarm").says("0 passed; 2 failed");
}
