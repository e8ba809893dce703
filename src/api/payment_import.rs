//! Importing payments that were made outside payonce.

use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::ToSchema;

use super::fields::{Amount, Label, Metadata, Time, VendorName};
use super::openapi::security::authorized_route;
use super::operations::build_creation_response;
use super::{Routes, ServicesState};
use crate::domain::{self, Currency, Import, PaymentRequest};
use crate::http::auth::AppKey;
use crate::http::body::JsonBody;
use crate::http::headers::CreationHeaders;
use crate::http::problem::Result;
use crate::resources::Payment;

pub fn build_routes() -> Routes {
    Routes::new().routes(authorized_route!(import_payment))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "vendor_transaction_id": "pi_3PxK2m", "amount": 1999, "currency": "USD", "created_at": "2026-03-01T10:00:00Z"
}))]
struct ImportedPayment {
    /// The vendor's id of the payment: a PaymentIntent's id at Stripe, and the `pspReference` at Adyen.
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    vendor_transaction_id: Label,
    /// The captured amount, in ISO 4217 minor units.
    #[schema(value_type = i64, minimum = 1, maximum = 999_999_999_999_i64)]
    amount: Amount,
    /// An ISO 4217 code, in either case.
    #[schema(value_type = String, example = "USD")]
    currency: Currency,
    /// When the payment was made.
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    /// If omitted, the default vendor is used.
    #[schema(value_type = Option<String>)]
    vendor: Option<VendorName>,
    /// The total of the refunds that were made before the import. Defaults to 0.
    #[schema(value_type = Option<i64>, minimum = 0, maximum = 999_999_999_999_i64)]
    amount_refunded: Option<Amount<0>>,
    /// The vendor's id of the customer.
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    customer: Option<Label>,
    /// Your identifier for the purchase. Unique among the app's payments that have not failed.
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    reference: Option<Label>,
    /// Up to 50 pairs, with names of up to 40 characters and values of up to 500.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    metadata: Option<Metadata>,
}

/// Import a payment
///
/// Records a payment that succeeded outside payonce, so that it can be refunded. The vendor is not called, and there is
/// no event and no export row.
#[utoipa::path(post, path = "/v1/payments/import", tag = "Payments", params(CreationHeaders),
    request_body = ImportedPayment, responses((status = CREATED, description = "Imported.", body = Payment)))]
async fn import_payment(
    State(services): ServicesState,
    AppKey(app): AppKey,
    headers: CreationHeaders,
    JsonBody(body): JsonBody<ImportedPayment>,
) -> Result<Response> {
    let import = Import {
        vendor_transaction_id: body.vendor_transaction_id.0,
        created_at: body.created_at.0,
        amount_refunded: body.amount_refunded.map_or(0, |amount| amount.0),
    };
    let request = PaymentRequest {
        vendor: body.vendor.map(|vendor| vendor.0),
        customer: body.customer.map(|customer| customer.0),
        reference: body.reference.map(|reference| reference.0),
        metadata: body.metadata.map_or_else(domain::Metadata::new, |metadata| metadata.0),
        ..PaymentRequest::new(body.amount.0, body.currency, String::new())
    };
    let accepted = services.payments.import_payment(headers.into_submission(&app), request, import).await?;
    Ok(build_creation_response(&accepted))
}
