//! A file that cannot be read is refused with its position and its cause.

use proptest::prelude::*;

use super::*;
use crate::scenario::{TEMPLATE, amend};

#[test]
fn an_error_shows_position_line_and_nearest_word() {
    let expected = "\
s.yaml:4:3: unknown key `stats`
  |
4 |   stats: 3
  |   ^
  |
  = did you mean `states`?
  = valid here: by, states, budget, unflushed, during_setup, sync_setup, background, write_after";
    assert_eq!(refusal(format!("{MINIDB}crash:\n  stats: 3\n"), &[]), expected);
}

#[test]
fn mistakes_in_a_file() {
    for (lines, position, cause) in [
        ("extend: x", "3:1", "mean `extends`"),
        ("fauls: null", "3:1", "mean `faults`"),
        ("promise: Durable", "3:10", "mean `durable`"),
        ("expect: violaton", "3:9", "mean `violation`"),
        ("expect: [hang, lost_ack]", "3:16", "mean `lost-ack`"),
        ("faults: [{disk_ful: {}}]", "3:11", "mean `disk_full`"),
        ("faults: [{disk_full: {}, io_error: {}}]", "3:26", "exclude each other"),
        ("faults: {disk_full: {}}", "3:9", "expected a list"),
        ("crash: {states: -1}", "3:17", "a whole number"),
        ("crash: {states: 99999999999999999999}", "3:17", "too large"),
        ("crash: {by: {kill: 1}}", "3:20", "the word alone"),
        ("timeouts: {op: 30}", "3:16", "give it a unit"),
        ("guest: {memory: lots}", "3:17", "not a size"),
        ("steps: [{run: sync}]", "3:9", "`after_ops` is missing"),
        ("workload: append", "3:1", "given twice"),
        ("volumes:\n  logs:", "4:3", "`logs: {}`"),
        ("env: {A:1}", "3:7", "a space after a colon"),
        ("env: {A: x,y}", "3:12", "text with a comma"),
        ("env: {A: {key}}", "3:11", "no value"),
        ("env: {A: [ -f x ]}", "3:10", "quote text"),
        ("env:\n  A: ! grep x y", "4:6", "starts with `!`"),
        ("env: {A: \"\\0\"}", "3:10", "NUL"),
        ("# \0\npromise: prefix", "3:3", "NUL"),
        ("env: &a {A: *a}", "3:13", "alias is inside"),
        ("env: {<<: x}", "3:11", "a map to merge"),
        ("env:\n\tA: 1", "4:2", "not tabs"),
        ("name:\u{a0}x\nenv: {}", "3:1", "line 3 has a no-break space"),
        ("---\nname: x", "4:1", "second YAML document"),
        ("extends: minidb-safe.yaml", "3:10", "mean `minidb-safe`"),
        ("matrix: {env.A: []}", "3:10", "no values"),
        ("matrix: {env.A: [1, 1]}", "3:21", "twice"),
        ("matrix: {name: [a]}", "3:10", "cannot vary"),
        ("matrix: {crash.stats: [1]}", "3:10", "mean `states`"),
        ("matrix: {crash.states: [1, 0]}", "3:28", "s.yaml[crash.states=0]"),
        ("guest: {programs: [no-such-program]}", "3:20", "not on PATH"),
        ("guest: {programs: [./s.yaml]}", "3:20", "not an executable"),
        ("guest: {files: {/a: s.yml}}", "3:21", "mean `s.yaml`"),
        ("guest: {rootfs: image.tar}", "3:17", "does not exist"),
    ] {
        let message = refusal(format!("{MINIDB}{lines}"), &[]);
        assert_says(&message, &[&format!("s.yaml:{position}"), cause]);
    }
}

#[test]
fn files_that_are_no_scenario() {
    assert_says(&refusal("# nothing\n", &[]), &["s.yaml:1:1", "`target` and `workload`"]);
    assert_says(&refusal("target: minidb", &[]), &["`workload` is missing"]);
    assert_says(&refusal(b"a: 1\r\nb: caf\xe9", &[]), &["s.yaml:2:7", "save the file as UTF-8"]);
    assert_says(&Folder::new().refusal("", &[]), &["no .yaml or .yml file"]);
    let misspelt = load(&strings(&["minidb-save"]), &[]).unwrap_err();
    assert_says(&misspelt.to_string(), &["mean `minidb-safe`"]);
}

#[test]
fn invalid_bytes_are_located_in_every_encoding() {
    for (before, position) in
        [("a: 1\r\nb: é🦀", "2:6"), ("\u{feff}a: 1\r", "2:1"), ("\u{feff}", "1:1"), ("a", "1:2")]
    {
        let halves = in_every_encoding(before).into_iter().zip(in_every_encoding("x\nc: 1\n"));
        for ((encoding, before), (_, after)) in halves {
            let expected = format!("s.yaml:{position}: this is not valid {encoding};");
            // No encoding allows these four bytes, nor the first of them at the end of a file.
            let damaged = [&before[..], &[0xdc; 4], &after].concat();
            assert_says(&refusal(&damaged, &[]), &[&expected]);
            assert_says(&refusal(&damaged[..=before.len()], &[]), &[&expected]);
        }
    }
}

#[test]
fn mistakes_in_a_set() {
    for (set, cause) in [
        ("crash.states", "PATH=VALUE"),
        ("crash..states=1", "empty part"),
        ("env.\"A=1", "unclosed quote"),
        ("expect=[hang", "not valid YAML"),
        ("faults.3.io_error.times=1", "index from 0 to 0"),
        ("extends=minidb-safe", "only be given in a file"),
        ("target.postgres.bindir=src", "holds no `postgres`"),
    ] {
        assert_says(&refusal(MINIDB, &[set]), &[&format!("--set {set}: "), cause]);
    }
    let folder = Folder::new();
    let set = "target.postgres.settings.fsnyc=off";
    let message = refusal(format!("{}workload: bank", folder.fake_postgres()), &[set]);
    assert_says(&message, &[&format!("--set {set}: "), "mean `fsync`"]);
}

#[test]
fn an_inherited_mistake_points_at_the_base() {
    let folder = Folder::new();
    folder.write("base.yaml", format!("{MINIDB}promise: x")).write("s.yaml", "extends: base.yaml");
    assert_says(&folder.refusal("s.yaml", &[]), &["base.yaml:3:10", "while loading s.yaml"]);
}

#[test]
fn extends_neither_loops_nor_goes_on_for_ever() {
    let folder = Folder::new();
    folder.write("a.yaml", "extends: b.yaml").write("b.yaml", "extends: ./a.yaml");
    assert_says(&folder.refusal("a.yaml", &[]), &["b.yaml:1:10", "cycle: a.yaml -> b.yaml"]);
    for link in 0..20 {
        folder.write(&format!("{link}.yaml"), format!("extends: {}.yaml", link + 1));
    }
    assert_says(&folder.refusal("0.yaml", &[]), &["at most 16 files"]);
}

#[test]
fn limits_give_a_short_refusal() {
    let doubling = |n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
    let bomb = format!("a0: &a0 x\n{}", (1..30).map(doubling).collect::<String>());
    let long = "x".repeat(60_000);
    let axes: String = (0..70).map(|n| format!("  env.A{n}: [0, 1]\n")).collect();
    for (lines, cause) in [
        ("#\n".repeat(600_000), "at most 1MiB"),
        (format!("name: {long}{long}"), "a line is at most 64KiB"),
        (format!("name: {long}\n  {long}"), "a value is at most 64KiB"),
        (bomb, "at most 10000 keys"),
        (format!("a: [&a {long}{}]", ", *a".repeat(20)), "at most 1MiB of text"),
        (format!("a: {}{}", "[".repeat(40), "]".repeat(40)), "32 levels"),
        (format!("matrix:\n{axes}"), "at most 256 cells"),
        (format!("promise: {long}"), "unknown value"),
        (format!("promise: x # {}", "\u{301}".repeat(30_000)), "unknown value"),
    ] {
        let message = refusal(format!("{MINIDB}{lines}"), &[]);
        assert_says(&message, &[cause]);
        assert!(message.len() < 2000, "{} bytes for {cause}", message.len());
    }
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let message = refusal(format!("{MINIDB}promise: \"\\e[2J\""), &[]);
    assert_says(&message, &["`\\u{1b}[2J`"]);
    for raw in ['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\u{2066}'] {
        let name = format!("{raw}.yaml");
        let file = format!("{MINIDB}promise: 'a{raw}b' # {raw}");
        let message = Folder::new().write(&name, file).refusal(&name, &[]);
        assert_says(&message, &[&format!("promise: 'a{}b'", raw.escape_default())]);
        assert!(!message.contains(raw), "{message:?}");
    }
}

#[test]
fn the_mark_stays_under_its_column() {
    let long = "x".repeat(5000);
    for (before, after) in
        [("日本語", "x"), ("a\tb", "x"), (&long, "x"), ("x", &long), (&long, &long)]
    {
        let line = format!("env: {{A: '{before}', B: [here], C: {after}}}");
        let message = refusal(format!("{MINIDB}{line}"), &[]);
        let lines: Vec<_> = message.lines().collect();
        // Each of these characters takes two columns of a terminal.
        let shown = lines[2].replace(['日', '本', '語'], "xx");
        assert_eq!(lines[3].find('^').unwrap(), shown.find("[here]").unwrap(), "{message}");
        assert!(shown.len() <= 110, "{message}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_loads_whole_or_is_located(
        edits in prop::collection::vec(
            (any::<prop::sample::Index>(), "[-:{}\\[\\]&*!|>,'\"? \n\té0]{0,3}"),
            1..4,
        ),
    ) {
        let lines = TEMPLATE.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut text: Vec<char> = lines.collect::<Vec<_>>().join("\n").chars().collect();
        for (at, with) in edits {
            let at = at.index(text.len());
            text.splice(at..=at, with.chars());
        }
        match Folder::new().write("s.yaml", String::from_iter(text)).load("s.yaml", &[]) {
            Ok(loaded) => prop_assert_eq!(&amend(&loaded[0], &[]).unwrap(), &loaded[0]),
            Err(error) => prop_assert!(error.to_string().contains("s.yaml:"), "{}", error),
        }
    }
}
