//! The `[vendors.NAME.mapping]` table: a JSON API, described in settings. `docs/vendors/mapping.md` explains each key.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::template::{BodyTemplate, Field, PathTemplate};
use super::webhook::WebhookMapping;
use crate::connectors::VendorRequest;
use crate::connectors::json::Pointer;
use crate::domain::{Currency, Kind, OperationId};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::connectors) struct Mapping {
    pub(super) auth: AuthMapping,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) key_header: Option<String>,
    pub(super) check_path: Option<PathTemplate>,
    pub(super) amounts: AmountFormat,
    pub(super) currencies: Option<Vec<Currency>>,
    /// Decimal places, by currency code, where the vendor differs from ISO 4217.
    pub(super) exponents: BTreeMap<String, u32>,
    pub(super) max_lengths: BTreeMap<String, usize>,
    pub(super) vendor_options: Option<Vec<String>>,
    /// The `vendor_options` of a payment that move money to a third party.
    pub(super) third_party_options: Option<CodeList>,
    pub(super) operations: Option<ByOperation<OperationMapping>>,
    pub(super) result: Option<ResultMapping>,
    pub(super) errors: Option<ErrorMapping>,
    pub(super) advice: Option<AdviceMapping>,
    pub(super) webhook: Option<WebhookMapping>,
}

impl Mapping {
    /// Fills in the default protocol if the mapping defines no operations. A mapping that defines operations inherits
    /// nothing, because another vendor's HTTP 400 may mean "already charged".
    pub(super) fn or_default_protocol(self) -> Self {
        if self.operations.is_some() {
            return self;
        }
        let source = config::File::from_str(include_str!("default.toml"), config::FileFormat::Toml);
        let default = config::Config::builder().add_source(source).build().and_then(config::Config::try_deserialize);
        let default: Self = default.expect("the default protocol is a valid mapping");
        Self {
            operations: default.operations,
            key_header: self.key_header.or(default.key_header),
            vendor_options: self.vendor_options.or(default.vendor_options),
            result: self.result.or(default.result),
            errors: self.errors.or(default.errors),
            advice: self.advice.or(default.advice),
            webhook: self.webhook.or(default.webhook),
            ..self
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuthMapping {
    pub scheme: AuthScheme,
    pub header: Option<String>,
    pub prefix: Option<String>,
    pub username: Option<String>,
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub scope: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub(super) enum AuthScheme {
    #[default]
    Bearer,
    Header,
    Basic,
    Oauth2,
}

/// The JSON representation of an amount. 19.99 is `1999`, `"19.99"` or `19.99`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AmountFormat {
    #[default]
    Minor,
    Decimal,
    DecimalNumber,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ByOperation<T> {
    pub charge: Option<T>,
    pub authorize: Option<T>,
    pub capture: Option<T>,
    pub cancel: Option<T>,
    pub refund: Option<T>,
}

impl<T> ByOperation<T> {
    pub fn get(&self, operation_kind: OperationKind) -> Option<&T> {
        match operation_kind {
            OperationKind::Charge => self.charge.as_ref(),
            OperationKind::Authorize => self.authorize.as_ref(),
            OperationKind::Capture => self.capture.as_ref(),
            OperationKind::Cancel => self.cancel.as_ref(),
            OperationKind::Refund => self.refund.as_ref(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (OperationKind, &T)> {
        <OperationKind as strum::VariantArray>::VARIANTS
            .iter()
            .filter_map(|&operation_kind| Some((operation_kind, self.get(operation_kind)?)))
    }
}

/// The operation kinds of a mapping. An authorization-only payment is a separate kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum OperationKind {
    Charge,
    Authorize,
    Capture,
    Cancel,
    Refund,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OperationMapping {
    #[serde(default)]
    pub method: HttpMethod,
    pub path: PathTemplate,
    pub body: Option<BodyTemplate>,
    /// The location of the result object in a response.
    #[serde(default)]
    pub result: Pointer,
    pub statuses: Option<Statuses>,
    pub lookup: Option<PathTemplate>,
    /// Used if `lookup` is not set, or needs a vendor transaction id that is not known yet.
    pub search: Option<SearchMapping>,
    /// The location of the payonce operation id in a result object.
    pub operation_id: Option<Pointer>,
    /// Replaces `mapping.vendor_options` for this operation.
    pub vendor_options: Option<CodeList>,
}

/// A lookup that lists results, which are then matched by operation id.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SearchMapping {
    pub path: PathTemplate,
    pub results: Pointer,
    pub next_page: Option<NextPage>,
}

/// The location of the next page's cursor in a response, and the query parameter in which to send it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NextPage {
    pub cursor: Pointer,
    pub param: String,
}

impl OperationMapping {
    /// Returns the lookup path that is usable for `request`, and its `SearchMapping` if it is a search path.
    pub fn select_lookup_path(&self, request: &VendorRequest) -> Option<(&PathTemplate, Option<&SearchMapping>)> {
        let has_id = request.transaction_id.is_some();
        let lookup = self.lookup.as_ref().filter(|path| has_id || !path.uses_field(Field::VendorId));
        lookup.map(|path| (path, None)).or_else(|| self.search.as_ref().map(|search| (&search.path, Some(search))))
    }

    /// Returns the payonce operation id in `result`, if the vendor echoes it.
    pub fn extract_operation_id(&self, result: &Value) -> Option<(Kind, OperationId)> {
        OperationId::parse(self.operation_id.as_ref()?.resolve(result).as_str()?)
    }

    pub fn sends_field(&self, field: Field) -> bool {
        self.path.uses_field(field) || self.body.as_ref().is_some_and(|body| body.uses_field(field))
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum HttpMethod {
    #[default]
    Post,
    Put,
    Patch,
    Delete,
}

/// Pointers into a result.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResultMapping {
    pub id: Pointer,
    pub status: Pointer,
    pub amount: Pointer,
    pub currency: Pointer,
    pub operation_id: Option<Pointer>,
    pub decline_code: Option<Pointer>,
    pub redirect_url: Option<Pointer>,
    /// The name and the details of a customer action that is not a redirect.
    pub action_type: Option<Pointer>,
    pub action_details: Option<Pointer>,
    /// An authorization's deadline, in Unix seconds or RFC 3339.
    pub capture_before: Option<Pointer>,
    pub statuses: Option<Statuses>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Statuses {
    pub succeeded: CodeList,
    pub processing: CodeList,
    pub declined: CodeList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ErrorMapping {
    pub code: Option<Pointer>,
    pub message: Option<Pointer>,
    pub declined: CodeList,
    pub rejected: CodeList,
    /// Rejections that are ambiguous on a re-send, because an earlier send that executed would cause them.
    pub rejected_on_first_send: CodeList,
    pub throttled: CodeList,
    pub setup: CodeList,
    pub not_found: CodeList,
    pub ambiguous: CodeList,
    /// With one of these HTTP statuses, an unlisted error code is classified as a rejection.
    pub rejected_http_statuses: Vec<u16>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AdviceMapping {
    pub retry_later: CodeList,
    pub needs_customer: CodeList,
    pub never_retry: CodeList,
}

/// A list of statuses, error codes, event types or option names, matched case-insensitively.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct CodeList(pub Vec<String>);

impl CodeList {
    pub fn contains(&self, code: &str) -> bool {
        self.0.iter().any(|listed| listed.eq_ignore_ascii_case(code))
    }
}
