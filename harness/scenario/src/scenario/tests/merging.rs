//! Defaults, `extends`, the file, `matrix` and `--set` are merged in that order.

use serde_json::json;

use super::*;
use crate::scenario::*;

fn names(scenarios: &[Scenario]) -> Vec<&str> {
    scenarios.iter().map(|scenario| &*scenario.name).collect()
}

fn volumes(scenario: Scenario) -> Vec<String> {
    scenario.volumes.into_keys().collect()
}

#[test]
fn default_volumes_follow_the_target() {
    assert_eq!(volumes(one(MINIDB, &[])), ["data", "wal"]);
    assert_eq!(volumes(one(MINIDB, &["target.minidb.wal_volume=data"])), ["data"]);
    assert_eq!(volumes(one(SCRIPT, &["volumes.logs={}"])), ["data", "logs"]);
    assert_eq!(volumes(one(SCRIPT, &["volumes={data: null, db: {}}"])), ["db"]);
}

#[test]
fn crash_defaults_follow_the_way_to_crash() {
    let crash = one(MINIDB, &[]).crash;
    assert_eq!((crash.states, crash.unflushed), (None, UnflushedPolicy::ALL.to_vec()));
    let crash = one(MINIDB, &["crash.by=kill"]).crash;
    assert_eq!((crash.states, crash.unflushed), (None, vec![UnflushedPolicy::Keep]));
}

#[test]
fn maps_merge_null_deletes_and_the_rest_replaces() {
    let base = "name: base\nenv: {A: 1, B: 2, C: 3}\nexpect: [hang, corrupt]\ncrash: {states: 7}\n";
    let child = "extends: base.yaml\nenv: {B: null, C: 4}\nexpect: [phantom]\ncrash: null\n";
    let folder = Folder::new();
    folder.write("base.yaml", format!("{MINIDB}{base}")).write("child.yml", child);
    let scenario = folder.load("child.yml", &[]).unwrap().remove(0);
    assert_eq!(scenario.name, "child");
    assert_eq!(serde_json::to_string(&scenario.env).unwrap(), r#"{"A":"1","C":"4"}"#);
    assert_eq!(scenario.expect, Expect::Kinds(vec![Kind::Phantom]));
    assert_eq!(scenario.crash, Crash::default());
}

#[test]
fn another_choice_replaces_and_the_same_choice_merges() {
    let same = json!({"bank": {"clients": 2, "ops": 400, "checkpoint_every": 100}});
    let other = json!({"append": {"clients": 2, "ops": null, "checkpoint_every": null}});
    for (choice, expected) in [("bank", same), ("append", other)] {
        let file = format!("extends: minidb-safe\nworkload: {{{choice}: {{clients: 2}}}}");
        assert_eq!(json!(one(file, &[]).workload), expected);
        let set = format!("workload.{choice}.clients=2");
        assert_eq!(json!(one("extends: minidb-safe", &[&set]).workload), expected);
    }
}

#[test]
fn a_list_that_is_left_out_takes_its_first_item_by_index() {
    let folder = Folder::new();
    folder.write("a.sql", "SELECT 1;").write("s.yaml", folder.fake_postgres());
    for workload in ["sql", "transactions"] {
        let set = format!("workload.{workload}.files.0={}", folder.path("a.sql").display());
        let loaded = folder.load("s.yaml", &[&set]).unwrap().remove(0);
        assert_eq!(json!(loaded.workload)[workload]["files"], json!([folder.path("a.sql")]));
    }
    assert_says(
        &refusal(SCRIPT, &["secrets.0=NO_SUCH_VARIABLE"]),
        &["NO_SUCH_VARIABLE", "not set"],
    );
}

#[test]
fn a_device_among_the_sql_files_is_refused_and_not_read() {
    let folder = Folder::new();
    folder
        .write("s.yaml", folder.fake_postgres() + "workload: {transactions: {files: [/dev/zero]}}");
    assert_says(&folder.refusal("s.yaml", &[]), &["/dev/zero"]);
}

#[test]
fn host_paths_are_relative_to_what_names_them() {
    let folder = Folder::new();
    folder
        .write("my base/données, v1.txt", "")
        .write("my base/b.yaml", format!("{SCRIPT}guest:\n  files:\n    /a: données, v1.txt"))
        .write("b.txt", "")
        .write("sub/s.yaml", "extends: ../my base/b.yaml\nguest: {files: {/b: ./../b.txt}}");
    let loaded = folder.load("sub/s.yaml", &[r#"guest.files."/c.toml"=Cargo.toml"#]).unwrap();
    let expected = [
        ("/a".into(), folder.path("my base/données, v1.txt")),
        ("/b".into(), folder.path("b.txt")),
        ("/c.toml".into(), std::env::current_dir().unwrap().join("Cargo.toml")),
    ];
    assert_eq!(loaded[0].guest.files, expected.into());
}

#[test]
fn a_matrix_makes_every_combination_and_wins_over_the_file() {
    let file =
        format!("{MINIDB}crash: {{states: 9}}\nmatrix: {{crash.states: [1, 2], env.X: [a, b]}}");
    let all = cells(&file, &[]);
    assert_eq!(
        names(&all),
        [
            "s[crash.states=1,env.X=a]",
            "s[crash.states=1,env.X=b]",
            "s[crash.states=2,env.X=a]",
            "s[crash.states=2,env.X=b]"
        ]
    );
    assert_eq!((all[2].crash.states, &*all[2].env["X"].0), (Some(2), "a"));

    for set in ["crash.states=5", "crash={states: 5}"] {
        let collapsed = cells(&file, &[set]);
        assert_eq!(names(&collapsed), ["s[env.X=a]", "s[env.X=b]"]);
        assert_eq!(collapsed[0].crash.states, Some(5));
    }
    assert_eq!(cells(&file, &["crash={by: kill}"]).len(), 4);
    assert_eq!(cells(&file, &[r#"matrix."env.X"=[a, b, c]"#]).len(), 6);
    assert_eq!(one(&file, &["matrix=null"]).crash.states, Some(9));
}

#[test]
fn paths_reach_into_lists() {
    let file = format!("{MINIDB}faults: [{{disk_full: {{volume: wal}}}}, crash_in_recovery]");
    let kinds =
        |set| -> Vec<_> { one(&file, &[set]).faults.iter().map(FaultChoice::name).collect() };
    assert_eq!(kinds("faults.0=null"), ["crash_in_recovery"]);
    assert_eq!(kinds("faults.1.io_error.times=2"), ["disk_full", "io_error"]);
    assert_eq!(kinds("faults.2=io_error"), ["disk_full", "crash_in_recovery", "io_error"]);
    assert_eq!(kinds("faults=io_error"), ["io_error"]);
    assert!(kinds("faults=null").is_empty());

    let size = Size::mib(2);
    let expected = FaultChoice::DiskFull(DiskFull {
        volume: "wal".into(),
        free: SizeRange { min: size, max: size },
        then: None,
    });
    assert_eq!(one(&file, &["faults[0].disk_full.free=2M"]).faults[0], expected);
}

#[test]
fn a_folder_gives_its_scenarios_in_order() {
    let folder = Folder::new();
    for name in ["b.yml", "a.yaml", "C.YAML", ".hidden.yaml", "notes.txt", "sub/d.yaml"] {
        folder.write(name, MINIDB);
    }
    assert_eq!(names(&folder.load("", &[]).unwrap()), ["C", "a", "b"]);
}

#[test]
fn names_are_unique() {
    let twice = load(&strings(&["minidb-safe", "../../scenarios/minidb-safe.yaml"]), &[]);
    assert_eq!(names(&twice.unwrap()), ["minidb-safe"]);

    let folder = Folder::new();
    folder.write("a.yaml", MINIDB).write("a.yml", SCRIPT);
    assert_says(&folder.refusal("", &[]), &["a.yaml and a.yml", "both named `a`"]);
}
