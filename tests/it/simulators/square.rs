//! Square's Payments and Refunds APIs, for a seller in US dollars.
//!
//! Square does not document the response to a concurrent duplicate, or whether an idempotency key stores an error. The
//! simulator uses the worst case for a client: it returns 400, and does not store errors.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::openapi::SpecSource;
use super::protocol::{
    ApiResponse, Fault, Protocol, Request, WebhookEvent, compute_hmac_sha256, decode_json, format_rfc3339, generate_id,
    remove_null_fields,
};
use super::store::{
    IssuerDecision, Modification, ModificationError, ModificationKind, ModificationState, Payment, PaymentDetails,
    PaymentState, PaymentStore, StateChange,
};
use super::{Account, Decline};

const ACCESS_TOKEN: &str = "EAAA_simulator";
const SIGNATURE_KEY: &str = "simulator-signature-key";
const LOCATION: &str = "LSIMULATOR";
const CURRENCY: &str = "USD";
const SPEC_FILE: &str = "square-payments-subset.json";

pub struct Square;

enum Route<'a> {
    CreatePayment,
    Get(&'a str),
    List,
    CompleteOrCancel(ModificationKind, &'a str),
    Refund,
    GetRefund(&'a str),
    ListRefunds,
}

impl<'a> Route<'a> {
    fn parse(request: &'a Request) -> Option<Self> {
        Some(match (request.method.as_str(), &request.get_path_segments()[..]) {
            ("POST", ["v2", "payments"]) => Self::CreatePayment,
            ("GET", ["v2", "payments"]) => Self::List,
            ("GET", ["v2", "payments", id]) => Self::Get(id),
            ("POST", ["v2", "payments", id, "complete"]) => Self::CompleteOrCancel(ModificationKind::Capture, id),
            ("POST", ["v2", "payments", id, "cancel"]) => Self::CompleteOrCancel(ModificationKind::Cancel, id),
            ("POST", ["v2", "refunds"]) => Self::Refund,
            ("GET", ["v2", "refunds"]) => Self::ListRefunds,
            ("GET", ["v2", "refunds", id]) => Self::GetRefund(id),
            _ => return None,
        })
    }
}

impl Protocol for Square {
    const STORES_ERRORS: bool = false;
    const COMPARES_REQUESTS: bool = true;
    const REVERSIBLE_KINDS: &[ModificationKind] = &[ModificationKind::Refund];
    const SPEC_SOURCE: SpecSource = SpecSource {
        api: SPEC_FILE,
        webhooks: SPEC_FILE,
        base_path: "",
        customer_page_prefix: None,
        deny_unknown_fields: true,
    };

    fn get_account(origin: &str) -> Account {
        let (api_key, webhook_secret) = (ACCESS_TOKEN.into(), SIGNATURE_KEY.into());
        Account { base_url: origin.into(), api_key, webhook_secret, merchant: Some(LOCATION.into()) }
    }

    fn decode_body(content_type: &str, body: &[u8]) -> Value {
        decode_json(content_type, body)
    }

    fn get_idempotency_key(request: &Request) -> Option<&str> {
        request
            .get_text("/idempotency_key")
            .filter(|_| matches!(Route::parse(request), Some(Route::CreatePayment | Route::Refund)))
    }

    fn validate_request(request: &Request, store: &PaymentStore) -> Result<Option<String>, ApiResponse> {
        let route = Route::parse(request).ok_or_else(build_not_found_error)?;
        if !request.has_bearer_token(ACCESS_TOKEN) {
            return Err(build_error(401, "AUTHENTICATION_ERROR", "UNAUTHORIZED"));
        } else if !request.params.is_object() {
            return Err(build_error(400, "INVALID_REQUEST_ERROR", "EXPECTED_JSON_BODY"));
        }
        let get_card =
            |id| store.find_payment(id).map(|payment| payment.details.card.clone()).ok_or_else(build_not_found_error);
        Ok(match route {
            Route::CreatePayment => {
                validate_body(request)?;
                let card = require_field(request, "source_id")?;
                if card.starts_with("ccof:") {
                    require_field(request, "customer_id")?;
                }
                Some(card.to_owned())
            }
            Route::Refund => {
                validate_body(request)?;
                Some(get_card(require_field(request, "payment_id")?)?)
            }
            Route::CompleteOrCancel(_, id) => Some(get_card(id)?),
            Route::Get(_) | Route::List | Route::GetRefund(_) | Route::ListRefunds => None,
        })
    }

    fn execute(&self, request: &Request, store: &mut PaymentStore, decision: IssuerDecision) -> ApiResponse {
        let body = match Route::parse(request).expect("the route was validated") {
            Route::CreatePayment => return create_payment(request, store, decision),
            Route::CompleteOrCancel(kind, id) => return complete_or_cancel(kind, id, store),
            Route::Refund => return create_refund(request, store, decision),
            Route::Get(id) => store.find_payment(id).map(|payment| json!({"payment": serialize_payment(payment)})),
            Route::GetRefund(id) => store
                .list_refunds()
                .find(|refund| refund.id == id)
                .map(|refund| json!({"refund": serialize_refund(refund, refund.state)})),
            Route::List => build_page(
                request,
                "payments",
                store.payments.iter().rev().filter(|payment| payment.is_listed).map(serialize_payment),
            ),
            Route::ListRefunds => {
                let refunds = store.list_refunds().rev().filter(|refund| refund.is_listed);
                build_page(request, "refunds", refunds.map(|refund| serialize_refund(refund, refund.state)))
            }
        };
        body.map_or_else(build_not_found_error, |body| ApiResponse::new(200, body))
    }

    fn build_fault_response(fault: Fault) -> ApiResponse {
        match fault {
            Fault::Internal => build_error(500, "API_ERROR", "INTERNAL_SERVER_ERROR"),
            Fault::AccountDisabled => build_error(403, "INVALID_REQUEST_ERROR", "CARD_PROCESSING_NOT_ENABLED"),
            Fault::RateLimited => build_error(429, "RATE_LIMIT_ERROR", "RATE_LIMITED"),
            Fault::KeyInUse(_) | Fault::KeyReused => {
                build_validation_error("IDEMPOTENCY_KEY_REUSED", "idempotency_key")
            }
        }
    }

    fn add_idempotency_headers(response: ApiResponse, _key: &str, _replayed: bool) -> ApiResponse {
        response
    }

    fn build_events(change: &StateChange, _key: Option<&str>) -> Vec<WebhookEvent> {
        match change {
            StateChange::Modification { modification: refund, is_new, .. }
                if refund.kind == ModificationKind::Refund =>
            {
                let build_refund_event = |action, state| build_event("refund", action, serialize_refund(refund, state));
                let created = is_new.then(|| build_refund_event("created", ModificationState::Pending));
                let updated =
                    (refund.state != ModificationState::Pending).then(|| build_refund_event("updated", refund.state));
                created.into_iter().chain(updated).collect()
            }
            StateChange::Payment(payment) | StateChange::Modification { payment, .. } => {
                let action = if payment.state == PaymentState::Created { "created" } else { "updated" };
                vec![build_event("payment", action, serialize_payment(payment))]
            }
        }
    }

    fn build_signature_header(url: &str, body: &str) -> Option<(&'static str, String)> {
        Some(("x-square-hmacsha256-signature", sign(SIGNATURE_KEY, url, body)))
    }
}

fn validate_body(request: &Request) -> Result<(), ApiResponse> {
    require_field(request, "idempotency_key")?;
    let limits = [("idempotency_key", 45), ("reference_id", 40), ("note", 500), ("reason", 192)];
    if let Some((field, _)) =
        limits.iter().find(|(field, max_length)| request.exceeds_length(&format!("/{field}"), *max_length))
    {
        return Err(build_validation_error("VALUE_TOO_LONG", field));
    }
    match request.params["amount_money"]["amount"].as_i64() {
        None => Err(build_validation_error("EXPECTED_INTEGER", "amount_money.amount")),
        Some(..1) => Err(build_validation_error("VALUE_TOO_LOW", "amount_money.amount")),
        _ if request.params["amount_money"]["currency"] != CURRENCY => {
            Err(build_validation_error("CURRENCY_MISMATCH", "amount_money.currency"))
        }
        _ if request.get_text("/location_id").is_some_and(|id| id != LOCATION) => {
            Err(build_validation_error("INVALID_LOCATION", "location_id"))
        }
        _ => Ok(()),
    }
}

fn require_field<'a>(request: &'a Request, field: &str) -> Result<&'a str, ApiResponse> {
    request.get_text(&format!("/{field}")).ok_or_else(|| build_validation_error("MISSING_REQUIRED_PARAMETER", field))
}

fn create_payment(request: &Request, store: &mut PaymentStore, decision: IssuerDecision) -> ApiResponse {
    let details = PaymentDetails {
        card: request.get_text("/source_id").unwrap_or_default().to_owned(),
        amount: request.params["amount_money"]["amount"].as_i64().unwrap_or_default(),
        currency: CURRENCY.to_owned(),
        capture: request.params["autocomplete"] != false,
    };
    let id = generate_id("P");
    store.create_payment(&id, details, &request.params);
    let payment = store.authorize(&id, decision.for_off_session());
    let mut response = match payment.state {
        PaymentState::Declined(decline) => build_error(400, "PAYMENT_METHOD_ERROR", get_decline_code(decline)),
        _ => ApiResponse::new(200, json!({})),
    };
    response.body["payment"] = serialize_payment(&payment);
    response
}

/// Completes or cancels an approved payment. Neither takes a key or an amount.
fn complete_or_cancel(kind: ModificationKind, id: &str, store: &mut PaymentStore) -> ApiResponse {
    let payment = store.get_payment(id);
    if payment.state != PaymentState::Authorized {
        return build_error(400, "INVALID_REQUEST_ERROR", "BAD_REQUEST");
    }
    let modification = Modification::new(generate_id(""), kind, payment, payment.details.amount, &Value::Null);
    store.record_modification(modification, IssuerDecision::Approve);
    ApiResponse::new(200, json!({"payment": serialize_payment(store.get_payment(id))}))
}

/// The response is always `PENDING`; the result is available only by lookup or webhook.
fn create_refund(request: &Request, store: &mut PaymentStore, decision: IssuerDecision) -> ApiResponse {
    let payment = store.get_payment(request.get_text("/payment_id").unwrap_or_default());
    let amount = request.params["amount_money"]["amount"].as_i64().unwrap_or_default();
    let id = generate_id(&format!("{}_", payment.id));
    let refund = Modification::new(id, ModificationKind::Refund, payment, amount, &request.params);
    let has_reversed_refund =
        store.list_refunds().any(|other| other.payment == payment.id && other.state == ModificationState::Reversed);
    match (store.find_modification_error(&refund), has_reversed_refund) {
        (Some(ModificationError::InvalidState), _) | (_, true) => {
            build_error(400, "REFUND_ERROR", "PAYMENT_NOT_REFUNDABLE")
        }
        (Some(ModificationError::InvalidAmount), _) => build_error(400, "REFUND_ERROR", "REFUND_AMOUNT_INVALID"),
        (None, _) => ApiResponse::new(
            200,
            json!({"refund": serialize_refund(&store.record_modification(refund, decision), ModificationState::Pending)}),
        ),
    }
}

/// Ignores filters and returns at most two objects. Square may return partial pages, so clients must follow the cursor.
fn build_page(request: &Request, name: &str, objects: impl Iterator<Item = Value>) -> Option<Value> {
    let start: usize = request.get_text("/cursor").map_or(Some(0), |cursor| cursor.parse().ok())?;
    let size = if request.get_text("/limit") == Some("1") { 1 } else { 2 };
    let mut remaining = objects.skip(start);
    let page: Vec<_> = remaining.by_ref().take(size).collect();
    let cursor = remaining.next().map(|_| (start + size).to_string());
    Some(remove_null_fields(json!({name: (!page.is_empty()).then_some(page), "cursor": cursor})))
}

fn get_decline_code(decline: Decline) -> &'static str {
    match decline {
        Decline::Soft => "INSUFFICIENT_FUNDS",
        Decline::Hard => "INVALID_ACCOUNT",
        Decline::NeedsCustomer => "CARD_DECLINED_VERIFICATION_REQUIRED",
    }
}

fn serialize_payment(payment: &Payment) -> Value {
    let (status, card_details) = match payment.state {
        PaymentState::Created | PaymentState::Challenged | PaymentState::Processing => ("PENDING", None),
        PaymentState::Authorized => ("APPROVED", Some(json!({"status": "AUTHORIZED"}))),
        PaymentState::Captured => ("COMPLETED", Some(json!({"status": "CAPTURED"}))),
        PaymentState::Canceled => ("CANCELED", Some(json!({"status": "VOIDED"}))),
        PaymentState::Declined(decline) => {
            let errors = build_error(400, "PAYMENT_METHOD_ERROR", get_decline_code(decline)).body["errors"].take();
            ("FAILED", Some(json!({"status": "FAILED", "errors": errors})))
        }
    };
    remove_null_fields(json!({
        "id": payment.id,
        "created_at": format_rfc3339(payment.created),
        "amount_money": payment.params["amount_money"],
        "total_money": payment.params["amount_money"],
        "status": status,
        "source_type": "CARD",
        "card_details": card_details,
        "location_id": LOCATION,
        "reference_id": payment.params["reference_id"],
        "customer_id": payment.params["customer_id"],
        "note": payment.params["note"],
    }))
}

fn serialize_refund(refund: &Modification, state: ModificationState) -> Value {
    let status = match state {
        ModificationState::Pending => "PENDING",
        ModificationState::Succeeded => "COMPLETED",
        ModificationState::Failed => "REJECTED",
        ModificationState::Reversed => "FAILED",
    };
    remove_null_fields(json!({
        "id": refund.id,
        "created_at": format_rfc3339(refund.created),
        "amount_money": refund.params["amount_money"],
        "status": status,
        "location_id": LOCATION,
        "payment_id": refund.payment,
        "reason": refund.params["reason"],
    }))
}

fn build_event(kind: &str, action: &str, object: Value) -> WebhookEvent {
    let name = format!("{kind}.{action}");
    let body = json!({
        "merchant_id": "MSIMULATOR",
        "type": name,
        "event_id": generate_id(""),
        "created_at": format_rfc3339(OffsetDateTime::now_utc()),
        "data": {"type": kind, "id": object["id"], "object": {kind: object}},
    });
    let schema = if kind == "refund" { "PaymentRefund" } else { "Payment" };
    WebhookEvent {
        name,
        body,
        schema_pointers: (format!("/data/object/{kind}"), format!("/components/schemas/{schema}")),
    }
}

fn build_error(status: u16, category: &str, code: &str) -> ApiResponse {
    let detail = code.replace('_', " ").to_lowercase();
    ApiResponse::new(status, json!({"errors": [{"category": category, "code": code, "detail": detail}]}))
}

fn build_validation_error(code: &str, field: &str) -> ApiResponse {
    let mut response = build_error(400, "INVALID_REQUEST_ERROR", code);
    response.body["errors"][0]["field"] = field.into();
    response
}

fn build_not_found_error() -> ApiResponse {
    build_error(404, "INVALID_REQUEST_ERROR", "NOT_FOUND")
}

pub fn sign(key: &str, url: &str, body: &str) -> String {
    BASE64_STANDARD.encode(compute_hmac_sha256(key.as_bytes(), &format!("{url}{body}")))
}
