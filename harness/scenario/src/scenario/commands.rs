//! What a scenario runs, in lines for a reader who does not have its file.

use crashfarm_core::text::count;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::model::Scenario;
use crate::target::Access;
use crate::workload::WorkloadChoice;

/// One thing that a scenario runs: shell text, SQL, or the keys of something built in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// What it is for, such as `setup` or `workload`.
    pub role: String,
    pub text: String,
}

/// Lists the variables, the target's commands, the workload, the steps and the faults.
pub fn commands(scenario: &Scenario) -> Vec<Command> {
    let mut all = Vec::new();
    let mut add = |role: &str, text: &str| {
        let text = crashfarm_config::secrets::mask(text.trim_end());
        all.extend((!text.is_empty()).then(|| Command { role: role.to_owned(), text }));
    };
    // Those of `check` are the user's own, and say nothing of the command.
    if scenario.workload.access() != Access::Files {
        let variables = scenario.env.iter().map(|(name, value)| format!("{name}={}\n", value.0));
        add("env", &variables.collect::<String>());
    }
    let (target, workload) = (&scenario.target, &scenario.workload);
    let texts = target.shell_texts();
    texts.iter().for_each(|(key, text)| add(key, text));
    if target.name() != "command" {
        add("target", &keys_of(target, &texts));
    }
    if let WorkloadChoice::Command(command) = workload {
        add("workload", &shlex::try_join(command.run.iter().map(|it| &**it)).unwrap_or_default());
    } else {
        let texts = workload.shell_texts();
        texts.iter().for_each(|(_, text)| add("workload", text));
        if workload.name() != "script" {
            add(
                if texts.is_empty() { "workload" } else { "its input" },
                &keys_of(workload, &texts),
            );
        }
    }
    for step in &scenario.steps {
        let role = format!("after {}", count(step.after_ops, "operation"));
        step.run.iter().chain(&step.sql).for_each(|text| add(&role, text));
    }
    scenario.faults.iter().for_each(|fault| add("fault", &keys_of(fault, &[])));
    all
}

/// Writes a choice as its name, and a line for each key that is set and is not among `shown`.
fn keys_of(choice: &impl Serialize, shown: &[(&str, &str)]) -> String {
    let json = serde_json::to_value(choice).unwrap_or_default();
    let Some((name, keys)) = json.as_object().and_then(|choice| choice.iter().next()) else {
        return String::new();
    };
    let line = |(key, value): (&String, &Value)| match value {
        _ if shown.iter().any(|(other, _)| other == key) => None,
        Value::Null | Value::Bool(false) => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Object(entries) if entries.is_empty() => None,
        Value::String(text) => Some(format!("\n  {key}: {}", text.replace('\n', "\n    "))),
        other => Some(format!("\n  {key}: {other}")),
    };
    name.clone() + &keys.as_object().into_iter().flatten().filter_map(line).collect::<String>()
}
