//! Maps service errors to error codes, and so to HTTP statuses, for both the API and the console.

use super::problem::{Code, Problem};
use crate::domain::{Kind, TransitionError};
use crate::services::Error;

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let build_problem = |code| Self::new(code, error.to_string());
        match &error {
            Error::Unavailable => build_problem(Code::DatabaseUnavailable),
            Error::Overloaded => build_problem(Code::Overloaded),
            Error::RateLimited => build_problem(Code::RateLimited),
            Error::NotFound { .. } => build_problem(Code::NotFound),
            Error::BadSignature => build_problem(Code::InvalidSignature),
            Error::Invalid { param, .. } => build_problem(Code::InvalidRequest).with_param(param),
            Error::KeyReused { param } => build_problem(Code::IdempotencyKeyReused).with_param(param),
            Error::DuplicateReference(payment_id) => build_problem(Code::DuplicateReference)
                .with_param("reference")
                .with_payment_id(payment_id.to_public_id(Kind::Payment)),
            Error::DuplicateVendorTransaction(_) => {
                build_problem(Code::DuplicateVendorTransaction).with_param("vendor_transaction_id")
            }
            Error::VendorNotLoaded(_) => build_problem(Code::VendorNotLoaded),
            Error::Transition(transition_error) => match transition_error {
                TransitionError::AmountTooLarge { .. } => build_problem(Code::AmountTooLarge).with_param("amount"),
                TransitionError::PartialCancel => build_problem(Code::InvalidRequest).with_param("amount"),
                TransitionError::SendInFlight | TransitionError::LookupInFlight => build_problem(Code::CallInFlight),
                TransitionError::VendorDisagrees { .. } | TransitionError::VendorTransactionDiffers => {
                    build_problem(Code::VendorDisagrees)
                }
                TransitionError::ResendUnsafe => build_problem(Code::ResendUnsafe),
                TransitionError::InvalidState(_)
                | TransitionError::ExceptionClosed
                | TransitionError::VersionConflict => build_problem(Code::InvalidState),
            },
            Error::AlreadyStored | Error::Internal => build_problem(Code::InternalError),
        }
    }
}
