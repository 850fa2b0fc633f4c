//! A `Vec` used as a small set that keeps its insertion order, so that an item can be referred to by its index.

/// Returns the index of `item` in `list`. If the list does not contain the item, the item is appended first.
pub fn position_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    if let Some(index) = list.iter().position(|existing| *existing == item) {
        return index;
    }
    list.push(item);
    list.len() - 1
}
