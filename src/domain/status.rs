use serde::Serialize;

use super::{Advice, string_enum};

string_enum! {
    /// `unknown` means that a call may have moved money and its result is not yet known. It does not mean `failed`.
    #[derive(Default)]
    pub enum Status { #[default] Pending, Unknown, Succeeded, Failed }
}

impl Status {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, utoipa::ToSchema)]
pub struct Failure {
    pub code: FailureCode,
    pub message: String,
    /// The vendor's own code.
    #[schema(required)]
    pub decline_code: Option<String>,
    #[schema(required)]
    pub advice: Option<Advice>,
}

impl Failure {
    pub(super) fn new(code: FailureCode, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { code, message: message.into(), decline_code: None, advice: None })
    }
}

string_enum! {
    pub enum FailureCode { Declined, Rejected, Expired, Canceled, Operator }
}
