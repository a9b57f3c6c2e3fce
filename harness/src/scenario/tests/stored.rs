//! Scenarios that come back from a finding.

use super::*;
use crate::scenario::*;

#[test]
fn every_builtin_loads_and_survives_storage() {
    let names: Vec<_> = builtins().into_iter().map(|builtin| builtin.name).collect();
    let scenarios = load(&names, &[]).unwrap_or_else(|error| panic!("{error}"));
    assert!(scenarios.len() >= names.len());
    for scenario in scenarios {
        let json = serde_json::to_string(&scenario).unwrap();
        assert_eq!(serde_json::from_str::<Scenario>(&json).unwrap(), scenario);
        assert_eq!(amend(&scenario, &[]).unwrap(), scenario);
    }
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
    assert_says(&refused(|s| s.crash.unflushed.clear()), &["at least one"]);
    assert_says(&refused(|s| s.guest.rootfs = Some("x".into())), &["not absolute"]);
}

#[test]
fn only_host_paths_that_are_set_are_looked_at() {
    let mut scenario = one(MINIDB, &[]);
    scenario.guest.programs.push("no-such-program".into());
    scenario.guest.files.insert("/a".into(), "/no/such/file".into());
    scenario.target = Target::Postgres(Postgres {
        bindir: Some("/no/such/folder".into()),
        ..Postgres::default()
    });
    let sets = strings(&["guest.files./b=Cargo.toml", "target.postgres.settings.fsync=off"]);
    assert_eq!(amend(&scenario, &sets).unwrap().guest.files.len(), 2);

    let error = amend(&scenario, &strings(&["guest.files./b=missing"])).unwrap_err();
    assert_says(&error.to_string(), &["--set guest.files./b=missing", "does not exist"]);
}
