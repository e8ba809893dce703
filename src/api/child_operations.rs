//! Child operations of a payment: refunds, captures and cancels. Their handlers differ only in kind and path.

use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::ToSchema;

use super::fields::{Amount, Metadata, Text, VendorOptions};
use super::openapi::security::authorized_route;
use super::operations::{self, OperationQuery, define_read_handlers};
use super::{Routes, ServicesState};
use crate::domain::{ChildRequest, Kind};
use crate::http::auth::{AnyKey, AppKey};
use crate::http::body::JsonBody;
use crate::http::headers::{CreationHeaders, Prefer};
use crate::http::pagination::{EmptyParams, List, ListQuery, Pagination};
use crate::http::path::PathParam;
use crate::http::problem::Result;
use crate::resources::{Attempt, ChildOperation};

pub fn build_routes() -> Routes {
    refunds::build_routes().merge(captures::build_routes()).merge(cancels::build_routes())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewFollowUp, example = json!({"amount": 500}))]
struct NewChildOperation {
    /// In minor units. Defaults to the remaining amount.
    #[serde(default, deserialize_with = "Amount::deserialize_non_null")]
    #[schema(value_type = Option<i64>, nullable = false, minimum = 1, maximum = 999_999_999_999_i64)]
    amount: Option<Amount>,
    #[schema(value_type = Option<String>, max_length = 255)]
    reason: Option<Text>,
    /// Up to 50 pairs, with names of up to 40 characters and values of up to 500.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    metadata: Option<Metadata>,
    /// Forwarded to the vendor with a refund or capture. Required, even as `{}`, to refund or partly capture a payment
    /// that has a transfer or splits.
    #[schema(value_type = Option<Object>)]
    vendor_options: Option<VendorOptions>,
}

impl From<NewChildOperation> for ChildRequest {
    fn from(request: NewChildOperation) -> Self {
        Self {
            amount: request.amount.map(|amount| amount.0),
            reason: request.reason.map(|reason| reason.0),
            metadata: request.metadata.map(|metadata| metadata.0).unwrap_or_default(),
            vendor_options: request.vendor_options.map(|options| options.0),
        }
    }
}

macro_rules! define_child_routes {
    (mod $module:ident: $kind:expr, $tag:literal, $summary:literal, $description:literal,
     ($create_id:literal, $create_path:literal), $($read_route:tt),*) => {
        mod $module {
            use super::*;

            pub fn build_routes() -> Routes {
                Routes::new().routes(authorized_route!(create_operation)).routes(authorized_route!(list_operations)).routes(authorized_route!(read_operation)).routes(authorized_route!(list_attempts))
            }

            #[utoipa::path(post, path = $create_path, tag = $tag, operation_id = $create_id, summary = $summary,
                description = $description, params(("id" = String, Path, description = "The payment's id."), CreationHeaders, Prefer),
                request_body = NewChildOperation, responses((status = CREATED, description = "Accepted.", body = ChildOperation)))]
            async fn create_operation(
                State(services): ServicesState,
                AppKey(app): AppKey,
                payment_id: PathParam,
                headers: CreationHeaders,
                prefer: Prefer,
                JsonBody(request): JsonBody<NewChildOperation>,
            ) -> Result<Response> {
                let (submission, payment_id) = (headers.into_submission(&app), payment_id.parse_operation_id(Kind::Payment)?);
                let accepted = services.payments.create_child(submission, payment_id, $kind, request.into(), prefer.wait);
                Ok(operations::build_creation_response(&accepted.await?))
            }

            define_read_handlers!($kind, ChildOperation, $tag, $($read_route),*);
        }
    };
}

define_child_routes!(
    mod refunds: Kind::Refund, "Refunds", "Refund a payment",
    "The amount is reserved at once, and is released to the payment's balance only if the refund fails.",
    ("create_refund", "/v1/payments/{id}/refunds"), ("list_refunds", "/v1/refunds"),
    ("read_refund", "/v1/refunds/{id}"), ("list_refund_attempts", "/v1/refunds/{id}/attempts")
);

define_child_routes!(
    mod captures: Kind::Capture, "Captures", "Capture an authorized payment",
    "A partial capture releases the rest. If it is declined, the payment stays authorized.",
    ("create_capture", "/v1/payments/{id}/captures"), ("list_captures", "/v1/captures"),
    ("read_capture", "/v1/captures/{id}"), ("list_capture_attempts", "/v1/captures/{id}/attempts")
);

define_child_routes!(
    mod cancels: Kind::Cancel, "Cancels", "Cancel a payment",
    "Releases an authorization, or stops a payment that provably never executed. Send `{}`.",
    ("create_cancel", "/v1/payments/{id}/cancels"), ("list_cancels", "/v1/cancels"),
    ("read_cancel", "/v1/cancels/{id}"), ("list_cancel_attempts", "/v1/cancels/{id}/attempts")
);
