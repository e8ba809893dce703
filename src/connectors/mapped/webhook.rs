//! Verifies a mapped vendor's webhooks with HMAC-SHA256, and parses the result object in each event.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::builder::parse_header_name;
use super::mapping::{ByOperation, CodeList, OperationKind};
use super::template::split_placeholders;
use super::{Endpoint, MappedConnector};
use crate::connectors::json::{self, Pointer};
use crate::connectors::settings::{InvalidSetting, ensure};
use crate::connectors::webhook_event::{SigningKeys, build_summary, get_required_header, validate_timestamp};
use crate::connectors::{WebhookError, WebhookEvent};
use crate::domain::{Kind, Timestamp};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WebhookMapping {
    signature_header: String,
    #[serde(default)]
    signature_prefix: String,
    encoding: Encoding,
    /// The template of the signed payload. It must contain `{body}`, and may contain `{timestamp}`, `{id}` and `{url}`.
    signed: String,
    timestamp_header: Option<String>,
    id_header: Option<String>,
    /// The URL as registered with the vendor. A proxy may have rewritten the URL of the request.
    url: Option<String>,
    /// `None` if the secret's text is used as the key without decoding.
    secret_encoding: Option<Encoding>,
    event_id: Option<Pointer>,
    event_type: Pointer,
    events: ByOperation<EventMapping>,
    mode: Option<ModeMapping>,
}

/// The location of an event's test or live mode, and the value that matches this account.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModeMapping {
    pointer: Pointer,
    expected: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct EventMapping {
    types: CodeList,
    #[serde(default)]
    result: Pointer,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Hex,
    Base64,
}

impl Encoding {
    fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64_STANDARD.decode(text).ok(),
        }
    }
}

/// A segment of the signed payload.
enum SignedPart {
    Text(String),
    Header(HeaderName),
    Timestamp(HeaderName),
    BodyTemplate,
}

pub(super) struct WebhookParser {
    mapping: WebhookMapping,
    keys: SigningKeys,
    signature_header: HeaderName,
    signed_parts: Vec<SignedPart>,
}

impl WebhookParser {
    pub fn new(
        mapping: WebhookMapping,
        secrets: &[&str],
        endpoints: &ByOperation<Endpoint>,
    ) -> Result<Self, InvalidSetting> {
        for (operation_kind, _) in mapping.events.iter() {
            ensure(
                endpoints.get(operation_kind).is_some(),
                format_setting_key(&format!("events.{operation_kind}")),
                "is not in mapping.operations",
            )?;
        }
        let decode_secret = |&secret: &&str| match mapping.secret_encoding {
            Some(encoding) => encoding.decode(secret.trim_start_matches("whsec_")).filter(|key| !key.is_empty()),
            None => Some(secret.into()),
        };
        let keys: Option<Vec<_>> = secrets.iter().map(decode_secret).collect();
        let keys =
            keys.ok_or_else(|| InvalidSetting::new("webhook_secret", "is not in mapping.webhook.secret_encoding"))?;
        let signature_header = parse_header_name(&format_setting_key("signature_header"), &mapping.signature_header)?;
        Ok(Self {
            keys: SigningKeys::new(keys),
            signature_header,
            signed_parts: parse_signed_template(&mapping)?,
            mapping,
        })
    }

    pub fn parse_event(
        &self,
        connector: &MappedConnector,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<WebhookEvent, WebhookError> {
        self.verify_signature(headers, body, now)?;
        let (mapping, event) = (&self.mapping, json::parse_body(body));
        let event_type = json::to_string(mapping.event_type.resolve(&event)).ok_or(WebhookError::Unreadable)?;
        let event_id = mapping.event_id.as_ref().and_then(|pointer| json::to_string(pointer.resolve(&event)));
        let event_id = event_id.unwrap_or_else(|| hex::encode(Sha256::digest(body)));
        let summary = event_type.clone();
        let mut webhook_event = WebhookEvent {
            event_id,
            event_type,
            operation_id: None,
            vendor_transaction_id: None,
            kind: None,
            call_result: None,
            summary,
        };
        let event_mapping = mapping.events.iter().find(|(_, events)| events.types.contains(&webhook_event.event_type));
        if let Some((operation_kind, events)) = event_mapping
            && let Some(endpoint) = connector.endpoints.get(operation_kind)
        {
            let (parser, result, kind) =
                (&connector.parser, events.result.resolve(&event), to_operation_kind(operation_kind));
            webhook_event.kind = Some(kind);
            webhook_event.operation_id = endpoint
                .mapping
                .extract_operation_id(result)
                .filter(|(parsed_kind, _)| *parsed_kind == kind)
                .map(|(_, id)| id);
            webhook_event.vendor_transaction_id = json::to_string(parser.result.id.resolve(result));
            webhook_event.call_result = parser.parse_result(result, &endpoint.statuses);
            let pointers = &parser.result;
            webhook_event.summary = build_summary(
                &webhook_event.event_type,
                [&pointers.id, &pointers.status, &pointers.amount, &pointers.currency]
                    .map(|pointer| pointer.resolve(result)),
            );
        }
        let is_other_mode = mapping.mode.as_ref().is_some_and(|mode| {
            json::to_text(mode.pointer.resolve(&event))
                .is_some_and(|actual| !actual.eq_ignore_ascii_case(&mode.expected))
        });
        Ok(if is_other_mode { webhook_event.detach_from_operations() } else { webhook_event })
    }

    fn verify_signature(&self, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Result<(), WebhookError> {
        let parts = self.signed_parts.iter().map(|part| match part {
            SignedPart::Text(text) => Ok(text.as_bytes()),
            SignedPart::BodyTemplate => Ok(body),
            SignedPart::Header(name) => get_required_header(headers, name.as_str()).map(str::as_bytes),
            SignedPart::Timestamp(name) => {
                let timestamp = get_required_header(headers, name.as_str())?;
                validate_timestamp(timestamp, now).map(|()| timestamp.as_bytes())
            }
        });
        // During a secret rotation, the vendor sends one signature for each secret.
        let signatures = get_required_header(headers, self.signature_header.as_str())?.split_whitespace();
        let WebhookMapping { signature_prefix, encoding, .. } = &self.mapping;
        let signatures = signatures.filter_map(|text| encoding.decode(text.strip_prefix(signature_prefix.as_str())?));
        self.keys.verify(&parts.collect::<Result<Vec<_>, _>>()?, signatures)
    }
}

fn parse_signed_template(mapping: &WebhookMapping) -> Result<Vec<SignedPart>, InvalidSetting> {
    let require_setting = |name: &str, value: &Option<String>| {
        value
            .clone()
            .ok_or_else(|| InvalidSetting::new(format_setting_key(name), "is required by mapping.webhook.signed"))
    };
    let require_header =
        |name: &str, value| parse_header_name(&format_setting_key(name), &require_setting(name, value)?);
    let mut parts = Vec::new();
    for (literal, name) in split_placeholders(&mapping.signed)
        .map_err(|problem| InvalidSetting::new(format_setting_key("signed"), problem))?
    {
        parts.push(SignedPart::Text(literal.into()));
        parts.push(match name {
            None => break,
            Some("body") => SignedPart::BodyTemplate,
            Some("url") => SignedPart::Text(require_setting("url", &mapping.url)?),
            Some("id") => SignedPart::Header(require_header("id_header", &mapping.id_header)?),
            Some("timestamp") => SignedPart::Timestamp(require_header("timestamp_header", &mapping.timestamp_header)?),
            Some(_) => {
                return Err(InvalidSetting::new(
                    format_setting_key("signed"),
                    "can contain only {body}, {timestamp}, {id} and {url}",
                ));
            }
        });
    }
    ensure(
        parts.iter().any(|part| matches!(part, SignedPart::BodyTemplate)),
        format_setting_key("signed"),
        "must cover {body}",
    )?;
    Ok(parts)
}

fn format_setting_key(name: &str) -> String {
    format!("mapping.webhook.{name}")
}

fn to_operation_kind(operation_kind: OperationKind) -> Kind {
    match operation_kind {
        OperationKind::Charge | OperationKind::Authorize => Kind::Payment,
        OperationKind::Capture => Kind::Capture,
        OperationKind::Cancel => Kind::Cancel,
        OperationKind::Refund => Kind::Refund,
    }
}
