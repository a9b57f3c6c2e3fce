//! Quantities as people read them.

/// Formats a number with commas: "12,345".
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Formats a number with its noun: "1 row", "12,345 rows".
pub fn count(value: u64, noun: &str) -> String {
    crashfarm_core::text::count(number(value), noun)
}

pub fn bytes(value: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|&(_, size)| value >= size) {
        Some((unit, size)) => format!("{} {unit}", rounded(value as f64 / size as f64)),
        None => format!("{value} B"),
    }
}

pub fn micros(value: u64) -> String {
    seconds(value as f64 / 1e6)
}

pub fn seconds(value: f64) -> String {
    let whole = value.round() as u64;
    match value {
        0.0 => "0".to_owned(),
        ..1e-3 => format!("{:.0} µs", value * 1e6),
        ..1.0 => format!("{} ms", rounded(value * 1e3)),
        ..100.0 => format!("{} s", rounded(value)),
        _ if whole < 3600 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

fn rounded(value: f64) -> f64 {
    if value < 100.0 { (value * 10.0).round() / 10.0 } else { value.round() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_get_a_fitting_unit() {
        assert_eq!([0, 999, 1_234_567].map(number), ["0", "999", "1,234,567"]);
        assert_eq!([512, 4096, 3 << 19].map(bytes), ["512 B", "4 KiB", "1.5 MiB"]);
        assert_eq!(
            [0.000_25, 0.25, 2.54, 119.7, 3599.9].map(seconds),
            ["250 µs", "250 ms", "2.5 s", "2 min 0 s", "1 h 0 min"]
        );
    }
}
