//! The loop behind every bulk action: it processes a list page by page, within a time limit.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use super::Result;
use crate::store::Page;

/// How long one request works before it returns a cursor.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(20);

pub(super) trait BulkAction: Sync {
    type Id: Copy + Send;
    type Item: Send;
    type Output: Send;

    /// The number of items that are processed concurrently.
    const CONCURRENCY: usize;

    fn list_items(&self, after: Option<Self::Id>) -> impl Future<Output = Result<Page<Self::Item>>> + Send;

    fn get_id(item: &Self::Item) -> Self::Id;

    fn process_item(&self, item: Self::Item) -> impl Future<Output = Self::Output> + Send;
}

/// Passes the output for each item to `record_output`. Returns the id to resume after if [`TIME_LIMIT`] ends the run.
pub(super) async fn run_bulk_action<A: BulkAction>(
    action: &A,
    mut after: Option<A::Id>,
    mut record_output: impl FnMut(A::Id, A::Output) -> Result<()>,
) -> Result<Option<A::Id>> {
    let deadline = Instant::now() + TIME_LIMIT;
    loop {
        let Page { items, has_more } = action.list_items(after).await?;
        let item_count = items.len();
        let before_deadline = stream::iter(items).take_while(|_| std::future::ready(Instant::now() < deadline));
        let outputs = before_deadline.map(|item| async move { (A::get_id(&item), action.process_item(item).await) });
        let outputs: Vec<_> = outputs.buffered(A::CONCURRENCY).collect().await;
        let is_complete = !has_more && outputs.len() == item_count;
        for (id, output) in outputs {
            after = Some(id);
            record_output(id, output)?;
        }
        if is_complete || Instant::now() >= deadline {
            return Ok(after.filter(|_| !is_complete));
        }
    }
}
