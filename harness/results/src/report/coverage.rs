//! How much a run has checked, and which syncs it needed, in words.

use crashfarm_core::{AuditedSync, Coverage, Level, text};

use super::units::{count, number};

/// What was checked. `keys` is what the names of the two limits begin with, as in `crash.`.
pub fn words(coverage: &Coverage, keys: &str) -> String {
    let Coverage { level, losses, kinds, kinds_checked, recordings, second_crashes, limit, .. } =
        *coverage;
    let first = match (level, losses) {
        (Level::All, _) => {
            format!(
                "every crash state of {} ({})",
                count(recordings, "recording"),
                effort(coverage)
            )
        }
        (Level::Bounded, Some(0)) => "every kind of window, and a kill at every call".to_owned(),
        (Level::Bounded, Some(losses)) => {
            let losses = count(losses.into(), "write");
            format!("every kind of window, and every state that loses at most {losses}")
        }
        _ if kinds == 0 => "a sample".to_owned(),
        _ if kinds_checked == kinds => "a sample, with every kind of window".to_owned(),
        _ => format!("a sample: {} of {} kinds of window", number(kinds_checked), number(kinds)),
    };
    let second = match second_crashes {
        0 => String::new(),
        1 => ", and 1 second crash".to_owned(),
        more => format!(", and {} second crashes", number(more)),
    };
    let more = limit.map(|limit| format!("; `{keys}{limit}` buys more")).unwrap_or_default();
    format!("{first}{second}{more}")
}

fn effort(&Coverage { recoveries, states, .. }: &Coverage) -> String {
    let (made, stand) = match recoveries {
        1 => ("1 recovery".to_owned(), "stands"),
        more => (format!("{} recoveries", number(more)), "stand"),
    };
    match states.filter(|&states| states > recoveries) {
        Some(u64::MAX) => format!("{made} {stand} for more than 10^19 states"),
        Some(states) => format!("{made} {stand} for {} states", number(states)),
        None => made,
    }
}

/// The faults that a pass says nothing of.
pub fn untried_line(untried: &[String]) -> Option<String> {
    (!untried.is_empty()).then(|| format!("not tried: {} (`faults: all`)", untried.join(", ")))
}

/// A line for each site, under a heading.
pub fn sync_table(syncs: &[AuditedSync]) -> String {
    if syncs.is_empty() {
        return "The program makes no sync.".to_owned();
    }
    let row = |sync: &AuditedSync| {
        let verdict = match (sync.needed, &sync.loss) {
            (Some(true), Some(loss)) => format!("needed: without it, {}", text::excerpt(loss)),
            (Some(true), None) => "needed".to_owned(),
            (Some(false), _) => "protected nothing here".to_owned(),
            (None, _) => "not settled within the budget".to_owned(),
        };
        [&sync.path, &sync.site, &number(sync.calls), &verdict].map(|it| text::one_line(it))
    };
    let head = ["sync of", "made in", "calls", ""].map(str::to_owned);
    let rows = Vec::from_iter([head].into_iter().chain(syncs.iter().map(row)));
    let [path, site, calls] =
        [0, 1, 2].map(|column| rows.iter().map(|it| it[column].chars().count()).max().unwrap_or(0));
    let line = |[one, two, three, four]: &[String; 4]| {
        format!("{one:path$}  {two:site$}  {three:>calls$}  {four}").trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
