//! The event and alert resources.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Exception, Operation, ResolutionStatus, Time};
use crate::domain::{self, AlertKind, Subject};
use crate::store::StoredEvent;

/// A state change of an operation, exception or alert. It is also the body of a webhook.
#[derive(Serialize, ToSchema)]
pub struct Event<'a> {
    #[schema(example = "evt_1801387800000123")]
    id: String,
    #[schema(example = "event")]
    object: &'static str,
    /// `payment.succeeded`, `.failed`, `.unknown` and `.corrected`, the same for `refund`, `capture` and `cancel`, and
    /// `payment.requires_action`. For operators also `exception.opened`, `.resolved`, `alert.opened` and `.resolved`.
    #[serde(rename = "type")]
    #[schema(example = "payment.succeeded")]
    event_type: String,
    timestamp: Time,
    data: EventData<'a>,
}

/// A snapshot of the object at the time of the event.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum EventData<'a> {
    Operation(Operation<'a>),
    Exception(Exception<'a>),
    Alert(Alert<'a>),
}

impl<'a> From<&'a StoredEvent> for Event<'a> {
    fn from(StoredEvent { id, created_at, event }: &'a StoredEvent) -> Self {
        let data = match &event.subject {
            Subject::Operation(operation) => {
                EventData::Operation(Operation::from(operation).with_parent(event.parent.as_deref()))
            }
            Subject::Exception(exception, operation) => {
                EventData::Exception(Exception::new(exception, operation, *created_at))
            }
            Subject::Alert(alert) => EventData::Alert(alert.into()),
        };
        Self {
            id: id.to_string(),
            object: "event",
            event_type: event.kind.to_string(),
            timestamp: Time(*created_at),
            data,
        }
    }
}

/// An operational problem to investigate. It resolves automatically when the condition ends.
#[derive(Serialize, ToSchema)]
pub struct Alert<'a> {
    #[schema(example = "alt_9d2e4c1b7a5f4e3d8c6b0a1f2e3d4c5b")]
    id: String,
    #[schema(example = "alert")]
    object: &'static str,
    status: ResolutionStatus,
    kind: AlertKind,
    #[schema(required, example = "acme")]
    vendor: Option<&'a str>,
    /// Set for `endpoint_failing`.
    #[schema(required)]
    webhook_endpoint_id: Option<&'a str>,
    #[schema(example = "Calls to the vendor are failing.")]
    message: &'a str,
    created_at: Time,
    #[schema(required)]
    resolved_at: Option<Time>,
}

impl Alert<'_> {
    pub const ID_PREFIX: &'static str = "alt_";
}

impl<'a> From<&'a domain::Alert> for Alert<'a> {
    fn from(alert: &'a domain::Alert) -> Self {
        let is_endpoint_alert = alert.kind == AlertKind::EndpointFailing;
        Self {
            id: format!("{}{}", Self::ID_PREFIX, alert.id.simple()),
            object: "alert",
            status: ResolutionStatus::from_is_open(alert.resolved_at.is_none()),
            kind: alert.kind,
            vendor: (!is_endpoint_alert && alert.kind != AlertKind::DatabaseRestored).then_some(&alert.subject),
            webhook_endpoint_id: is_endpoint_alert.then_some(&alert.subject),
            message: &alert.message,
            created_at: Time(alert.opened_at),
            resolved_at: alert.resolved_at.map(Time),
        }
    }
}
