//! The JSON resources that the API, the event feed and webhooks share.

mod endpoint_access;
mod event;
mod exception;
mod next_step;
mod operation;
mod webhook;

use serde::{Serialize, Serializer};
use utoipa::ToSchema;

pub use endpoint_access::{is_owner, redact_url};
pub use event::{Alert, Event, EventData};
pub use exception::{Exception, ResolutionStatus};
pub use next_step::get_next_step;
pub use operation::{Attempt, ChildOperation, Operation, Payment};
pub use webhook::{WebhookDelivery, WebhookEndpoint};

use crate::domain::Timestamp;

/// RFC 3339, in UTC, to the microsecond.
#[derive(Clone, Copy, Debug, ToSchema)]
#[schema(value_type = String, format = DateTime, example = "2027-01-31T09:30:00.000000Z")]
pub struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
