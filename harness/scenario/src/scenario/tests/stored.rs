//! A scenario that is stored in a finding reads back unchanged, and is validated again.

use std::collections::BTreeSet;

use super::*;
use crate::scenario::*;

/// Loads a built-in as `load` does, but does not look for its programs on the host.
fn load_without_host_check(name: &str) -> Result<Vec<Scenario>, Error> {
    let tree = Document::find(name)?[0].read()?;
    let start = tree.place.clone();
    let load_cell = |mut cell: matrix::Cell| {
        let written = cell.tree.slot("name", &start);
        if written.is_null() {
            written.value = Value::Text(name.into());
        }
        let mut scenario = resolve::resolve(&mut cell.tree)?;
        validate::validate(&scenario, &Cursor::new(&cell.tree))?;
        scenario.name += &cell.suffix;
        Ok(scenario)
    };
    matrix::expand(tree, &[])?.into_iter().map(load_cell).collect()
}

#[track_caller]
fn assert_survives_storage(scenario: &Scenario) {
    let json = serde_json::to_string(scenario).unwrap();
    assert_eq!(&serde_json::from_str::<Scenario>(&json).unwrap(), scenario);
    assert_eq!(&amend(scenario, &[]).unwrap(), scenario);
}

#[test]
fn every_builtin_loads_and_survives_storage() {
    let mut names = BTreeSet::new();
    for builtin in builtins() {
        let loaded = load_without_host_check(&builtin.name);
        for scenario in loaded.unwrap_or_else(|error| panic!("{error}")) {
            assert_survives_storage(&scenario);
            assert!(names.insert(scenario.name), "{} repeats a name", builtin.name);
        }
    }
    assert!(names.len() >= builtins().len());
}

#[test]
fn a_postgres_bindir_survives_storage() {
    let folder = Folder::new();
    let scenario = one(format!("{}workload: bank", folder.fake_postgres()), &[]);
    let expected =
        PostgresConfig { bindir: Some(folder.path("pg/bin")), ..PostgresConfig::default() };
    assert_eq!(scenario.target, TargetChoice::Postgres(expected));
    assert_survives_storage(&scenario);
}

#[test]
fn amending_changes_only_what_is_set() {
    let file = format!("{SCRIPT}volumes: {{data: null, db: {{}}}}\nenv: {{A: 'null', B: ''}}");
    let amended = amend(&one(&file, &[]), &strings(&["timeouts.op=1500ms"])).unwrap();
    assert_eq!(amended, one(&file, &["timeouts.op=1.5s"]));
}

#[test]
fn stored_values_are_validated() {
    let refused = |damage: fn(&mut Scenario)| {
        let mut scenario = one(MINIDB, &[]);
        damage(&mut scenario);
        amend(&scenario, &[]).unwrap_err().to_string()
    };
    let escape = refused(|s| drop(s.volumes.insert("../x".into(), Volume::default())));
    assert_says(&escape, &["the stored scenario", "a volume's name"]);
    assert_says(&refused(|s| s.timeouts.op.0 = Default::default()), &["timeouts.op"]);
    assert_says(&refused(|s| s.guest.rootfs = Some("x".into())), &["not absolute"]);
}

#[test]
fn a_stored_scenario_may_break_a_rule_of_today_and_a_set_may_not() {
    let mut scenario = one(MINIDB, &[]);
    let error = amend(&scenario, &strings(&["crash.unflushed=[]"])).unwrap_err();
    assert_says(&error.to_string(), &["at least one"]);
    scenario.crash.unflushed.clear();
    assert_eq!(amend(&scenario, &[]).unwrap(), scenario);
}

#[test]
fn only_host_paths_that_are_set_are_looked_at() {
    let mut scenario = one(MINIDB, &[]);
    scenario.guest.programs.push("no-such-program".into());
    scenario.guest.files.insert("/a".into(), "/no/such/file".into());
    scenario.target = TargetChoice::Postgres(PostgresConfig {
        bindir: Some("/no/such/folder".into()),
        ..PostgresConfig::default()
    });
    let sets = strings(&["guest.files./b=Cargo.toml", "target.postgres.settings.fsync=off"]);
    assert_eq!(amend(&scenario, &sets).unwrap().guest.files.len(), 2);

    let error = amend(&scenario, &strings(&["guest.files./b=missing"])).unwrap_err();
    assert_says(&error.to_string(), &["--set guest.files./b=missing", "does not exist"]);
}
