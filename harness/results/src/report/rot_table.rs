//! The table of what a target made of the damage to each of its files.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crashfarm_core::{RotOutcome, RotTable, text};

/// Further files share one row. summary.json has them all.
const ROWS_MAX: usize = 12;

type Counts = BTreeMap<RotOutcome, u64>;

/// The worst files come first. Each line is indented, and comes after a line end.
pub fn lines(files: &RotTable) -> String {
    let mut rows =
        Vec::from_iter(files.iter().map(|(path, it)| (text::one_line(path), it.clone())));
    let total = |counts: &Counts, from| counts.range(from..).map(|(_, count)| count).sum::<u64>();
    rows.sort_by_key(|(_, it)| {
        Reverse((total(it, RotOutcome::SilentlyWrong), total(it, RotOutcome::Right)))
    });
    if rows.len() > ROWS_MAX {
        let (others, mut sums) = (rows.split_off(ROWS_MAX - 1), Counts::new());
        for (outcome, count) in others.iter().flat_map(|(_, counts)| counts) {
            *sums.entry(*outcome).or_default() += count;
        }
        rows.push((format!("{} other files", others.len()), sums));
    }
    let has_hung = rows.iter().any(|(_, counts)| counts.contains_key(&RotOutcome::Hung));
    let columns = RotOutcome::ALL.into_iter().filter(|&it| it != RotOutcome::Hung || has_hung);
    let line = |cell: &dyn Fn(RotOutcome) -> String, last: &str| {
        let cells = columns.clone().map(|it| format!("{:>1$}  ", cell(it), it.name().len()));
        format!("\n  {}{last}", cells.collect::<String>())
    };
    let header = (!rows.is_empty()).then(|| line(&|it| it.name().replace('-', " "), "file"));
    let rows = rows
        .iter()
        .map(|(path, counts)| line(&|it| counts.get(&it).unwrap_or(&0).to_string(), path));
    header.into_iter().chain(rows).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_file_comes_first_and_many_share_a_row() {
        let mut files = RotTable::from_iter(
            (10..24).map(|number| (format!("/data/{number}"), [(RotOutcome::Detected, 2)].into())),
        );
        files.insert("/data/z".into(), [(RotOutcome::SilentlyLost, 1)].into());
        let text = lines(&files);
        let shown = Vec::from_iter(text.lines().skip(1));
        assert_eq!(shown[0], "  right  detected  silently wrong  silently lost  file");
        assert_eq!(shown[1], "      0         0               0              1  /data/z");
        assert_eq!(
            shown[12..],
            ["      0         8               0              0  4 other files"]
        );
        assert_eq!(lines(&RotTable::new()), "");
    }
}
