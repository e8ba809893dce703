//! The `vendors` table: the circuit breaker state and the pause that all replicas share.

use sqlx::{query, query_as};

use super::alerts::commit_with_alerts;
use super::columns::{decode_json, encode_json, skip_undecodable};
use super::{Database, Notification, Result};
use crate::domain::circuit::Circuit;
use crate::domain::{AlertKind, Name};

#[derive(Clone, Debug, Default)]
pub struct VendorState {
    pub name: Name,
    pub paused_by: Option<Name>,
    pub circuit: Circuit,
    pub version: i32,
}

struct VendorRow {
    name: Name,
    paused_by: Option<String>,
    circuit: String,
    version: i32,
}

impl From<VendorRow> for VendorState {
    /// An undecodable circuit reads as closed. Skipping the row would hide the vendor's pause.
    fn from(row: VendorRow) -> Self {
        let circuit = skip_undecodable("vendors", &row.name, decode_json("circuit", &row.circuit)).unwrap_or_default();
        Self { name: row.name, paused_by: row.paused_by.map(Into::into), circuit, version: row.version }
    }
}

#[derive(Clone)]
pub struct VendorStore {
    database: Database,
}

impl VendorStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    pub async fn register_vendors(&self, names: &[String]) -> Result<()> {
        let query =
            query!("INSERT INTO vendors (name) SELECT unnest($1::text[]) ORDER BY 1 ON CONFLICT DO NOTHING", names);
        self.database.execute(query).await
    }

    /// Every vendor that was ever configured, ordered by name.
    pub async fn list_vendors(&self) -> Result<Vec<VendorState>> {
        let query = query_as!(VendorRow, "SELECT name, paused_by, circuit, version FROM vendors ORDER BY name");
        Ok(self.database.fetch_all(query).await?.into_iter().map(Into::into).collect())
    }

    /// Resumes `vendor` if `paused_by` is `None`. Waits for the commits that are leasing a send: see the SQL function
    /// `is_any_vendor_paused`.
    pub async fn set_paused(&self, vendor: &str, paused_by: Option<&str>) -> Result<Option<VendorState>> {
        let notifications = self.database.notifier().build_payloads([Notification::VendorsChanged]);
        let query = query_as!(
            VendorRow,
            "UPDATE vendors SET paused_by = $2, version = version + 1 WHERE name = $1 AND send_notifications($3)
             AND (SELECT pg_advisory_xact_lock('vendors'::regclass::oid::bigint)::text) IS NOT NULL
             RETURNING name, paused_by, circuit, version",
            vendor,
            paused_by,
            &notifications
        );
        Ok(self.database.fetch_optional(query).await?.map(Into::into))
    }

    /// Replaces the circuit by compare-and-swap, and opens or resolves its alerts in the same commit. Returns `None` if
    /// the vendor is no longer at the version of `expected`.
    pub async fn replace_circuit(&self, expected: &VendorState, circuit: &Circuit) -> Result<Option<VendorState>> {
        let update = query_as!(
            VendorRow,
            "UPDATE vendors SET circuit = $3, version = version + 1 WHERE name = $1 AND version = $2
             RETURNING name, paused_by, circuit, version",
            expected.name.as_str(),
            expected.version,
            encode_json(circuit)?
        );
        let mut alerts = Vec::new();
        if expected.circuit.incident != circuit.incident {
            alerts.extend(expected.circuit.incident.map(|kind| (kind, None)));
            alerts.extend(circuit.incident.map(|kind| (kind, Some(describe_incident(kind)))));
        }
        let write = async {
            let mut connection = self.database.acquire().await?;
            let mut transaction = connection.begin().await?;
            let Some(row) = update.fetch_optional(&mut *transaction).await? else { return Ok(None) };
            if expected.circuit.is_open() != circuit.is_open() {
                self.database.notifier().send_notification(&mut transaction, Notification::VendorsChanged).await?;
            }
            commit_with_alerts(&self.database, transaction, &expected.name, &alerts).await?;
            Ok(Some(row.into()))
        };
        self.database.run_with_timeout(write).await
    }
}

fn describe_incident(kind: AlertKind) -> &'static str {
    match kind {
        AlertKind::VendorSetup => {
            "The vendor refuses our credentials, account or configuration, or has no such route. The affected \
             operations wait until that is fixed. Their attempt logs have the vendor's error."
        }
        AlertKind::VendorDegraded => {
            "At least a fifth of the calls to the vendor fail, while others succeed. Operations are retried, and those \
             that exhaust their retries open exceptions. Consider pausing the vendor."
        }
        _ => "Calls to the vendor are failing. Operations wait, and resume automatically when a probe succeeds.",
    }
}
