//! A file as people save and type it means the same as a clean one.

use proptest::prelude::*;

use super::*;
use crate::scenario::*;

#[test]
fn encodings_and_line_ends_change_nothing() {
    let clean = format!("{TEMPLATE}env: {{NAME: Zoë 🦀 \u{fffd}}}\n");
    let expected = one(&clean, &[]);
    assert_eq!(expected.env["NAME"].0, "Zoë 🦀 \u{fffd}");
    for byte_order_marks in ["", "\u{feff}", "\u{feff}\u{feff}\u{feff}"] {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = format!("{byte_order_marks}{}", clean.replace('\n', line_end));
            for (encoding, bytes) in in_every_encoding(&text) {
                assert_eq!(
                    one(bytes, &[]),
                    expected,
                    "{encoding} {byte_order_marks:?} {line_end:?}"
                );
            }
        }
    }
}

#[test]
fn other_yaml_spellings_change_nothing() {
    for spelling in [
        "target: minidb\nworkload: bank",
        "target:\n  minidb:\nworkload:\n  bank:\n",
        "%YAML 1.2\n---\ntarget : minidb # é\n'workload': !!str bank\n...\n---\n",
        r#"{"target":{"minidb":{}},"workload":{"bank":{"clients":"4"}},"faults":null}"#,
    ] {
        assert_eq!(one(spelling, &[]), one(MINIDB, &[]), "{spelling}");
    }
}

#[test]
fn a_top_level_schema_key_is_ignored() {
    let expected = one(MINIDB, &[]);
    let with_key = format!("$schema: no/such/schema.json\n{MINIDB}");
    assert_eq!(one(&with_key, &[]), expected);

    let folder = Folder::new();
    folder.write("base.yaml", &with_key);
    for child in ["extends: base.yaml", r#"{"$schema": "other.json", "extends": "base.yaml"}"#] {
        let loaded = folder.write("s.yaml", child).load("s.yaml", &[]).unwrap();
        assert_eq!(loaded, std::slice::from_ref(&expected), "{child}");
    }

    let nested = refusal(format!("{MINIDB}crash: {{$schema: x}}"), &[]);
    assert_says(&nested, &["s.yaml:3:9: unknown key `$schema`"]);
}

#[test]
fn anchors_and_merge_keys_expand() {
    let anchored = "volumes:
  data: &small {size: &size 32M, cache: write-through}
  wal: {size: 64M, <<: [*small, {cache: volatile, sector_size: 4K}]}
  logs: {size: *size}";
    let plain = "volumes:
  data: {size: 32M, cache: write-through}
  wal: {size: 64M, cache: write-through, sector_size: 4K}
  logs: {size: 32M}";
    assert_eq!(one(format!("{MINIDB}{anchored}"), &[]), one(format!("{MINIDB}{plain}"), &[]));
}

#[test]
fn text_stays_as_typed() {
    for word in ["010", "1.0", "1e3", "0x1F", "off", "No", "12:30", ".inf"] {
        assert_eq!(one(format!("{SCRIPT}env: {{on: {word}}}"), &[]).env["on"].0, word);
    }
    assert_eq!(one(SCRIPT, &["env.X='null'"]).env["X"].0, "null");
}

#[test]
fn a_setting_is_off_in_any_spelling() {
    for off in ["off", "\"off\"", "false", "False", "no"] {
        let scenario = one(MINIDB, &[&format!("target.minidb.settings.fsync={off}")]);
        let TargetChoice::Minidb(minidb) = scenario.target else {
            panic!("the target changed");
        };
        assert_eq!(minidb.settings["fsync"].0, "off");
    }
}

#[test]
fn a_block_scalar_is_one_request_line() {
    let file = "target: {command: {dump: d}}
workload:
  requests:
    run: r
    send: |
      put {user}:{key} {\"v\": {value}}
    ack: 1.0";
    let WorkloadChoice::Requests(requests) = one(file, &[]).workload else {
        panic!("the workload changed");
    };
    assert_eq!(requests.send, "put {user}:{key} {\"v\": {value}}");
    assert_eq!(requests.ack.text(), "1.0");
}

#[test]
fn size_suffixes_are_binary() {
    for text in ["512MiB", "512 MB", "512M", "512m", "512Mi", "0.5G", "524288kB", "536_870_912"] {
        assert_eq!(text.parse(), Ok(Size::mib(512)), "{text}");
    }
    for text in ["", "M", "-1", "1,5G", "1.5", "1 2M", "1.2.3G", "5 parsecs", "16777216T"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_size_reads_back(count: u32, shift in 0..32u32) {
        let size = Size(u64::from(count) << shift);
        prop_assert_eq!(size.to_string().parse(), Ok(size));
    }
}
