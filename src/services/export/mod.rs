//! The export for finance: the ledger entries of a period, as CSV.

mod period;
mod row;

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use http::HeaderName;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};

pub use period::Period;

use super::{Error, Result};
use crate::domain::{Name, Timestamp};
use crate::store::{ConnectionQuota, Database, LedgerCursor, LedgerStore, Store};

const PAGE_SIZE: u32 = 1000;
/// Another replica's clock may be slightly ahead of this one's.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(1);
const TRUNCATION_MARKER: &str = "INCOMPLETE: this export broke off here. Do not use it; download it again.\r\n";

/// A streamed CSV file.
pub struct Export {
    pub headers: [(HeaderName, String); 2],
    /// Ends with an error, which closes the connection, if the file is incomplete.
    pub body: BoxStream<'static, Result<Vec<u8>>>,
}

struct ExportCursor {
    app: Option<Name>,
    after: LedgerCursor,
    end: Timestamp,
    /// The request's connection quota. Its handler has returned before later pages are read.
    quota: ConnectionQuota,
}

#[derive(Clone)]
pub struct ExportService {
    database: Database,
    ledger: LedgerStore,
}

impl ExportService {
    pub fn new(store: &Store) -> Self {
        Self { database: store.database.clone(), ledger: store.ledger.clone() }
    }

    /// With `app`, exports only its rows. Each page is read on demand, and no connection is held between pages.
    pub async fn export_period(&self, app: Option<Name>, period: Period) -> Result<Export> {
        // Caps `end` at the current time, so that the export of an open period terminates while payments arrive.
        let end = period.end.min(self.database.now() + MAX_CLOCK_SKEW);
        let quota = ConnectionQuota::get_active().unwrap_or_else(|| self.database.quotas().create_reader_quota());
        // Read here, so that an unavailable database gives an error status instead of an empty file.
        let (first_page, cursor) =
            self.read_page(ExportCursor { app, after: LedgerCursor::before(period.start), end, quota }).await?;
        let later_pages = stream::try_unfold((self.clone(), cursor), |(service, cursor)| async move {
            let Some(cursor) = cursor else { return Ok(None) };
            let (page, cursor) = service.read_page(cursor).await?;
            Ok(Some((page, (service, cursor))))
        });
        let body = stream::iter([Ok([row::HEADER.as_bytes(), &first_page].concat())])
            .chain(later_pages.flat_map(mark_truncation));
        let headers = [
            (CONTENT_TYPE, "text/csv; charset=utf-8".into()),
            (CONTENT_DISPOSITION, format!("attachment; filename=\"payonce-{period}.csv\"")),
        ];
        Ok(Export { headers, body: body.boxed() })
    }

    async fn read_page(&self, cursor: ExportCursor) -> Result<(Vec<u8>, Option<ExportCursor>)> {
        let (entries, next) = cursor
            .quota
            .run(self.ledger.list_entries(cursor.app.as_deref(), cursor.after, cursor.end, PAGE_SIZE))
            .await?;
        let mut csv = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
        for entry in &entries {
            csv.write_record(row::format_cells(entry)).or(Err(Error::Internal))?;
        }
        Ok((csv.into_inner().or(Err(Error::Internal))?, next.map(|after| ExportCursor { after, ..cursor })))
    }
}

/// Also writes a failure into the file, for clients and proxies that treat a closed connection as the end of the body.
fn mark_truncation(page: Result<Vec<u8>>) -> BoxStream<'static, Result<Vec<u8>>> {
    let Err(error) = page else { return stream::iter([page]).boxed() };
    let delayed_error = async {
        // The server flushes its buffer only while the body is pending.
        tokio::time::sleep(Duration::from_millis(50)).await;
        Err(error)
    };
    stream::iter([Ok(TRUNCATION_MARKER.into())]).chain(stream::once(delayed_error)).boxed()
}
