//! Builds a connector from a mapping, and rejects a mapping that could charge twice or misclassify a response.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::mapping::{
    AuthMapping, AuthScheme, ByOperation, CodeList, ErrorMapping, OperationKind, OperationMapping, ResultMapping,
};
use super::response::ResponseParser;
use super::template::{Field, PathTemplate};
use super::webhook::WebhookParser;
use super::{AmountCodec, Endpoint, MappedConnector};
use crate::connectors::VendorSettings;
use crate::connectors::auth::Auth;
use crate::connectors::connector::{Connector, VendorProfile};
use crate::connectors::http_message::{BaseUrl, HttpRequest};
use crate::connectors::settings::{InvalidSetting, ensure};
use crate::domain::Currency;

const MAX_EXPONENT: u32 = 6;
const DEFAULT_THIRD_PARTY_OPTIONS: [&str; 4] = ["application_fee_amount", "splits", "transfer", "transfer_data"];

pub(in crate::connectors) fn build_connector(
    settings: &VendorSettings,
) -> Result<(Box<dyn Connector>, VendorProfile), InvalidSetting> {
    let base_url = settings.parse_base_url(None)?;
    let key_window = settings.require_setting("key_window", settings.key_window)?;
    let lookup = settings.require_setting("lookup", settings.lookup)?;
    let mapping = settings.mapping.as_deref().cloned().unwrap_or_default().or_default_protocol();
    let operations = settings.require_setting("mapping.operations", mapping.operations)?;
    let result =
        mapping.result.ok_or_else(|| InvalidSetting::new("mapping.result", "is required with mapping.operations"))?;
    let errors = mapping.errors.unwrap_or_default();
    validate_errors(&errors)?;

    let needs_key_field = !key_window.is_zero() && mapping.key_header.is_none();
    let endpoints = build_endpoints(operations, &base_url, &result, needs_key_field)?;
    let has_lookup =
        endpoints.iter().any(|(_, endpoint)| endpoint.mapping.lookup.is_some() || endpoint.mapping.search.is_some());
    ensure(has_lookup || !lookup, "lookup", "is true, but no operation of the mapping has a lookup or a search")?;
    let probe = mapping.check_path.map(|path| {
        let path = path
            .as_static_path()
            .ok_or_else(|| InvalidSetting::new("mapping.check_path", "cannot have placeholders"))?;
        Ok(HttpRequest::get(base_url.join_path(path)))
    });
    let headers = mapping.headers.iter().map(parse_header).collect::<Result<HeaderMap, _>>()?;
    let profile = VendorProfile {
        auth: build_auth(settings, &mapping.auth)?,
        v1_headers: headers.clone(),
        headers,
        idempotency_key_header: mapping
            .key_header
            .map(|name| parse_header_name("mapping.key_header", &name))
            .transpose()?,
        key_window,
        rate_limit: None,
        probe: probe.transpose()?,
        sample_currency: mapping.currencies.iter().flatten().next().copied(),
        webhook_ack: "",
    };
    let webhooks = settings.get_webhook_secrets().map(|secrets| {
        let build_error = || InvalidSetting::new("webhook_secret", "is set, but the mapping has no webhook table");
        WebhookParser::new(mapping.webhook.ok_or_else(build_error)?, &secrets, &endpoints)
    });
    let webhooks = webhooks.transpose()?;
    let exponents = mapping.exponents.iter().map(parse_exponent).collect::<Result<HashMap<_, _>, _>>()?;
    let amount_codec = AmountCodec { format: mapping.amounts, currencies: mapping.currencies, exponents };
    let connector = MappedConnector {
        base_url,
        endpoints,
        is_lookup_enabled: lookup,
        max_lengths: mapping.max_lengths.iter().map(parse_max_length).collect::<Result<_, _>>()?,
        allowed_options: CodeList(mapping.vendor_options.unwrap_or_default()),
        third_party_options: mapping
            .third_party_options
            .unwrap_or_else(|| CodeList(DEFAULT_THIRD_PARTY_OPTIONS.map(String::from).into())),
        parser: ResponseParser { amount_codec, result, errors, advice: mapping.advice.unwrap_or_default() },
        webhooks,
    };
    Ok((Box::new(connector), profile))
}

fn build_endpoints(
    operations: ByOperation<OperationMapping>,
    base_url: &BaseUrl,
    result: &ResultMapping,
    needs_key_field: bool,
) -> Result<ByOperation<Endpoint>, InvalidSetting> {
    ensure(operations.charge.is_some(), "mapping.operations.charge", "is required")?;
    let build_endpoint = |operation_kind: OperationKind| {
        // A charge template that sends `{capture}` is also used for authorizations.
        let charge = operations
            .charge
            .as_ref()
            .filter(|charge| operation_kind == OperationKind::Authorize && charge.sends_field(Field::Capture));
        let Some(mapping) = operations.get(operation_kind).or(charge) else { return Ok(None) };
        let operation_id = mapping.operation_id.clone().or_else(|| result.operation_id.clone());
        let mapping = OperationMapping { operation_id, ..mapping.clone() };
        let format_key = |name: &str| format!("mapping.operations.{operation_kind}{name}");
        validate_operation(operation_kind, &mapping, needs_key_field)
            .map_err(|(name, problem)| InvalidSetting::new(format_key(name), problem))?;
        let statuses =
            mapping.statuses.as_ref().or(result.statuses.as_ref()).filter(|statuses| !statuses.succeeded.0.is_empty());
        let statuses = statuses.ok_or_else(|| {
            InvalidSetting::new(format_key(".statuses.succeeded"), "is required, here or in mapping.result")
        })?;
        require_distinct(&format_key(".statuses"), &[&statuses.succeeded, &statuses.processing, &statuses.declined])?;
        let url = mapping.path.as_static_path().map(|path| base_url.join_path(path));
        Ok(Some(Endpoint { statuses: statuses.clone(), mapping, url }))
    };
    Ok(ByOperation {
        charge: build_endpoint(OperationKind::Charge)?,
        authorize: build_endpoint(OperationKind::Authorize)?,
        capture: build_endpoint(OperationKind::Capture)?,
        cancel: build_endpoint(OperationKind::Cancel)?,
        refund: build_endpoint(OperationKind::Refund)?,
    })
}

fn validate_operation(
    operation_kind: OperationKind,
    mapping: &OperationMapping,
    needs_key_field: bool,
) -> Result<(), (&'static str, &'static str)> {
    let is_payment = matches!(operation_kind, OperationKind::Charge | OperationKind::Authorize);
    // An authorization can be captured or canceled only once, regardless of the idempotency key.
    let is_repeatable = is_payment || operation_kind == OperationKind::Refund;
    let identifies_operation = |path: &PathTemplate| {
        [Field::Key, Field::OperationId, Field::VendorId].into_iter().any(|field| path.uses_field(field))
            || !is_repeatable && path.uses_field(Field::Charge)
    };
    let rules = [
        (
            !(needs_key_field && is_repeatable) || mapping.sends_field(Field::Key),
            ("", "sends no key: use {key} or set mapping.key_header. If the vendor has none, set key_window = \"0s\""),
        ),
        (!is_payment || mapping.sends_field(Field::Amount), ("", "must send {amount}")),
        (!is_payment || mapping.sends_field(Field::PaymentMethod), ("", "must send {payment_method}")),
        (
            is_payment != mapping.sends_field(Field::Charge),
            ("", "must send {charge} if, and only if, it follows a payment"),
        ),
        (
            !mapping.sends_field(Field::VendorId),
            ("", "cannot send {vendor_id}, which is available only in a lookup path"),
        ),
        (
            mapping.lookup.as_ref().is_none_or(identifies_operation),
            (".lookup", "must name the operation, by {key}, {operation_id} or {vendor_id}"),
        ),
        (
            mapping.search.is_none() || mapping.operation_id.is_some(),
            (".search", "needs the pointer operation_id, to identify the operation's result"),
        ),
    ];
    rules.into_iter().find(|(is_satisfied, _)| !is_satisfied).map_or(Ok(()), |(_, violation)| Err(violation))
}

fn validate_errors(errors: &ErrorMapping) -> Result<(), InvalidSetting> {
    let ErrorMapping { declined, rejected, rejected_on_first_send, throttled, setup, not_found, ambiguous, .. } =
        errors;
    let lists = [declined, rejected, rejected_on_first_send, throttled, setup, not_found, ambiguous];
    require_distinct("mapping.errors", &lists)?;
    let is_unused = lists.iter().all(|list| list.0.is_empty()) && errors.rejected_http_statuses.is_empty();
    ensure(errors.code.is_some() || is_unused, "mapping.errors.code", "is required to locate the error code")?;
    let is_request_error = |status: &u16| (400..500).contains(status) && ![401, 408, 409, 429].contains(status);
    let problem = "can contain only 4xx statuses, and not 401, 408, 409 or 429";
    ensure(errors.rejected_http_statuses.iter().all(is_request_error), "mapping.errors.rejected_http_statuses", problem)
}

fn require_distinct(key: &str, lists: &[&CodeList]) -> Result<(), InvalidSetting> {
    let mut codes = lists.iter().flat_map(|list| &list.0);
    match codes.find(|code| lists.iter().filter(|list| list.contains(code)).count() > 1) {
        Some(code) => Err(InvalidSetting::new(key, format!("has \"{code}\" in more than one list"))),
        None => Ok(()),
    }
}

fn build_auth(settings: &VendorSettings, auth: &AuthMapping) -> Result<Auth, InvalidSetting> {
    let AuthMapping { scheme, header, prefix, username, token_url, client_id, scope } = auth;
    let scheme_specific_keys = [
        ("header", header, AuthScheme::Header),
        ("prefix", prefix, AuthScheme::Header),
        ("username", username, AuthScheme::Basic),
        ("token_url", token_url, AuthScheme::Oauth2),
        ("client_id", client_id, AuthScheme::Oauth2),
        ("scope", scope, AuthScheme::Oauth2),
    ];
    for (key, value, required_scheme) in scheme_specific_keys {
        let problem = format!("is only valid for scheme \"{required_scheme}\", not \"{scheme}\"");
        ensure(value.is_none() || required_scheme == *scheme, format!("mapping.auth.{key}"), problem)?;
    }
    let require_setting = |key: &str, value: &Option<String>| {
        let build_error =
            || InvalidSetting::new(format!("mapping.auth.{key}"), format!("is required for scheme \"{scheme}\""));
        value.clone().ok_or_else(build_error)
    };
    let secret = settings.get_api_key();
    match scheme {
        AuthScheme::Bearer => Auth::bearer(secret),
        AuthScheme::Header => {
            let name = parse_header_name("mapping.auth.header", &require_setting("header", header)?)?;
            Auth::from_header(name, &[prefix.as_deref().unwrap_or_default(), secret].concat())
        }
        AuthScheme::Basic => {
            username.as_ref().map_or_else(|| Auth::basic(secret, ""), |name| Auth::basic(name, secret))
        }
        AuthScheme::Oauth2 => {
            let token_url =
                settings.parse_secure_url("mapping.auth.token_url", &require_setting("token_url", token_url)?)?;
            Auth::oauth2(token_url, &require_setting("client_id", client_id)?, secret, scope.as_deref())
        }
    }
}

pub(super) fn parse_header_name(key: &str, name: &str) -> Result<HeaderName, InvalidSetting> {
    name.trim().parse().map_err(|_| InvalidSetting::new(key, "is not a valid HTTP header name"))
}

fn parse_header((name, value): (&String, &String)) -> Result<(HeaderName, HeaderValue), InvalidSetting> {
    let key = format!("mapping.headers.{name}");
    let value = value
        .trim()
        .parse()
        .map_err(|_| InvalidSetting::new(&key, "contains characters that are invalid in an HTTP header"))?;
    Ok((parse_header_name(&key, name)?, value))
}

fn parse_exponent((code, &decimal_places): (&String, &u32)) -> Result<(Currency, u32), InvalidSetting> {
    let key = format!("mapping.exponents.{code}");
    ensure(decimal_places <= MAX_EXPONENT, &key, format!("must be from 0 to {MAX_EXPONENT}"))?;
    Ok((code.parse().map_err(|problem| InvalidSetting::new(key, problem))?, decimal_places))
}

fn parse_max_length((name, &max_chars): (&String, &usize)) -> Result<(Field, usize), InvalidSetting> {
    let build_error =
        |_| InvalidSetting::new(format!("mapping.max_lengths.{name}"), "is not the name of a placeholder");
    Ok((name.parse().map_err(build_error)?, max_chars))
}
