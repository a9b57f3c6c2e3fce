//! The list of built-ins and the JSON Schema describe the scenarios correctly.

use crashfarm_config::yaml::{Node, Place, Source, Value, parse};
use serde_json::{Value as Json, json};

use super::*;
use crate::scenario::{TEMPLATE, builtins, schema};

#[test]
fn every_builtin_is_described() {
    let all = builtins();
    assert!(all.iter().any(|builtin| builtin.name == "minidb-safe"));
    for builtin in all {
        assert_ne!(builtin.description, "", "{}", builtin.name);
    }
}

#[test]
fn the_committed_schema_is_current() {
    let committed = fs::read_to_string("../../scenario.schema.json").unwrap();
    assert!(committed == schema(), "run `make docs`");
}

#[test]
fn the_schema_takes_good_files_and_flags_typos() {
    let schema: Json = serde_json::from_str(&schema()).unwrap();
    let accepts = |text: &str| {
        let tree = parse::parse(text, &Place::start_of(Source::Stored)).unwrap();
        matches(&as_an_editor_reads(&tree), &schema, &schema)
    };
    for builtin in builtins() {
        let text = fs::read_to_string(format!("../../scenarios/{}.yaml", builtin.name)).unwrap();
        assert!(accepts(&text), "{}", builtin.name);
    }
    for good in [
        TEMPLATE,
        "{$schema: scenario.schema.json, target: minidb}",
        "{target: minidb, faults: [disk_full], crash: {unflushed: drop, during_setup: on}}",
        "{env: {A: 1, B: false, C: null}, volumes: {wal: null, data: {sector_size: 512}}}",
    ] {
        assert!(accepts(good), "{good}");
    }
    for bad in [
        "crash: {stats: 1}",
        "crash: {$schema: scenario.schema.json}",
        "crash: {states: [1]}",
        "target: {minidb: {bug: nope}}",
        "target: {minidb: {settings: {fsnyc: off}}}",
        "faults: [{disk_full: {then: shrink}}]",
        "expect: [lost_ack]",
    ] {
        assert!(!accepts(bad), "{bad}");
    }
}

fn as_an_editor_reads(node: &Node) -> Json {
    match &node.value {
        Value::Null { .. } => Json::Null,
        Value::Text(text) => match serde_json::from_str(text) {
            Ok(scalar @ (Json::Number(_) | Json::Bool(_))) => scalar,
            _ => json!(text),
        },
        Value::List(items) => items.iter().map(as_an_editor_reads).collect(),
        Value::Map(entries) => {
            (entries.iter()).map(|entry| (&entry.key, as_an_editor_reads(&entry.node))).collect()
        }
    }
}

/// Checks the schema's structure and words, but not its patterns and bounds. A full validator
/// would add a regex engine and a URL library to the build.
fn matches(value: &Json, schema: &Json, root: &Json) -> bool {
    let Json::Object(keywords) = schema else {
        return *schema != json!(false);
    };
    let fits = |schema: &Json| matches(value, schema, root);
    let list = |json: &Json| json.as_array().cloned().unwrap_or_else(|| vec![json.clone()]);
    keywords.iter().all(|(keyword, rule)| match keyword.as_str() {
        "$ref" => fits(root.pointer(&rule.as_str().unwrap()[1..]).unwrap()),
        "anyOf" => list(rule).iter().any(fits),
        "allOf" => list(rule).iter().all(fits),
        "oneOf" => list(rule).into_iter().filter(fits).count() == 1,
        "not" => !fits(rule),
        "const" | "enum" => list(rule).contains(value),
        "type" => list(rule).iter().any(|kind| match value {
            Json::Null => kind == "null",
            Json::Bool(_) => kind == "boolean",
            Json::Number(number) => kind == "number" || (kind == "integer" && number.is_u64()),
            Json::String(_) => kind == "string",
            Json::Array(_) => kind == "array",
            Json::Object(_) => kind == "object",
        }),
        "items" => (value.as_array().into_iter().flatten()).all(|item| matches(item, rule, root)),
        "properties" | "additionalProperties" => {
            value.as_object().into_iter().flatten().all(|(key, value)| {
                let own = schema["properties"].get(key);
                matches(value, own.unwrap_or(&schema["additionalProperties"]), root)
            })
        }
        "$schema" | "definitions" | "title" | "description" | "default" => true,
        "pattern" | "minimum" | "maximum" | "minItems" => true,
        other => panic!("this test does not know the keyword {other}"),
    })
}
