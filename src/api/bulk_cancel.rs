//! Bulk cancellation of unsent payments.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fields::{EnumValue, Label, Metadata, PaymentId, Time, VendorName};
use super::openapi::security::authorized_route;
use super::operations::resolve_app_filter;
use super::{Routes, ServicesState};
use crate::domain::{Kind, Priority};
use crate::http::auth::AppOrOperatorKey;
use crate::http::body::JsonBody;
use crate::http::problem::Result;
use crate::services::UnsentFilter;
use crate::store::OperationFilter;

pub fn build_routes() -> Routes {
    Routes::new().routes(authorized_route!(cancel_unsent))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"filter": {"priority": "low", "metadata": {"run": "2027-01"}}}))]
struct BulkCancel {
    filter: BulkCancelFilter,
    /// The `resume_after` of the previous response.
    #[schema(value_type = Option<String>)]
    resume_after: Option<PaymentId>,
}

/// All specified fields must match. `{}` matches every payment that the caller can read.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BulkCancelFilter {
    /// For operator keys only.
    #[schema(value_type = Option<String>)]
    app: Option<Label>,
    #[schema(value_type = Option<String>)]
    vendor: Option<VendorName>,
    #[schema(value_type = Option<String>)]
    customer: Option<Label>,
    #[schema(value_type = Option<String>)]
    reference_prefix: Option<Label>,
    #[schema(value_type = Option<Priority>)]
    priority: Option<EnumValue<Priority>>,
    /// Key-value pairs that the payment's metadata must contain.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    metadata: Option<Metadata>,
    #[schema(value_type = Option<String>, format = DateTime)]
    created_after: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    created_before: Option<Time>,
}

#[derive(Serialize, ToSchema)]
struct BulkCancelResult {
    #[schema(example = "bulk_cancel")]
    object: &'static str,
    #[schema(example = 48210)]
    canceled: usize,
    /// The number of matching pending payments that were already sent to the vendor. They are not canceled.
    #[schema(example = 25)]
    already_sent: usize,
    /// Set if the 20-second time limit was reached. Repeat the request with this value to continue.
    #[schema(required)]
    resume_after: Option<String>,
}

/// Cancel unsent payments in bulk
///
/// Stops a batch of payments, such as a billing run with wrong prices. Only payments that provably never executed are
/// canceled, so the request is safe to repeat and needs no idempotency key. Sending continues during the request,
/// unless an operator has paused the vendor.
#[utoipa::path(post, path = "/v1/cancels/bulk", tag = "Cancels", request_body = BulkCancel,
    responses((status = OK, description = "The counts of canceled and already sent payments.", body = BulkCancelResult)))]
async fn cancel_unsent(
    State(services): ServicesState,
    AppOrOperatorKey(caller): AppOrOperatorKey,
    JsonBody(request): JsonBody<BulkCancel>,
) -> Result<Json<BulkCancelResult>> {
    let criteria = request.filter;
    let filter = UnsentFilter {
        payments: OperationFilter {
            app: resolve_app_filter(&caller, criteria.app)?,
            vendor: criteria.vendor.map(|vendor| vendor.0.to_string()),
            customer: criteria.customer.map(|customer| customer.0),
            created_after: criteria.created_after.map(|time| time.0),
            created_before: criteria.created_before.map(|time| time.0),
            ..OperationFilter::default()
        },
        priority: criteria.priority.map(|priority| priority.0),
        reference_prefix: criteria.reference_prefix.map(|prefix| prefix.0),
        metadata: criteria.metadata.map(|metadata| metadata.0).unwrap_or_default(),
    };
    let reason = format!("Canceled in bulk by {} {}.", caller.role, caller.name);
    let outcome =
        services.bulk_cancel.cancel_unsent_payments(filter, request.resume_after.map(|id| id.0), &reason).await?;
    Ok(Json(BulkCancelResult {
        object: "bulk_cancel",
        canceled: outcome.canceled_count,
        already_sent: outcome.already_sent_count,
        resume_after: outcome.resume_after.map(|id| id.to_public_id(Kind::Payment)),
    }))
}
