//! The errors that each route can return, with an example of each.

use std::collections::BTreeSet;

use axum::http::{Method, StatusCode};
use strum::VariantArray;
use yaml_serde::Value;

use super::routes::Route;
use super::{build_reference, to_yaml};
use crate::domain::{OperationId, Status, TransitionError};
use crate::http::problem::Code::{self, *};
use crate::http::problem::{MEDIA_TYPE, Problem};
use crate::services::Error;
use crate::store::Role;

/// Routes with the same codes for a status share one response component, which is named after those codes.
pub fn describe_errors(route: &Route, responses: &mut Value, components: &mut Value) {
    let mut codes = Vec::from_iter(list_error_codes(route));
    codes.sort_by_key(|code| code.status());
    for codes in codes.chunk_by(|left, right| left.status() == right.status()) {
        let name = codes.iter().map(|code| format!("{code:?}")).collect::<Vec<_>>().join("Or");
        responses[codes[0].status().as_str()] = build_reference("responses", &name);
        components["responses"][name] = build_response(codes);
        for code in codes {
            components["examples"][code.to_string()]["value"] = to_yaml(build_example(*code));
        }
    }
}

fn list_error_codes(route: &Route) -> BTreeSet<Code> {
    let (id, role_count) = (route.id.as_str(), route.count_roles());
    let is_probe = matches!(id, "check_health" | "check_readiness");
    // An action that requires no body still rejects an invalid one.
    let reads_body =
        route.definition.get("requestBody").is_some() || matches!(id, "recheck_exception" | "retry_exception");
    let route_codes: &[Code] = match id {
        "create_payment" => &[DuplicateReference, VendorNotLoaded],
        "import_payment" => &[DuplicateReference, DuplicateVendorTransaction, VendorNotLoaded],
        "create_refund" | "create_capture" | "create_cancel" => &[InvalidState, AmountTooLarge, VendorNotLoaded],
        "assign_exception" | "note_exception" | "dismiss_exception" => &[InvalidState],
        "resolve_exception" => &[InvalidState, CallInFlight, VendorDisagrees, DuplicateVendorTransaction],
        "recheck_exception" => &[InvalidState, CallInFlight],
        "retry_exception" => &[InvalidState, CallInFlight, ResendUnsafe],
        "receive_vendor_webhook" => &[InvalidSignature],
        _ => &[],
    };
    let conditional_codes: [(bool, &[Code]); 9] = [
        (id != "check_health", &[Overloaded, DatabaseUnavailable]),
        (!is_probe, &[InternalError]),
        (role_count > 0, &[Unauthorized]),
        (route.accepts_role(Role::App), &[RateLimited]),
        ((1..Role::VARIANTS.len()).contains(&role_count), &[Forbidden]),
        (route.path.contains('{'), &[NotFound]),
        (route.iter_parameters().any(|parameter| parameter["in"] == "query"), &[InvalidRequest]),
        (reads_body, &[InvalidJson, RequestTimeout, BodyTooLarge, InvalidRequest]),
        (route.creates_operation(), &[IdempotencyKeyMissing, IdempotencyKeyInvalid, IdempotencyKeyReused]),
    ];
    conditional_codes
        .into_iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, codes)| codes)
        .chain(route_codes)
        .copied()
        .collect()
}

fn build_response(codes: &[Code]) -> Value {
    let mut response = Value::Null;
    response["description"] = codes.iter().map(|code| format!("`{code}`")).collect::<Vec<_>>().join(", ").into();
    response["headers"]["X-Request-Id"] = build_reference("headers", "RequestId");
    if codes[0].status() == StatusCode::SERVICE_UNAVAILABLE || codes.contains(&RateLimited) {
        response["headers"]["Retry-After"] = build_reference("headers", "RetryAfter");
    }
    if codes.contains(&Unauthorized) {
        response["headers"]["WWW-Authenticate"] = build_reference("headers", "WwwAuthenticate");
    }
    let content = &mut response["content"][MEDIA_TYPE];
    content["schema"] = build_reference("schemas", "Problem");
    for code in codes.iter().map(Code::to_string) {
        content["examples"][&code] = build_reference("examples", &code);
    }
    response
}

fn build_example(code: Code) -> Problem {
    let build_problem = |detail| Problem::new(code, detail);
    let error = match code {
        InvalidJson => {
            return build_problem("The request body is not valid UTF-8 JSON: trailing comma at line 1 column 17.");
        }
        IdempotencyKeyMissing => {
            return build_problem("The `Idempotency-Key` header is required.").with_param("Idempotency-Key");
        }
        IdempotencyKeyInvalid => {
            return build_problem("`Idempotency-Key` must be 1 to 255 characters.").with_param("Idempotency-Key");
        }
        Unauthorized => return Problem::unknown_key(),
        Forbidden => return Problem::wrong_role(Role::Viewer, &[Role::App]),
        MethodNotAllowed => return Problem::method_not_allowed(&Method::PUT),
        RequestTimeout => return Problem::body_timeout(),
        BodyTooLarge => return Problem::body_too_large(64 * 1024),
        InvalidRequest => return Problem::invalid("amount", "is required"),
        InvalidState => return build_problem("The payment has no open authorization."),
        InvalidSignature => Error::BadSignature,
        NotFound => return Problem::not_found("payment", "pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40"),
        DuplicateReference => {
            Error::DuplicateReference(OperationId(uuid::uuid!("6f1c2a9e-4b7d-4c0e-8a3f-5d2b1c9e7a40")))
        }
        CallInFlight => TransitionError::SendInFlight.into(),
        VendorDisagrees => {
            TransitionError::VendorDisagrees { outcome: Status::Failed, evidence: "the vendor reports `succeeded`" }
                .into()
        }
        DuplicateVendorTransaction => {
            Error::DuplicateVendorTransaction(Some("pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40".into()))
        }
        VendorNotLoaded => Error::VendorNotLoaded("acme".into()),
        ResendUnsafe => TransitionError::ResendUnsafe.into(),
        AmountTooLarge => TransitionError::AmountTooLarge { available: 1499 }.into(),
        IdempotencyKeyReused => Error::KeyReused { param: "amount".into() },
        InternalError => Error::Internal,
        RateLimited => Error::RateLimited,
        Overloaded => Error::Overloaded,
        DatabaseUnavailable => Error::Unavailable,
    };
    error.into()
}
