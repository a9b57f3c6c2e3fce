//! Saying why a dump does not show what was written, when nothing has crashed.

use crashfarm_config::output::missing_program;
use crashfarm_core::{Contents, Dump, History, Observation, Violation, text};
use crashfarm_scenario::target::DumpOutput;

const SHOWN_STDERR_LINES: usize = 6;

/// The violation, what the dump printed, and the likely mistake in the scenario.
pub fn describe(
    violation: &Violation,
    history: &History,
    seen: &Observation,
    output: &DumpOutput,
) -> String {
    if matches!(history.contents, Some(Contents::Text(_))) && seen.failure.is_none() {
        return format!(
            "{}\n`dump` must print the same each time: sort its lines, and leave out the present time",
            violation.text()
        );
    }
    let Some(dump) = seen.dump.as_ref().filter(|_| !violation.differences.is_empty()) else {
        return violation.text();
    };
    let mut lines = vec![format!("the dump does not match what was written: {}", violation.text())];
    let stderr = text::last_lines(&output.stderr, SHOWN_STDERR_LINES);
    for (title, printed) in [("it begins:", &output.first_lines), ("its standard error:", &stderr)]
    {
        if !printed.trim().is_empty() {
            lines.push(format!("{title}\n{}", text::indent(printed.trim_end(), 2).trim_end()));
        }
    }
    if output.is_read_back {
        lines
            .push("check that the workload's reads return the bare value that it wrote".to_owned());
    } else if missing_program(&output.stderr).is_none() {
        lines.extend(likely_cause(history, dump));
    }
    lines.join("\n")
}

fn likely_cause(history: &History, dump: &Dump) -> Option<String> {
    if dump.is_empty() {
        return Some(
            "`dump` printed nothing; check that it reads where the workload writes".into(),
        );
    }
    // The last write is the surest not to have been overwritten.
    let mut writes = history.ops.iter().rev().flat_map(|op| &op.writes);
    let (key, value) = writes.find_map(|(key, value)| Some((key, value.as_ref()?)))?;
    let cause = dump.iter().find_map(|(found_key, found_value)| {
        let line = format!("{found_key} {found_value}");
        let (before, rest) = line.trim_end().split_once(key.as_str())?;
        let (between, after) = rest.split_once(value.as_str())?;
        match (before, between.trim(), after) {
            ("", "", "") => None,
            ("", separator, "") => Some(format!("it puts `{separator}` between key and value")),
            _ => Some(format!("it prints `{before}KEY{between}VALUE{after}`")),
        }
    });
    let is_cut_short = |found: &String| found != value && value.starts_with(found.as_str());
    match cause {
        Some(cause) => Some(text::excerpt(&cause) + "; `dump` must print KEY, a space, and VALUE"),
        None if dump.get(key).is_some_and(is_cut_short) => {
            Some("values come back cut short; check the length that the target takes".into())
        }
        None => None,
    }
}

#[cfg(test)]
mod tests {
    use crashfarm_core::{Op, Position};

    use super::*;

    fn cause(key: &str, value: &str) -> String {
        let writes = [("k1".to_owned(), Some("v1x".to_owned()))].into();
        let op = Op::new("", writes, Position(0));
        let history = History { ops: vec![op], ..History::default() };
        likely_cause(&history, &[(key.to_owned(), value.to_owned())].into()).unwrap_or_default()
    }

    #[test]
    fn the_shape_of_a_wrong_line_is_named() {
        for (key, value, said) in [
            ("k1|v1x", "", "puts `|` between"),
            ("k1", "= v1x", "puts `=` between"),
            ("k1:", "v1x", "puts `:` between"),
            ("/data/k1", "v1x", "`/data/KEY VALUE`"),
            ("k1", "\"v1x\"", "`KEY \"VALUE\"`"),
            ("k1", "v1", "cut short"),
        ] {
            assert!(cause(key, value).contains(said), "{key} {value}: {}", cause(key, value));
        }
        assert_eq!(cause("k1", "v1x") + &cause("k2", "other"), "");
    }
}
