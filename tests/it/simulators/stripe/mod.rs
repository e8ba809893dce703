//! Stripe's PaymentIntents and Refunds.

mod actions;
mod lists;
mod objects;
mod validation;

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::openapi::SpecSource;
use super::protocol::{ApiResponse, Fault, Protocol, Request, WebhookEvent, compute_hmac_sha256, generate_id};
use super::store::{IssuerDecision, ModificationKind, ModificationState, PaymentState, PaymentStore, StateChange};
use super::{Account, form};

/// The only API version that the simulator accepts.
pub const VERSION: &str = "2026-12-16.endive";
const API_KEY: &str = "sk_test_simulator";
const WEBHOOK_SECRET: &str = "whsec_simulator";
const SPEC_FILE: &str = "stripe-payments-subset-2023-08-16.json";

/// A GET of the `next_action` URL completes 3-D Secure. Adding `?result=fail` fails it.
pub struct Stripe;

#[derive(Clone, Copy)]
enum Route<'a> {
    Create,
    Retrieve(&'a str),
    Confirm(&'a str),
    Capture(&'a str),
    Cancel(&'a str),
    List,
    Search,
    Refund,
    RetrieveRefund(&'a str),
    ListRefunds,
    Authenticate(&'a str),
}

impl<'a> Route<'a> {
    fn parse(request: &'a Request) -> Result<Self, ApiResponse> {
        Ok(match (request.method.as_str(), &request.get_path_segments()[..]) {
            ("POST", ["v1", "payment_intents"]) => Self::Create,
            ("GET", ["v1", "payment_intents"]) => Self::List,
            ("GET", ["v1", "payment_intents", "search"]) => Self::Search,
            ("GET", ["v1", "payment_intents", id]) => Self::Retrieve(id),
            ("POST", ["v1", "payment_intents", id, "confirm"]) => Self::Confirm(id),
            ("POST", ["v1", "payment_intents", id, "capture"]) => Self::Capture(id),
            ("POST", ["v1", "payment_intents", id, "cancel"]) => Self::Cancel(id),
            ("POST", ["v1", "refunds"]) => Self::Refund,
            ("GET", ["v1", "refunds"]) => Self::ListRefunds,
            ("GET", ["v1", "refunds", id]) => Self::RetrieveRefund(id),
            ("GET", ["authenticate", id]) => Self::Authenticate(id),
            _ => return Err(objects::build_error(404, "invalid_request_error", None, "Unrecognized request URL.")),
        })
    }
}

impl Protocol for Stripe {
    const STORES_ERRORS: bool = true;
    const COMPARES_REQUESTS: bool = true;
    const REVERSIBLE_KINDS: &[ModificationKind] = &[ModificationKind::Refund];
    const SPEC_SOURCE: SpecSource = SpecSource {
        api: SPEC_FILE,
        webhooks: SPEC_FILE,
        base_path: "",
        customer_page_prefix: Some("/authenticate/"),
        // The OpenAPI document predates fields such as `advice_code`. Its request schemas already forbid undeclared
        // fields.
        deny_unknown_fields: false,
    };

    fn get_account(origin: &str) -> Account {
        Account {
            base_url: origin.into(),
            api_key: API_KEY.into(),
            webhook_secret: WEBHOOK_SECRET.into(),
            merchant: None,
        }
    }

    fn decode_body(content_type: &str, body: &[u8]) -> Value {
        let is_form = body.is_empty() || content_type.starts_with("application/x-www-form-urlencoded");
        if is_form { form::parse(body) } else { Value::Null }
    }

    fn get_idempotency_key(request: &Request) -> Option<&str> {
        request.get_header("idempotency-key").filter(|_| request.method == "POST")
    }

    fn validate_request(request: &Request, store: &PaymentStore) -> Result<Option<String>, ApiResponse> {
        let route = Route::parse(request)?;
        if !matches!(route, Route::Authenticate(_)) {
            validation::validate_headers(request)?;
            validation::validate_params(request, route)?;
        }
        let get_card = |id| match store.find_payment(id) {
            Some(payment) => Ok(payment.details.card.as_str()),
            None => Err(objects::build_not_found_error("payment_intent", id)),
        };
        let request_card = request.get_text("/payment_method");
        let card = match route {
            Route::Create => request_card.filter(|_| request.params["confirm"] == "true"),
            Route::Confirm(id) => Some(request_card.unwrap_or(get_card(id)?)),
            Route::Capture(id) | Route::Cancel(id) => Some(get_card(id)?),
            Route::Refund => Some(get_card(request.get_text("/payment_intent").unwrap_or_default())?),
            Route::Retrieve(id) | Route::Authenticate(id) => get_card(id).map(|_| None)?,
            Route::List | Route::Search | Route::ListRefunds | Route::RetrieveRefund(_) => None,
        };
        Ok(card.map(str::to_owned))
    }

    fn execute(&self, request: &Request, store: &mut PaymentStore, decision: IssuerDecision) -> ApiResponse {
        let body = Route::parse(request).and_then(|route| match route {
            Route::Create => actions::create_intent(request, store, decision),
            Route::Confirm(id) => actions::confirm_intent(id, request, store, decision),
            Route::Capture(id) => actions::capture_intent(id, request, store, decision),
            Route::Cancel(id) => actions::cancel_intent(id, request, store),
            Route::Refund => actions::create_refund(request, store, decision),
            Route::Authenticate(id) => Err(actions::authenticate_customer(id, request, store)),
            Route::Retrieve(id) => Ok(objects::serialize_intent(store.get_payment(id))),
            Route::RetrieveRefund(id) => lists::get_refund(id, store),
            Route::List => lists::list_intents(request, store),
            Route::Search => lists::search_intents(request, store),
            Route::ListRefunds => lists::list_refunds(request, store),
        });
        body.map_or_else(|other| other, |body| ApiResponse::new(200, body))
    }

    fn build_fault_response(fault: Fault) -> ApiResponse {
        let build_validation_error =
            |status, code, message| objects::build_error(status, "invalid_request_error", Some(code), message);
        match fault {
            Fault::Internal => objects::build_error(500, "api_error", None, "Internal server error."),
            Fault::AccountDisabled => {
                build_validation_error(400, "testmode_charges_only", "The account cannot make live charges.")
            }
            Fault::RateLimited => build_validation_error(429, "rate_limit", "Too many requests.")
                .with_header("stripe-rate-limited-reason", "endpoint-rate"),
            Fault::KeyInUse(_) => {
                build_validation_error(409, "idempotency_key_in_use", "A request with this key is in progress.")
                    .with_header("stripe-should-retry", "true")
            }
            Fault::KeyReused => {
                objects::build_error(400, "idempotency_error", None, "This key was first used with other parameters.")
            }
        }
    }

    fn add_idempotency_headers(response: ApiResponse, key: &str, replayed: bool) -> ApiResponse {
        let response = response.with_header("idempotency-key", key);
        if replayed {
            response.with_header("idempotent-replayed", "true").with_header("stripe-should-retry", "false")
        } else {
            response
        }
    }

    fn build_events(change: &StateChange, key: Option<&str>) -> Vec<WebhookEvent> {
        let (kind, action, object) = match change {
            StateChange::Modification { payment, modification, is_new }
                if modification.kind == ModificationKind::Refund =>
            {
                let action = match modification.state {
                    _ if *is_new => "created",
                    ModificationState::Failed | ModificationState::Reversed => "failed",
                    ModificationState::Pending | ModificationState::Succeeded => "updated",
                };
                ("refund", action, objects::serialize_refund(modification, payment))
            }
            StateChange::Payment(payment) | StateChange::Modification { payment, .. } => {
                let action = match payment.state {
                    PaymentState::Created => "created",
                    PaymentState::Challenged => "requires_action",
                    PaymentState::Processing => "processing",
                    PaymentState::Authorized => "amount_capturable_updated",
                    PaymentState::Captured => "succeeded",
                    PaymentState::Declined(_) => "payment_failed",
                    PaymentState::Canceled => "canceled",
                };
                ("payment_intent", action, objects::serialize_intent(payment))
            }
        };
        let name = format!("{kind}.{action}");
        let body = json!({
            "id": generate_id("evt_"),
            "object": "event",
            "api_version": VERSION,
            "created": OffsetDateTime::now_utc().unix_timestamp(),
            "data": {"object": object},
            "livemode": false,
            "pending_webhooks": 1,
            "request": {"id": key.map(|_| generate_id("req_")), "idempotency_key": key},
            "type": name,
        });
        vec![WebhookEvent {
            name,
            body,
            schema_pointers: ("/data/object".into(), format!("/components/schemas/{kind}")),
        }]
    }

    fn build_signature_header(_url: &str, body: &str) -> Option<(&'static str, String)> {
        Some(("stripe-signature", sign(WEBHOOK_SECRET, OffsetDateTime::now_utc().unix_timestamp(), body)))
    }
}

fn sign(secret: &str, timestamp: i64, body: &str) -> String {
    format!("t={timestamp},v1={}", hex::encode(compute_hmac_sha256(secret.as_bytes(), &format!("{timestamp}.{body}"))))
}

#[test]
fn signature_matches_the_official_sdk() {
    assert_eq!(
        sign("whsec_example", 1_700_000_000, r#"{"id":"evt_1","object":"event"}"#),
        "t=1700000000,v1=74edc608579d3c4222ae14e910b76a882c2b9245a39d3c40a75152d97cad8a1b"
    );
}
