//! Warnings of shell text that YAML has changed on its way from the file: lines that it has
//! joined, and the rest of a line that it has taken for a comment.

use crashfarm_config::yaml::{Cursor, Error, Source};

use super::model::Scenario;

/// A line that ends in one of these, or is followed by one that starts with one of `OPENERS`, was
/// meant to go on.
const CONTINUERS: [&str; 10] = [";", "&", "|", ",", "{", "(", " do", " then", " else", " in"];
const OPENERS: [char; 9] = ['-', '|', '&', ';', '>', '<', '\'', '"', ')'];

pub fn warnings(scenario: &Scenario, root: &Cursor<'_>) -> Vec<Error> {
    let target = root.at("target").at(scenario.target.name());
    let workload = root.at("workload").at(scenario.workload.name());
    let of_target =
        scenario.target.shell_texts().into_iter().map(|(key, text)| (target.at(key), text));
    let of_workload =
        scenario.workload.shell_texts().into_iter().map(|(key, text)| (workload.at(key), text));
    let of_steps = (scenario.steps.iter().enumerate()).filter_map(|(index, step)| {
        Some((root.at("steps").at(index).at("run"), step.run.as_deref()?))
    });
    of_target
        .chain(of_workload)
        .chain(of_steps)
        .filter_map(|(at, text)| warning(&at, text))
        .collect()
}

fn warning(at: &Cursor<'_>, text: &str) -> Option<Error> {
    let place = at.place();
    let Source::File { text: file, .. } = &*place.source else { return None };
    let written = file.get(place.bytes.clone())?;
    let cure = "write it as a block, with `|` after the key";
    if let Some((line, next)) = joined_lines(written, text) {
        let cause = format!("YAML has joined the lines `{line}` and `{next}` into one command");
        return Some(at.error(cause).note(cure));
    }
    let is_plain = written == text && !written.contains('\n')
        || text.ends_with(written.lines().last()?.trim());
    let comment = file.get(place.bytes.end..)?.lines().next()?.trim().strip_prefix('#')?;
    // People leave a space after the `#` of a comment, and put no shell syntax in it.
    let looks_like_shell = comment.starts_with(|letter: char| !letter.is_whitespace())
        || ["&&", "|", ";", ">", "$", "`"].iter().any(|syntax| comment.contains(syntax))
        || shlex::split(text).is_none();
    (is_plain && looks_like_shell).then(|| {
        at.error(format_args!("YAML has cut this at ` #`, and dropped `#{comment}`")).note(cure)
    })
}

/// Two lines of the file that are one in `text`, and that look like two commands.
fn joined_lines<'a>(written: &'a str, text: &str) -> Option<(&'a str, &'a str)> {
    let is_quoted = written.starts_with(['"', '\'']) && !text.starts_with(['"', '\'']);
    let inner = if is_quoted { written.get(1..written.len() - 1)? } else { written };
    let lines: Vec<&str> = inner.lines().map(str::trim).collect();
    lines.windows(2).map(|pair| (pair[0], pair[1])).find(|(line, next)| {
        let joined = format!("{line} {next}");
        let is_in_quotes = |start: usize| shlex::split(&text[..start + line.len()]).is_none();
        !line.is_empty()
            && !next.is_empty()
            && text.find(&joined).is_some_and(|start| !is_in_quotes(start))
            && !CONTINUERS.iter().any(|end| line.ends_with(end))
            && !next.starts_with(OPENERS)
    })
}
