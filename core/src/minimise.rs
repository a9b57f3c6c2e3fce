//! Searches in which each answer costs a recovery: delta debugging, and finding the end of a run.

/// Leaves out ever shorter runs of `items`, until none can go by itself. `suffices` says whether
/// what is left still does, and remembers it if so. With `None` it ends the search.
pub fn minimise<T: Clone>(
    mut items: Vec<T>,
    mut suffices: impl FnMut(&[T]) -> Option<bool>,
) -> Option<()> {
    let mut length = items.len().div_ceil(2);
    while !items.is_empty() {
        let count_before = items.len();
        // From the back, so that of two causes the earlier is left.
        for start in (0..items.len()).step_by(length).rev() {
            let rest = [&items[..start], &items[items.len().min(start + length)..]].concat();
            if suffices(&rest)? {
                items = rest;
            }
        }
        if length == 1 && items.len() == count_before {
            break;
        }
        length = length.min(items.len()).div_ceil(2);
    }
    Some(())
}

/// Counts the leading items of which `holds` is true. The first `singly` are each asked about, so
/// that a short run is never joined to a later one. Beyond those the steps double.
pub fn leading_run<T: Copy>(
    items: &[T],
    singly: usize,
    mut holds: impl FnMut(T) -> Option<bool>,
) -> Option<usize> {
    let (mut known, mut end, mut step) = (0, items.len(), 1);
    while known < end {
        let next = if end < items.len() { (known + end) / 2 } else { (known + step).min(end) - 1 };
        if holds(items[next])? {
            known = next + 1
        } else {
            end = next
        }
        step *= if known < singly { 1 } else { 2 };
    }
    Some(known)
}
