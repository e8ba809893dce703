//! Extracts values from vendor JSON.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use crate::domain::Timestamp;

/// Returns `Null` if `body` is not JSON. Ignores a byte order mark.
pub(super) fn parse_body(body: &[u8]) -> Value {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).unwrap_or_default()
}

/// Converts a scalar to text, because vendors send ids, codes and amounts as both strings and numbers. Returns `None`
/// for an empty string.
pub(super) fn to_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

pub(super) fn to_string(value: &Value) -> Option<String> {
    to_text(value).map(Cow::into_owned)
}

/// Parses Unix seconds or an RFC 3339 string.
pub(super) fn parse_timestamp(value: &Value) -> Option<Timestamp> {
    match value.as_i64() {
        Some(seconds) if seconds > 0 => time::OffsetDateTime::from_unix_timestamp(seconds).ok().map(Timestamp::from),
        _ => value.as_str()?.parse().ok(),
    }
}

/// A parsed JSON pointer (RFC 6901). The default value refers to the whole document.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pointer(Vec<String>);

impl Pointer {
    /// Returns `Null` if `document` has no value at this pointer.
    pub fn resolve<'a>(&self, document: &'a Value) -> &'a Value {
        self.0.iter().fold(document, |value, token| match value {
            Value::Array(_) => token.parse::<usize>().map_or(&Value::Null, |index| &value[index]),
            _ => &value[token],
        })
    }
}

impl TryFrom<String> for Pointer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut tokens = text.trim().split('/');
        if tokens.next() != Some("") {
            return Err("must be a JSON pointer, which starts with a slash, such as /payment/id");
        }
        Ok(Self(tokens.map(|token| token.replace("~1", "/").replace("~0", "~")).collect()))
    }
}
