use serde::{Deserialize, Serialize};

use super::{Call, Name, Operation, Outcome, Purpose, Step, Timestamp, is_default, string_enum};

/// One entry of an operation's attempt log: a vendor call, a vendor webhook, an operator action or an import.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub number: u32,
    pub kind: AttemptKind,
    pub vendor: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Step,
    pub started_at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub duration_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub http_status: Option<u16>,
    /// `None` while the call is in flight, for an operator action or an import, and for a webhook that carries no evidence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_generation: u32,
}

string_enum! {
    pub enum AttemptKind { Send, Lookup, Webhook, Operator, Import }
}

impl Attempt {
    pub(super) fn new(number: u32, kind: AttemptKind, vendor: Name, step: Step, started_at: Timestamp) -> Self {
        Self {
            number,
            kind,
            vendor,
            step,
            started_at,
            duration_ms: None,
            http_status: None,
            outcome: None,
            operator: None,
            detail: None,
            key_generation: 0,
        }
    }

    /// Builds the entry for `call`, which has no result yet.
    pub fn in_flight(call: &Call, operation: &Operation) -> Self {
        let kind = match call.purpose {
            Purpose::Send => AttemptKind::Send,
            Purpose::Lookup => AttemptKind::Lookup,
        };
        let attempt = Self::new(call.number, kind, operation.vendor().clone(), call.step, call.started_at);
        Self { key_generation: operation.state.key_generation_for(call.step), ..attempt }
    }
}
