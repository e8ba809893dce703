//! Conversions between column values and domain values.

use std::fmt::Display;
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, Postgres, Type};
use time::OffsetDateTime;

use super::{Error, Result};
use crate::domain::{Currency, Timestamp};
use crate::telemetry::metrics;

/// Parses a `text` column, such as an enum variant.
pub(super) fn parse_text<T: FromStr>(column: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| Error::Fatal(format!("`{column}` has the unknown value {value:?}")))
}

/// Accepts a code that ISO 4217 no longer lists, or that only a later release knows.
pub(super) fn parse_currency(code: &str) -> Result<Currency> {
    Currency::from_stored_code(code).map_err(|_| Error::Fatal(format!("`currency` has the malformed value {code:?}")))
}

/// JSON is stored in `text` columns, so that Postgres does not parse it.
pub(super) fn encode_json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::Fatal(format!("cannot encode JSON: {cause}")))
}

/// The error omits serde's message, which can quote a secret.
pub(super) fn decode_json<T: DeserializeOwned>(column: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        Error::Fatal(format!("cannot decode `{column}`: {:?} error at offset {}", cause.classify(), cause.column()))
    })
}

/// Exports the main series at zero, so that Prometheus sees their first increase.
pub(super) fn initialize_undecodable_counters() {
    for table in ["events", "ledger_entries", "operations"] {
        metrics::UNDECODABLE_ROWS.with_label_values(&[table]).inc_by(0);
    }
}

/// Logs and counts a row that is corrupt or was written by a newer release, so that the caller can skip it.
pub(super) fn skip_undecodable<T>(table: &str, id: impl Display, decoded: Result<T>) -> Option<T> {
    let report = |error: &Error| {
        metrics::UNDECODABLE_ROWS.with_label_values(&[table]).inc();
        tracing::error!(table, %id, "skipped an undecodable row: {error}");
    };
    decoded.inspect_err(report).ok()
}

impl Type<Postgres> for Timestamp {
    fn type_info() -> PgTypeInfo {
        <OffsetDateTime as Type<Postgres>>::type_info()
    }
}

impl PgHasArrayType for Timestamp {
    fn array_type_info() -> PgTypeInfo {
        OffsetDateTime::array_type_info()
    }
}

impl Encode<'_, Postgres> for Timestamp {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(OffsetDateTime::from(*self), buffer)
    }
}

impl Decode<'_, Postgres> for Timestamp {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        <OffsetDateTime as Decode<Postgres>>::decode(value).map(Self::from)
    }
}

/// Binds a struct to a composite type. `#[derive(sqlx::Type)]` does this only for structs that borrow nothing.
macro_rules! composite_type {
    ($row:ty, $name:literal) => {
        impl sqlx::Type<sqlx::Postgres> for $row {
            fn type_info() -> sqlx::postgres::PgTypeInfo {
                sqlx::postgres::PgTypeInfo::with_name($name)
            }
        }

        impl sqlx::postgres::PgHasArrayType for $row {
            fn array_type_info() -> sqlx::postgres::PgTypeInfo {
                sqlx::postgres::PgTypeInfo::array_of($name)
            }
        }
    };
}
pub(super) use composite_type;
