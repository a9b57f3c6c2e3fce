//! The manual: the example with which each task page opens, the pages that are made, and the links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::folder::TestFolder;
use crate::suites::suite;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const CRASHFARM: &str = env!("CARGO_BIN_EXE_crashfarm");

/// Returns the first block of code on a page.
fn example(page: &str) -> String {
    let text = fs::read_to_string(format!("{ROOT}/docs/{page}")).unwrap();
    text.split("```").nth(1).unwrap().split_once('\n').unwrap().1.to_owned()
}

/// Runs the lines of a page's first block in a shell, and returns the exit code of each.
fn exit_codes(here: &TestFolder, page: &str) -> Vec<i32> {
    let run = |line: &str| {
        let line = format!("crashfarm() {{ \"$CRASHFARM\" \"$@\"; }}\n{line}");
        suite(here, CRASHFARM, &["sh", "-c", &line]).code.unwrap()
    };
    example(page).lines().map(run).collect()
}

#[test]
fn a_command_is_checked() {
    assert_eq!(exit_codes(&TestFolder::new(), "check.md"), [0, 1]);
}

#[test]
fn a_library_fails_in_its_suite_and_passes_once_it_is_mended() {
    let (here, test) = (TestFolder::new(), example("library.md"));
    here.write("test_lossy.py", &test).write("test_safe.py", &test.replace("= full", "= extra"));
    suite(&here, CRASHFARM, &["/usr/bin/python3", "-m", "pytest", "-rA"])
        .says("FAILED test_lossy.py")
        .says("its folder is not synced")
        .says("PASSED test_safe.py")
        .says("one driver served many states");
    let fresh =
        ["env", "CRASHFARM_FRESH=1", "/usr/bin/python3", "-m", "pytest", "-rA", "test_safe.py"];
    let said = suite(&here, CRASHFARM, &fresh).exits(0).says("PASS ").said;
    assert!(!said.contains("one driver served"), "{said}");
}

#[test]
fn a_server_is_caught() {
    let here = TestFolder::new();
    let server = include_str!("programs/http_store.py").replace("self.path", "self.path[3:]");
    here.write("app.yaml", &example("servers.md")).write("server.py", &server);
    let flags = ["app.yaml", "--set", "env.BUG=delete", "--fail-fast"];
    here.run(&flags).exits(1).says("VIOLATION app").says("its folder is not synced");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn migrations_pass() {
    let here = TestFolder::new();
    here.write("app.yaml", &example("postgres.md"));
    here.shell(
        "mkdir migrations; echo 'create table t(a int); insert into t values (1);' > migrations/1.sql",
    );
    here.run(&["app.yaml", "--set", "crash.states=3"]).exits(0).says("PASS app");
}

#[test]
fn a_finding_reads_as_shown_and_a_baseline_excuses_it() {
    let here = TestFolder::new();
    let scenario = example("reference/scenarios.md") + "volumes: {data: {fs: posix}}\n";
    here.write("crash.yaml", &(scenario + "crash: {states: 30, during_setup: false}"));
    assert_eq!(exit_codes(&here, "ci.md"), [1, 0]);
    let shown = example("findings.md");
    let cause = shown.lines().find(|it| it.contains("Cause:")).unwrap();
    here.crashfarm(&["explain", "results/main"]).exits(0).says(cause.trim());
}

#[test]
fn the_reference_is_that_of_the_schemas_and_the_help() {
    let here = TestFolder::new();
    let tool = format!("{ROOT}/tools/reference.py");
    suite(&here, CRASHFARM, &["/usr/bin/python3", &tool, CRASHFARM, "."]).exits(0);
    for page in ["commands.md", "keys.md", "summary.md"] {
        let committed = fs::read(format!("{ROOT}/docs/reference/{page}")).unwrap();
        assert!(committed == fs::read(here.path().join(page)).unwrap(), "{page}: run `make docs`");
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_kept = |it: &char| it.is_alphanumeric() || "-_ ".contains(*it);
    let slug = |line: &str| String::from_iter(line.to_lowercase().chars().filter(is_kept));
    let text = fs::read_to_string(page).unwrap();
    text.lines().any(|it| it.starts_with('#') && slug(it).trim().replace(' ', "-") == anchor)
}

#[test]
fn every_link_leads_somewhere() {
    let folders = ["", "docs", "docs/design", "docs/reference", "guest-image/minidb"];
    let files = folders.into_iter().flat_map(|it| fs::read_dir(format!("{ROOT}/{it}")).unwrap());
    let pages: Vec<PathBuf> = files.map(|it| it.unwrap().path()).collect();
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages.iter().filter(|it| it.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(page).unwrap();
        for link in text.split("](").skip(1).map(|it| it.split(')').next().unwrap()) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let to = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            count += 1;
            if !(to.exists() && (anchor.is_empty() || has_heading(&to, anchor))) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(count > 100 && broken.is_empty(), "{count} links; broken: {broken:#?}");
}
