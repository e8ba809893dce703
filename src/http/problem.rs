//! Error responses, as RFC 9457 problem details.

use axum::Json;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{card, masking, string_enum};
use crate::services;

pub const MEDIA_TYPE: &str = "application/problem+json";
const MAX_DETAIL_CHARS: usize = 600;

string_enum! {
    /// A stable error code that clients can branch on.
    #[schema(as = ErrorCode)]
    pub enum Code {
        InvalidJson,
        IdempotencyKeyMissing,
        IdempotencyKeyInvalid,
        Unauthorized,
        InvalidSignature,
        Forbidden,
        NotFound,
        MethodNotAllowed,
        RequestTimeout,
        DuplicateReference,
        DuplicateVendorTransaction,
        InvalidState,
        CallInFlight,
        VendorDisagrees,
        ResendUnsafe,
        BodyTooLarge,
        InvalidRequest,
        IdempotencyKeyReused,
        AmountTooLarge,
        RateLimited,
        InternalError,
        Overloaded,
        DatabaseUnavailable,
        VendorNotLoaded,
    }
}

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::InvalidJson | Self::IdempotencyKeyMissing | Self::IdempotencyKeyInvalid => StatusCode::BAD_REQUEST,
            Self::Unauthorized | Self::InvalidSignature => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::DuplicateReference
            | Self::DuplicateVendorTransaction
            | Self::InvalidState
            | Self::CallInFlight
            | Self::VendorDisagrees
            | Self::ResendUnsafe => StatusCode::CONFLICT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::InvalidRequest | Self::IdempotencyKeyReused | Self::AmountTooLarge => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Overloaded | Self::DatabaseUnavailable | Self::VendorNotLoaded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// An error response.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    #[schema(example = "Unprocessable Entity")]
    title: &'static str,
    #[schema(example = 422)]
    status: u16,
    pub code: Code,
    /// A human-readable description of the error and how to fix it.
    #[schema(example = "`amount` must be a whole number of minor units: 1999 for 19.99 USD.")]
    pub detail: String,
    /// The field, query parameter or header that caused the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, example = "amount")]
    param: Option<String>,
    /// For `duplicate_reference`: the id of the payment that already has the reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    payment_id: Option<String>,
}

pub type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(code: Code, detail: impl AsRef<str>) -> Self {
        let (title, status) = (code.status().canonical_reason().unwrap_or_default(), code.status().as_u16());
        Self { title, status, code, detail: sanitize_text(detail.as_ref()), param: None, payment_id: None }
    }

    /// `rule` completes a sentence that starts with the name of `param`.
    pub fn invalid(param: &str, rule: impl std::fmt::Display) -> Self {
        services::Error::invalid_field(param, rule).into()
    }

    pub fn not_found(resource: &str, id: &str) -> Self {
        Self::new(Code::NotFound, format!("No {resource} with id `{id}` was found."))
    }

    pub fn method_not_allowed(method: &Method) -> Self {
        Self::new(Code::MethodNotAllowed, format!("This route does not support the method `{method}`."))
    }

    pub fn with_payment_id(self, payment_id: String) -> Self {
        Self { payment_id: Some(payment_id), ..self }
    }

    pub fn with_param(self, param: &str) -> Self {
        Self { param: Some(sanitize_text(param)), ..self }
    }
}

/// Masks secrets and truncates `text`, because it can quote the request and clients log error responses.
fn sanitize_text(text: &str) -> String {
    masking::mask_secrets(&card::redact(text)).chars().take(MAX_DETAIL_CHARS).collect()
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.code.status(), [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(&self)).into_response();
        let extra_header = match self.code {
            Code::Overloaded | Code::DatabaseUnavailable | Code::VendorNotLoaded | Code::RateLimited => {
                Some((header::RETRY_AFTER, "1"))
            }
            Code::Unauthorized => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(extra_header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
