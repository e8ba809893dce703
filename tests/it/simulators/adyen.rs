//! Adyen's Checkout API, version 72. It has no read endpoints, and a modification's result arrives only by webhook.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::openapi::SpecSource;
use super::protocol::{
    ApiResponse, Fault, Protocol, Request, WebhookEvent, compute_hmac_sha256, decode_json, format_rfc3339, generate_id,
    remove_null_fields,
};
use super::store::{
    IssuerDecision, Modification, ModificationKind, ModificationState, Payment, PaymentDetails, PaymentState,
    PaymentStore, StateChange,
};
use super::{Account, Decline};

const API_KEY: &str = "AQE_simulator";
const HMAC_KEY: &str = "00112233445566778899AABBCCDDEEFF00112233445566778899AABBCCDDEEFF";
const MERCHANT: &str = "SimulatorECOM";
const CARD_POINTER: &str = "/paymentMethod/storedPaymentMethodId";

#[derive(Default)]
pub struct Adyen {
    /// An account setting: every payment requires a capture, and the response does not indicate this.
    pub manual_capture: bool,
}

enum Route<'a> {
    CreatePayment,
    Modify(ModificationKind, &'a str),
    CancelByReference,
    PaymentMethods,
}

impl<'a> Route<'a> {
    fn parse(request: &'a Request) -> Option<Self> {
        Some(match (request.method.as_str(), &request.get_path_segments()[..]) {
            ("POST", ["v72", "payments"]) => Self::CreatePayment,
            ("POST", ["v72", "payments", id, "captures"]) => Self::Modify(ModificationKind::Capture, id),
            ("POST", ["v72", "payments", id, "cancels"]) => Self::Modify(ModificationKind::Cancel, id),
            ("POST", ["v72", "payments", id, "refunds"]) => Self::Modify(ModificationKind::Refund, id),
            ("POST", ["v72", "cancels"]) => Self::CancelByReference,
            ("POST", ["v72", "paymentMethods"]) => Self::PaymentMethods,
            _ => return None,
        })
    }
}

impl Protocol for Adyen {
    const STORES_ERRORS: bool = false;
    const COMPARES_REQUESTS: bool = false;
    const REVERSIBLE_KINDS: &[ModificationKind] = &[ModificationKind::Capture, ModificationKind::Refund];
    const SPEC_SOURCE: SpecSource = SpecSource {
        api: "adyen-checkout-v72.json",
        webhooks: "adyen-webhooks-v1.json",
        base_path: "/v72",
        customer_page_prefix: None,
        deny_unknown_fields: false,
    };

    fn get_account(origin: &str) -> Account {
        let (api_key, webhook_secret) = (API_KEY.into(), HMAC_KEY.into());
        Account { base_url: format!("{origin}/v72"), api_key, webhook_secret, merchant: Some(MERCHANT.into()) }
    }

    fn decode_body(content_type: &str, body: &[u8]) -> Value {
        decode_json(content_type, body)
    }

    fn get_idempotency_key(request: &Request) -> Option<&str> {
        request.get_header("idempotency-key")
    }

    fn validate_request(request: &Request, store: &PaymentStore) -> Result<Option<String>, ApiResponse> {
        let route = Route::parse(request).ok_or_else(|| build_error(404, "000", "validation", "Not Found"))?;
        if request.get_header("x-api-key") != Some(API_KEY) {
            return Err(build_error(401, "000", "security", "Unauthorized"));
        } else if !request.params.is_object() {
            return Err(build_error(400, "702", "validation", "The body is not a JSON object"));
        } else if request.params["merchantAccount"] != MERCHANT {
            return Err(build_error(403, "901", "security", "Invalid Merchant Account"));
        }
        require(
            Self::get_idempotency_key(request).is_none_or(|key| key.len() <= 64),
            "702",
            "Idempotency key is too long",
        )?;
        require(!request.exceeds_length("/reference", 80), "130", "Reference is too long")?;
        Ok(match route {
            Route::CreatePayment => Some(validate_payment(request)?.to_owned()),
            Route::Modify(kind, id) => {
                let payment = store
                    .find_payment(id)
                    .ok_or_else(|| build_validation_error("167", "Original pspReference required"))?;
                if kind != ModificationKind::Cancel {
                    validate_amount(request)?;
                }
                Some(payment.details.card.clone())
            }
            Route::CancelByReference => {
                require(request.get_text("/paymentReference").is_some(), "130", "Payment reference missing")?;
                find_referenced_payment(request, store).map(|payment| payment.details.card.clone())
            }
            Route::PaymentMethods => None,
        })
    }

    fn execute(&self, request: &Request, store: &mut PaymentStore, decision: IssuerDecision) -> ApiResponse {
        let (id, params) = (generate_id(""), &request.params);
        let payment = match Route::parse(request).expect("the route was validated") {
            Route::CreatePayment => return self.create_payment(&id, request, store, decision),
            Route::PaymentMethods => return ApiResponse::new(200, json!({"paymentMethods": [{"type": "scheme"}]})),
            Route::Modify(kind, payment) => Some((kind, store.get_payment(payment))),
            Route::CancelByReference => {
                find_referenced_payment(request, store).map(|payment| (ModificationKind::Cancel, payment))
            }
        };
        let acknowledgement = json!({
            "merchantAccount": MERCHANT,
            "pspReference": id,
            "paymentPspReference": payment.filter(|_| params["paymentReference"].is_null()).map(|(_, payment)| &payment.id),
            "paymentReference": params["paymentReference"],
            "reference": params["reference"],
            "amount": params["amount"],
            "status": "received",
        });
        if let Some((kind, payment)) = payment {
            let amount = params["amount"]["value"].as_i64().unwrap_or(payment.details.amount);
            let is_applicable = !matches!(payment.state, PaymentState::Declined(_))
                && request.get_text("/amount/currency").is_none_or(|currency| currency == payment.details.currency);
            let modification = Modification::new(id, kind, payment, amount, params);
            store.record_modification(
                modification,
                if is_applicable { decision } else { IssuerDecision::Decline(Decline::Hard) },
            );
        }
        ApiResponse::new(201, remove_null_fields(acknowledgement))
    }

    fn build_fault_response(fault: Fault) -> ApiResponse {
        match fault {
            Fault::Internal => build_error(500, "903", "internal", "Internal error"),
            Fault::AccountDisabled => build_error(500, "905", "configuration", "Payment details are not supported"),
            Fault::RateLimited => build_error(429, "000", "security", "Too Many Requests"),
            // Adyen documents both statuses, so duplicates alternate between them.
            Fault::KeyInUse(count) if count % 2 == 0 => {
                build_error(409, "704", "validation", "Request in progress").with_header("transient-error", "true")
            }
            Fault::KeyInUse(_) | Fault::KeyReused => {
                build_validation_error("704", "Request already processed or in progress")
            }
        }
    }

    fn add_idempotency_headers(response: ApiResponse, key: &str, _replayed: bool) -> ApiResponse {
        response.with_header("idempotency-key", key)
    }

    fn build_events(change: &StateChange, _key: Option<&str>) -> Vec<WebhookEvent> {
        let event = match change {
            StateChange::Payment(payment) => build_authorisation_event(payment),
            StateChange::Modification { payment, modification, .. } => build_modification_event(modification, payment),
        };
        event.into_iter().collect()
    }

    fn build_signature_header(_url: &str, _body: &str) -> Option<(&'static str, String)> {
        None
    }
}

impl Adyen {
    fn create_payment(
        &self,
        id: &str,
        request: &Request,
        store: &mut PaymentStore,
        decision: IssuerDecision,
    ) -> ApiResponse {
        let params = &request.params;
        let details = PaymentDetails {
            card: request.get_text(CARD_POINTER).unwrap_or_default().to_owned(),
            amount: params["amount"]["value"].as_i64().unwrap_or_default(),
            currency: request.get_text("/amount/currency").unwrap_or_default().to_owned(),
            capture: params["additionalData"]["manualCapture"] != "true"
                && (!self.manual_capture || params["captureDelayHours"] == 0),
        };
        store.create_payment(id, details, params);
        let mut body = json!({"pspReference": id, "merchantReference": params["reference"]});
        match store.authorize(id, decision.for_off_session()).state {
            PaymentState::Declined(decline) => {
                let (code, reason) = get_refusal_reason(decline);
                body["resultCode"] = "Refused".into();
                (body["refusalReasonCode"], body["refusalReason"]) = (code.into(), reason.into());
            }
            PaymentState::Processing => body["resultCode"] = "Received".into(),
            _ => (body["resultCode"], body["amount"]) = ("Authorised".into(), params["amount"].clone()),
        }
        ApiResponse::new(200, body)
    }
}

fn find_referenced_payment<'a>(request: &Request, store: &'a PaymentStore) -> Option<&'a Payment> {
    store.payments.iter().rfind(|payment| payment.params["reference"] == request.params["paymentReference"])
}

/// Validates a payment request and returns its card.
fn validate_payment(request: &Request) -> Result<&str, ApiResponse> {
    validate_amount(request)?;
    let has_field = |pointer| request.get_text(pointer).is_some();
    require(has_field("/reference"), "130", "Reference missing")?;
    require(has_field("/returnUrl"), "14_030", "Return URL is missing")?;
    let shopper = request.get_text("/shopperReference").unwrap_or_default();
    require((3..=256).contains(&shopper.chars().count()), "217", "A stored method needs a shopperReference")?;
    require(has_field("/recurringProcessingModel"), "217", "A stored method needs a recurringProcessingModel")?;
    let is_within_limits = |(key, value): (&String, &Value)| {
        key.chars().count() <= 20 && value.as_str().is_some_and(|text| text.chars().count() <= 80)
    };
    let metadata = request.params["metadata"].as_object();
    require(
        metadata.is_none_or(|entries| entries.len() <= 20 && entries.iter().all(is_within_limits)),
        "177",
        "Metadata size exceeds limit",
    )?;
    request
        .get_text(CARD_POINTER)
        .ok_or_else(|| build_validation_error("14_006", "Required object 'paymentMethod' is not provided"))
}

fn validate_amount(request: &Request) -> Result<(), ApiResponse> {
    require(request.params["amount"]["value"].as_i64().is_some_and(|value| value >= 0), "137", "Invalid amount")?;
    let currency = request.get_text("/amount/currency").unwrap_or_default();
    require(
        currency.len() == 3 && currency.bytes().all(|letter| letter.is_ascii_uppercase()),
        "138",
        "Invalid currency",
    )
}

fn require(condition: bool, code: &str, message: &str) -> Result<(), ApiResponse> {
    if condition { Ok(()) } else { Err(build_validation_error(code, message)) }
}

fn build_validation_error(code: &str, message: &str) -> ApiResponse {
    build_error(422, code, "validation", message)
}

/// Builds an error response. It includes a `pspReference`, which does not imply that a payment exists.
fn build_error(status: u16, code: &str, kind: &str, message: &str) -> ApiResponse {
    let id = generate_id("");
    ApiResponse::new(
        status,
        json!({"status": status, "errorCode": code, "errorType": kind, "message": message, "pspReference": id}),
    )
}

fn get_refusal_reason(decline: Decline) -> (&'static str, &'static str) {
    match decline {
        Decline::Soft => ("12", "Not enough balance"),
        Decline::Hard => ("5", "Blocked Card"),
        Decline::NeedsCustomer => ("38", "Authentication required"),
    }
}

fn build_authorisation_event(payment: &Payment) -> Option<WebhookEvent> {
    let (success, reason) = match payment.state {
        PaymentState::Authorized | PaymentState::Captured => (true, "012345:1111:03/2030"),
        PaymentState::Declined(decline) => (false, get_refusal_reason(decline).1),
        _ => return None,
    };
    let item = json!({
        "pspReference": payment.id,
        "merchantReference": payment.params["reference"],
        "amount": {"currency": payment.details.currency, "value": payment.details.amount},
        "reason": reason,
    });
    Some(build_notification("AUTHORISATION", success, item))
}

fn build_modification_event(modification: &Modification, payment: &Payment) -> Option<WebhookEvent> {
    let params = &modification.params;
    let code = match (modification.kind, modification.state) {
        (_, ModificationState::Pending) => return None,
        (ModificationKind::Capture, ModificationState::Reversed) => "CAPTURE_FAILED",
        (ModificationKind::Capture, _) => "CAPTURE",
        (ModificationKind::Refund, ModificationState::Reversed) => "REFUND_FAILED",
        (ModificationKind::Refund, _) => "REFUND",
        (ModificationKind::Cancel, _) if params["paymentReference"].is_null() => "CANCELLATION",
        (ModificationKind::Cancel, _) => "TECHNICAL_CANCEL",
    };
    let currency = params["amount"]["currency"].as_str().unwrap_or(&payment.details.currency);
    let item = json!({
        "pspReference": modification.id,
        "originalReference": payment.id,
        "merchantReference": params.get("reference").unwrap_or(&payment.params["reference"]),
        "amount": {"currency": currency, "value": modification.amount},
        "reason": if modification.state == ModificationState::Succeeded { "" } else { "The modification failed" },
    });
    // A `_FAILED` event reports the failure with `success` set to true.
    Some(build_notification(code, modification.state != ModificationState::Failed, item))
}

fn build_notification(code: &str, success: bool, mut item: Value) -> WebhookEvent {
    item["eventCode"] = code.into();
    item["success"] = success.to_string().into();
    item["eventDate"] = format_rfc3339(OffsetDateTime::now_utc()).into();
    item["merchantAccountCode"] = MERCHANT.into();
    item["paymentMethod"] = "visa".into();
    item["additionalData"] = json!({"hmacSignature": sign(HMAC_KEY, &item)});
    WebhookEvent {
        name: code.to_owned(),
        body: json!({"live": "false", "notificationItems": [{"NotificationRequestItem": item}]}),
        schema_pointers: (
            String::new(),
            format!("/webhooks/~1{code}/post/requestBody/content/application~1json/schema"),
        ),
    }
}

pub fn sign(hex_key: &str, item: &Value) -> String {
    let text = |field: &str| item[field].as_str().unwrap_or_default();
    let signed = [
        text("pspReference"),
        text("originalReference"),
        text("merchantAccountCode"),
        text("merchantReference"),
        &item["amount"]["value"].to_string(),
        item["amount"]["currency"].as_str().unwrap_or_default(),
        text("eventCode"),
        text("success"),
    ];
    BASE64_STANDARD
        .encode(compute_hmac_sha256(&hex::decode(hex_key).expect("hex_key is valid hexadecimal"), &signed.join(":")))
}
