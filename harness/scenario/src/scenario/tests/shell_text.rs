//! What the loader reads out of shell text: whose `setup` it is, and what YAML has done to it.

use super::{Folder, one};
use crate::scenario::load_and_warn;
use crate::scenario::own_setup::SetupKind;

fn kind_of(setup: &str) -> SetupKind {
    let scenario = format!(
        "guest: {{files: {{/bin/store: s.yaml, /bin/seed: s.yaml, /bin/cp: s.yaml}}}}
target: {{command: {{setup: {setup:?}, dump: cp /data/db /tmp; store dump}}}}
workload: {{script: {{run: /bin/store write}}}}"
    );
    crate::setup_kind(&one(scenario, &[]))
}

#[test]
fn a_setup_that_only_runs_the_target_is_its_own() {
    for setup in [
        "store init",
        "/bin/store init",
        "MODE=wal store init",
        "mkdir /data/db && cd /data/db\nstore init",
        "store 'create table t(k); select 1 > 0' \"a \\\" | b\"",
        "store init > /dev/null 2>&1 # it's quiet",
        "(cd /data && store init) | tee /tmp/log",
        "if ! store init >&2; then echo failed; exit 1; fi",
        "store init | store load",
    ] {
        assert_eq!(kind_of(setup), SetupKind::Own, "{setup}");
    }
}

#[test]
fn a_setup_in_which_anything_else_writes_is_not() {
    for setup in [
        "store init > /data/db",
        "store init; echo 1 >$F",
        "seed /data/db",
        "stor init",
        "sh -c 'store init'",
        "echo \"$(seed)\"",
    ] {
        assert_eq!(kind_of(setup), SetupKind::Mixed, "{setup}");
    }
    for setup in
        ["mkdir /data/db", "cp /etc/db /data/db", "for n in $(seq 3); do echo $n > /data/k$n; done"]
    {
        assert_eq!(kind_of(setup), SetupKind::Glue, "{setup}");
    }
}

/// The warnings for a scenario whose `check` is written so, from line 4 on.
fn warnings(check: &str) -> Vec<String> {
    let text = format!(
        "workload: {{script: {{run: store}}}}\ntarget:\n  command:\n    check: {check}\n    \
         dump: cat /data/db\nmatrix: {{crash.states: [1, 2]}}\n"
    );
    let (folder, mut warnings) = (Folder::new(), Vec::new());
    let file = folder.write("s.yaml", text).path("s.yaml").display().to_string();
    load_and_warn(&[file], &[], |warning| warnings.push(warning.to_owned())).unwrap();
    warnings
}

#[test]
fn shell_text_that_yaml_has_changed_gets_one_warning_with_its_line() {
    for (check, said) in [
        ("echo checking\n      exit 1", "joined the lines `echo checking` and `exit 1`"),
        ("'echo checking\n      exit 1'", "joined the lines `echo checking` and `exit 1`"),
        ("echo step #1", "dropped `#1`"),
        ("echo a # b && exit 1", "dropped `# b && exit 1`"),
        ("grep -v ' # note' /data/db", "dropped `# note' /data/db`"),
    ] {
        let [warning] = &warnings(check)[..] else { panic!("{check}: {:?}", warnings(check)) };
        super::assert_says(warning, &["s.yaml:4:", said, "write it as a block"]);
    }
    let folded = warnings(">\n      echo checking\n      exit 1");
    super::assert_says(&folded.concat(), &["joined the lines `echo checking` and `exit 1`"]);
}

#[test]
fn comments_blocks_and_lines_that_go_on_get_none() {
    for check in [
        "store check # it reads every page",
        "'store check' #1",
        "|\n      echo step #1\n      exit 1",
        "store check &&\n      store verify",
        "store check\n      --deep",
        "store check\n      | grep ok",
        "for n in 1 2; do\n      store check $n; done",
        "store 'select 1\n      from t'",
    ] {
        assert_eq!(warnings(check), [""; 0], "{check}");
    }
}
