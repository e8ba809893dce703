use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Currency, Name, Timestamp, is_default, string_enum};

pub type Metadata = BTreeMap<String, String>;

/// The caller's request before defaults are applied. An idempotent replay is compared with this value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Request {
    Payment(Box<PaymentRequest>),
    Child(ChildRequest),
}

impl Request {
    /// Returns the name of a field in which `self` and `other` differ.
    pub fn find_difference(&self, other: &Self) -> Option<String> {
        if self == other {
            return None;
        }
        let to_fields = |request| match serde_json::to_value(request) {
            Ok(Value::Object(mut fields)) => {
                // The API has these fields at the top level.
                if let Some(Value::Object(import_fields)) = fields.remove("import") {
                    fields.extend(import_fields);
                }
                fields
            }
            _ => Map::new(),
        };
        let (own_fields, other_fields) = (to_fields(self), to_fields(other));
        own_fields
            .keys()
            .chain(other_fields.keys())
            .find(|&name| own_fields.get(name) != other_fields.get(name))
            .cloned()
    }

    pub fn metadata(&self) -> &Metadata {
        match self {
            Self::Payment(request) => &request.metadata,
            Self::Child(request) => &request.metadata,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PaymentRequest {
    pub amount: i64,
    #[serde(deserialize_with = "Currency::deserialize_stored")]
    pub currency: Currency,
    pub payment_method: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub customer: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    #[serde(default, skip_serializing_if = "is_default")]
    pub vendor: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capture: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub return_url: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: Option<Priority>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallbacks: Vec<Route>,
    /// For the first vendor only. Each fallback has its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vendor_options: Map<String, Value>,
    /// Set if the payment was made outside payonce. `payment_method` is then empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub import: Option<Box<Import>>,
}

/// The vendor's record of a payment that succeeded outside payonce.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Import {
    pub vendor_transaction_id: String,
    pub created_at: Timestamp,
    pub amount_refunded: i64,
}

impl PaymentRequest {
    pub fn new(amount: i64, currency: Currency, payment_method: String) -> Self {
        Self {
            amount,
            currency,
            payment_method,
            customer: None,
            reference: None,
            description: None,
            metadata: Metadata::new(),
            vendor: None,
            capture: None,
            return_url: None,
            expires_at: None,
            priority: None,
            fallbacks: Vec::new(),
            vendor_options: Map::new(),
            import: None,
        }
    }

    /// `false` if the payment is only authorized, and captured by a later request.
    pub fn is_auto_capture(&self) -> bool {
        self.capture != Some(false)
    }
}

/// A fallback vendor, used when the previous one is unreachable, and its tokens for the payment method and customer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub vendor: Name,
    pub payment_method: String,
    pub customer: Option<String>,
    /// `Some` of an empty map confirms that the first vendor's transfer or splits do not apply at this vendor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vendor_options: Option<Map<String, Value>>,
}

string_enum! {
    /// `low` is for batch billing. `normal` payments are sent first.
    pub enum Priority { Normal, Low }
}

/// A refund, capture or cancel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ChildRequest {
    /// `None` selects the entire remaining amount.
    #[serde(skip_serializing_if = "is_default")]
    pub amount: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// `Some` of an empty map selects the vendor's defaults for a payment that has a transfer or splits.
    #[serde(skip_serializing_if = "is_default")]
    pub vendor_options: Option<Map<String, Value>>,
}
