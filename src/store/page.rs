//! Keyset pagination.

#[derive(Clone, Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub has_more: bool,
}

impl<T> Page<T> {
    /// `rows` is the result of a query for `limit + 1` rows.
    pub fn new(rows: impl IntoIterator<Item = T>, limit: u32) -> Self {
        let mut rows = rows.into_iter();
        Self { items: rows.by_ref().take(limit as usize).collect(), has_more: rows.next().is_some() }
    }

    /// Drops the items for which `decode` returns `None`. An empty result has no cursor, so it ends the list.
    pub(super) fn filter_map<U>(self, decode: impl FnMut(T) -> Option<U>) -> Page<U> {
        let items: Vec<U> = self.items.into_iter().filter_map(decode).collect();
        Page { has_more: self.has_more && !items.is_empty(), items }
    }
}

/// The `LIMIT` of a query whose result is passed to [`Page::new`].
pub(super) fn to_row_limit(limit: u32) -> i64 {
    i64::from(limit) + 1
}
