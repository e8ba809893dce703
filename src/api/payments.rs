//! Creating and reading payments.

use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::ToSchema;

use super::fields::{Amount, EnumValue, Label, Metadata, ReturnUrl, Text, Time, Token, VendorName, VendorOptions};
use super::openapi::security::authorized_route;
use super::operations::{self, OperationQuery, define_read_handlers};
use super::{Routes, ServicesState};
use crate::domain::{self, Currency, Kind, PaymentRequest, Priority, Route};
use crate::http::auth::{AnyKey, AppKey};
use crate::http::body::JsonBody;
use crate::http::headers::{CreationHeaders, Prefer};
use crate::http::pagination::{EmptyParams, List, ListQuery, Pagination};
use crate::http::path::PathParam;
use crate::http::problem::{Problem, Result};
use crate::resources::{Attempt, Payment};

const MAX_FALLBACKS: usize = 5;

pub fn build_routes() -> Routes {
    Routes::new()
        .routes(authorized_route!(create_operation))
        .routes(authorized_route!(list_operations))
        .routes(authorized_route!(read_operation))
        .routes(authorized_route!(list_attempts))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"amount": 1999, "currency": "USD", "payment_method": "tok_ok", "reference": "order-1042"}))]
struct NewPayment {
    /// In ISO 4217 minor units: 1999 is 19.99 USD, and 1999 JPY.
    #[schema(value_type = i64, minimum = 1, maximum = 999_999_999_999_i64)]
    amount: Amount,
    /// An ISO 4217 code, in either case.
    #[schema(value_type = String, example = "USD")]
    currency: Currency,
    /// The vendor's token. A card number is rejected.
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    payment_method: Token,
    /// The vendor's id of the customer.
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    customer: Option<Label>,
    /// Your identifier for the purchase. Unique among the app's payments that have not failed.
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    reference: Option<Label>,
    #[schema(value_type = Option<String>, max_length = 255)]
    description: Option<Text>,
    /// Up to 50 pairs, with names of up to 40 characters and values of up to 500.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    metadata: Option<Metadata>,
    /// If omitted, the default vendor is used.
    #[schema(value_type = Option<String>)]
    vendor: Option<VendorName>,
    /// `false` to authorize only.
    capture: Option<bool>,
    /// Indicates that the customer is present, so a 3-D Secure challenge results in a `next_action` instead of a
    /// decline.
    #[schema(value_type = Option<String>, max_length = 2048)]
    return_url: Option<ReturnUrl>,
    /// The payment is not sent to a vendor after this time. Defaults to 24 hours after creation.
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Time>,
    #[schema(value_type = Option<Priority>)]
    priority: Option<EnumValue<Priority>>,
    /// Tried in order, and only while no vendor can have received the payment.
    #[schema(max_items = 5)]
    fallbacks: Option<Vec<Fallback>>,
    /// Forwarded to the first vendor. They cannot override the amount, currency, token, capture or key.
    #[schema(value_type = Option<Object>)]
    vendor_options: Option<VendorOptions>,
}

/// A fallback vendor, with its own token for the payment method.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Fallback {
    #[schema(value_type = String)]
    vendor: VendorName,
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    payment_method: Token,
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    customer: Option<Label>,
    /// Forwarded to this vendor. Required, even as `{}`, if the payment's options have a transfer or splits.
    #[schema(value_type = Option<Object>)]
    vendor_options: Option<VendorOptions>,
}

impl TryFrom<NewPayment> for PaymentRequest {
    type Error = Problem;

    fn try_from(request: NewPayment) -> Result<Self> {
        let fallbacks = request.fallbacks.unwrap_or_default();
        if fallbacks.len() > MAX_FALLBACKS {
            return Err(Problem::invalid("fallbacks", format_args!("must have at most {MAX_FALLBACKS} entries")));
        }
        let build_route = |fallback: Fallback| Route {
            vendor: fallback.vendor.0,
            payment_method: fallback.payment_method.0,
            customer: fallback.customer.map(|customer| customer.0),
            vendor_options: fallback.vendor_options.map(|options| options.0),
        };
        Ok(Self {
            amount: request.amount.0,
            currency: request.currency,
            payment_method: request.payment_method.0,
            customer: request.customer.map(|customer| customer.0),
            reference: request.reference.map(|reference| reference.0),
            description: request.description.map(|description| description.0),
            metadata: request.metadata.map_or_else(domain::Metadata::new, |metadata| metadata.0),
            vendor: request.vendor.map(|vendor| vendor.0),
            capture: request.capture,
            return_url: request.return_url.map(|url| url.0),
            expires_at: request.expires_at.map(|time| time.0),
            priority: request.priority.map(|priority| priority.0),
            fallbacks: fallbacks.into_iter().map(build_route).collect(),
            vendor_options: request.vendor_options.map(|options| options.0).unwrap_or_default(),
            import: None,
        })
    }
}

/// Create a payment
///
/// 201 means accepted and durable, not paid. Get the result with `Prefer: wait`, a later read, the event feed or a
/// webhook.
#[utoipa::path(post, path = "/v1/payments", tag = "Payments", operation_id = "create_payment",
    params(CreationHeaders, Prefer), request_body = NewPayment,
    responses((status = CREATED, description = "Accepted.", body = Payment)))]
async fn create_operation(
    State(services): ServicesState,
    AppKey(app): AppKey,
    headers: CreationHeaders,
    prefer: Prefer,
    JsonBody(request): JsonBody<NewPayment>,
) -> Result<Response> {
    let accepted = services.payments.create_payment(headers.into_submission(&app), request.try_into()?, prefer.wait);
    Ok(operations::build_creation_response(&accepted.await?))
}

define_read_handlers!(
    Kind::Payment,
    Payment,
    "Payments",
    ("list_payments", "/v1/payments"),
    ("read_payment", "/v1/payments/{id}"),
    ("list_payment_attempts", "/v1/payments/{id}/attempts")
);
