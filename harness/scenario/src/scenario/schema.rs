//! Generates the JSON Schema of a scenario file, for editors.
//!
//! It is derived from the types and then loosened to the file as people type it: any key may be
//! left to `extends` or be null, and YAML may read text as a number or a boolean. It must accept
//! every file that loads; the loader refuses more.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

use super::model::Scenario;

/// Returns the JSON Schema, as committed in `scenario.schema.json`.
pub fn schema() -> String {
    // Draft 7 is the newest that all the common editors support in full.
    let generator = SchemaSettings::draft07().into_generator();
    let mut schema = generator.into_root_schema_for::<Scenario>().to_value();
    add_what_types_lack(&mut schema);
    let mut schema = Schema::try_from(schema).expect("a generated schema is an object");
    loosen(&mut schema);
    format!("{:#}\n", schema.to_value())
}

fn add_what_types_lack(schema: &mut Value) {
    schema["title"] = json!("crashfarm scenario");
    schema["properties"]["$schema"] =
        json!({"description": "Where an editor finds this schema. crashfarm ignores it."});
    schema["properties"]["extends"] = json!({
        "description": "A scenario file or a built-in name. This file is merged over it.",
        "type": "string",
    });
    schema["properties"]["matrix"] = json!({
        "description": "Dotted paths with lists of values. Every combination runs.",
        "type": "object",
        "properties": {"cells": {
            "description": "Each item has values of axes, and the `expect` or `known` of those cells.",
            "type": "array",
            "items": {"type": "object"},
        }},
        "additionalProperties": {"type": "array", "minItems": 1},
    });

    let types = &mut schema["definitions"];
    let bugs: Vec<_> = minidb::Bug::ALL.iter().map(|bug| bug.name()).collect();
    let minidb = &mut types["MinidbConfig"]["properties"];
    minidb["bug"]["enum"] = json!(bugs);
    let setting = |name: &&str| ((*name).to_owned(), json!({"type": "string"}));
    let settings: Map<_, _> = minidb::Settings::NAMES.iter().map(setting).collect();
    minidb["settings"]["properties"] = settings.into();
    minidb["settings"]["additionalProperties"] = json!(false);

    let older = json!({"description": "An older word for the first choice.", "const": "snapshot"});
    types["CrashBy"]["oneOf"].as_array_mut().expect("the words have descriptions").push(older);

    // A choice that takes all its defaults may be a bare word.
    for one_of in ["TargetChoice", "WorkloadChoice", "FaultChoice"] {
        let choices = types[one_of]["oneOf"].take();
        let choices = choices.as_array().into_iter().flatten();
        let choices: Map<_, _> = choices.filter_map(choice).collect();
        types[one_of] = json!({
            "description": types[one_of]["description"],
            "anyOf": [
                {"type": "object", "properties": choices, "additionalProperties": false},
                {"enum": choices.keys().collect::<Vec<_>>()},
            ],
        });
    }
    let faults = types["FaultChoice"]["anyOf"][1]["enum"].as_array_mut();
    faults.expect("the words are a list").push(json!("all"));
}

/// Returns the key and the schema of one variant of an enum.
fn choice(variant: &Value) -> Option<(String, Value)> {
    let (key, schema) = variant["properties"].as_object()?.iter().next()?;
    let described = json!({"description": variant["description"], "allOf": [schema]});
    Some((key.clone(), described))
}

fn loosen(schema: &mut Schema) {
    transform_subschemas(&mut loosen, schema);
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.shift_remove("required");
    keywords.shift_remove("format");
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        properties.values_mut().for_each(allow_null);
    }
    if let Some(values @ Value::Object(_)) = keywords.get_mut("additionalProperties") {
        allow_null(values);
    }

    let is_word = keywords.contains_key("const") || keywords.contains_key("enum");
    let kind = keywords.get("type").map(|kind| kind.get(0).unwrap_or(kind));
    match kind.and_then(Value::as_str) {
        Some("string") if !is_word && !keywords.contains_key("pattern") => {
            keywords["type"] = json!(["string", "number", "boolean"]);
        }
        Some("integer") => {
            keywords["type"] = json!(["integer", "string"]);
            keywords.insert("pattern".into(), json!("^[0-9_]+$"));
        }
        Some("boolean") => {
            keywords.shift_remove("type");
            keywords.insert(
                "enum".into(),
                json!([true, false, "true", "false", "on", "off", "yes", "no"]),
            );
        }
        Some("array") => {
            // One value stands for a list of one.
            let item = keywords.get("items").cloned();
            let item = item.unwrap_or_else(|| json!({"type": ["string", "number", "boolean"]}));
            let keys = ["type", "items", "minItems"].into_iter();
            let list: Map<_, _> = keys.filter_map(|key| keywords.shift_remove_entry(key)).collect();
            keywords.insert(
                "anyOf".into(),
                json!([list, {"not": {"type": "object"}, "allOf": [item]}]),
            );
        }
        _ => {}
    }
}

/// Lets a value be null. Its description and default stay at the top, where editors look.
fn allow_null(schema: &mut Value) {
    let Value::Object(mut inner) = schema.take() else {
        unreachable!("no key of a scenario takes just anything");
    };
    let notes = ["description", "default"].into_iter();
    let mut outer: Map<_, _> = notes.filter_map(|key| inner.shift_remove_entry(key)).collect();
    // The default of a map is the defaults of its keys, which those show.
    outer.retain(|_, note| !note.is_null() && !note.is_object());
    let null = json!({"type": "null"});
    let mut choices = match (inner.get("anyOf"), inner.get("allOf")) {
        (Some(Value::Array(choices)), _) | (_, Some(Value::Array(choices))) => choices.clone(),
        _ => vec![inner.into()],
    };
    choices.retain(|choice| *choice != null);
    choices.push(null);
    outer.insert("anyOf".into(), choices.into());
    *schema = outer.into();
}
