//! Delta debugging.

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
