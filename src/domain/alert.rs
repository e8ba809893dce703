use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Timestamp, string_enum};

/// An infrastructure problem that requires investigation. At most one alert is open for each kind and subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alert {
    pub id: Uuid,
    pub kind: AlertKind,
    /// The vendor's name, the webhook endpoint's id for `endpoint_failing`, or `database`.
    pub subject: String,
    pub message: String,
    pub opened_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
}

string_enum! {
    /// `vendor_setup` means that the vendor rejects the credentials, URL, account or configuration. `vendor_degraded`
    /// means that many of its calls fail, but too few to open the circuit.
    pub enum AlertKind { VendorDown, VendorSetup, BacklogOld, EndpointFailing, DatabaseRestored, VendorDegraded, OperationQuarantined }
}
