//! Loads the stored operations and the vendor's ledger after the run.

use anyhow::{Context, Result, bail};
use payonce::sandbox::{self, LedgerFilter};

use crate::apps::parse_observation;
use crate::harness::TestEnvironment;
use crate::invariants::{Intent, Kind, LedgerEntry, Observation};

pub fn load_operations(environment: &TestEnvironment) -> Result<Vec<Observation>> {
    let parse_row = |row: &str| match row.split('|').collect::<Vec<_>>()[..] {
        [id, key, status, amount] => parse_observation(id, key, status, amount.parse()?),
        _ => bail!("cannot parse the operation row {row}"),
    };
    environment.run_sql("SELECT id, idempotency_key, status, amount FROM operations")?.lines().map(parse_row).collect()
}

/// Returns the ids of all app events, and of alert events up to `last_read`: an alert may resolve after the last poll.
pub fn load_event_ids(environment: &TestEnvironment, last_read: u64) -> Result<Vec<u64>> {
    let sql = format!("SELECT id FROM events WHERE id <= {last_read} OR type NOT LIKE 'alert.%'");
    environment.run_sql(&sql)?.lines().map(|id| Ok(id.parse()?)).collect()
}

pub fn load_open_exceptions(environment: &TestEnvironment) -> Result<Vec<String>> {
    Ok(environment
        .run_sql("SELECT reason, operation_id FROM exceptions WHERE is_open")?
        .lines()
        .map(String::from)
        .collect())
}

pub fn load_ledger(environment: &TestEnvironment) -> Result<Vec<LedgerEntry>> {
    environment.sandbox.list_entries(&LedgerFilter::default()).iter().map(convert_entry).collect()
}

fn convert_entry(entry: &sandbox::LedgerEntry) -> Result<LedgerEntry> {
    let fixture_number = entry.payment_method.rsplit('_').next().and_then(|suffix| suffix.parse().ok());
    let fixture_number = fixture_number
        .with_context(|| format!("the ledger entry's payment method has no fixture number: {entry:?}"))?;
    let kind = match entry.kind {
        sandbox::OperationKind::Charge => Kind::Payment,
        sandbox::OperationKind::Authorization => Kind::Authorization,
        sandbox::OperationKind::Refund => Kind::Refund,
        sandbox::OperationKind::Capture => Kind::Capture,
        sandbox::OperationKind::Cancel => Kind::Cancel,
    };
    Ok(LedgerEntry {
        intent: Intent { fixture_number, kind },
        amount: entry.amount,
        is_violation: entry.violation.is_some(),
    })
}
