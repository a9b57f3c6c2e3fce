//! The way of someone who writes a first scenario.

use crate::folder::TestFolder;

#[test]
fn what_init_writes_passes_and_fails_as_its_comment_says() {
    let here = TestFolder::new();
    here.crashfarm(&["init"]).exits(0);
    here.crashfarm(&["init"]).exits(2).says("scenario.yaml");
    here.shell("grep -v 'sync /data$' scenario.yaml > careless.yaml");
    let flags = ["--set", "crash.states=30", "--fail-fast", "--shrink", "0s"];
    let ran = here.run(&[&["scenario.yaml", "careless.yaml"], &flags[..]].concat()).exits(1);
    assert_eq!(ran.entry("scenario")["verdict"], "pass");
    assert_eq!(ran.entry("careless")["findings"][0]["kind"], "lost-ack");
}

#[test]
fn a_wrong_scenario_is_refused_before_anything_is_made() {
    let here = TestFolder::new();
    here.write("wrong.yaml", "target: {minidb: {}}\nworkload: {bank: {clinets: 2}}\n");
    let ran =
        here.run(&["minidb-safe", "wrong.yaml"]).exits(2).says("wrong.yaml:2:").says("clients");
    assert!(!ran.out.exists());
    here.crashfarm(&["validate", "wrong.yaml"]).exits(2);
    here.crashfarm(&["validate", "sqlite-extra"])
        .exits(0)
        .says("ok sqlite-extra[volumes.data.fs=xfs]");
    here.crashfarm(&["list"]).exits(0).says("postgres-torn-page");
}

#[test]
fn the_list_fits_a_terminal_and_the_man_pages_name_every_flag() {
    let here = TestFolder::new();
    let on_terminal = |arguments: &str| {
        let list =
            format!("stty cols 80; \"{}\" list {arguments}", env!("CARGO_BIN_EXE_crashfarm"));
        here.shell(&format!("script -qec '{list}' /dev/null >listed </dev/null"));
        let listed = std::fs::read_to_string(here.path().join("listed")).unwrap();
        assert!(listed.lines().all(|it| it.len() <= 80) && listed.lines().count() < 40, "{listed}");
        listed
    };
    let (all, piped) = (on_terminal(""), here.crashfarm(&["list"]).said);
    let names = piped.lines().map(|it| it.split(' ').next().unwrap());
    assert!(
        names.clone().count() > 60 && { names }
            .all(|name| all.split_whitespace().any(|it| it == name))
    );
    assert!(on_terminal("redis").contains("appendfsync=always"));
    here.crashfarm(&["list", "oracle"]).exits(2).says("no built-in scenario");

    here.crashfarm(&["man", "man"]).exits(0);
    here.shell("grep -q 'audit.*syncs' man/crashfarm-run.1; grep -q history man/crashfarm.1");
}

#[test]
fn every_built_in_scenario_is_valid_with_the_programs_of_the_host() {
    let scenarios = concat!(env!("CARGO_MANIFEST_DIR"), "/../scenarios");
    TestFolder::new().crashfarm(&["validate", scenarios]).exits(0).says("ok postgres-safe");
}

#[test]
fn doctor_boots_a_guest_or_names_what_is_wrong() {
    let here = TestFolder::new();
    here.crashfarm(&["doctor"]).exits(0).says("booted by");
    here.crashfarm(&["doctor", "--kernel", "nowhere"]).exits(3).says("nowhere");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn the_tutorial_goes_from_a_lost_write_to_the_fix() {
    let page = include_str!("../../../docs/library.md");
    let (source, scenario) = (
        include_str!("../../../docs/tutorial/store.rs"),
        include_str!("../../../docs/tutorial/store.yaml"),
    );
    assert!(page.contains(scenario));
    let here = TestFolder::new();
    here.write("store.yaml", scenario).compile("store", source);
    let ran = here
        .run(&["store.yaml", "--shrink", "0s"])
        .exits(1)
        .says("VIOLATION store")
        .says("lost-ack");
    let finding = ran.out.join("findings/store-1");
    here.crashfarm(&["explain", finding.to_str().unwrap()]).says("/data/pairs");

    let diff: Vec<&str> =
        page.lines().skip_while(|line| *line != "```diff").skip(1).take(2).collect();
    let (context, added) = (&diff[0][1..], diff[1].strip_prefix('+').unwrap());
    here.compile("store", &source.replace(context, &format!("{context}\n{added}")));
    here.run(&["store.yaml", "--set", "crash.states=30"]).exits(0).says("PASS store");
}
