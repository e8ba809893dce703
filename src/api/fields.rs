//! Field types that are validated during deserialization. Each error message completes a sentence that starts with the
//! field's name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use strum::VariantArray;

use crate::domain::{self, Kind, Money, Name, OperationId, Timestamp, card, masking};

/// Implements `Deserialize` by deserializing a `$raw` and validating it with `$validate`.
macro_rules! impl_validated_deserialize {
    ($(impl[$($generics:tt)*])? for $name:ty, |$value:ident: $raw:ty| $validate:expr) => {
        impl<'de, $($($generics)*)?> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let $value = <$raw>::deserialize(deserializer)?;
                $validate.map(Self).map_err(D::Error::custom)
            }
        }
    };
}

pub struct Amount<const MIN: i64 = 1>(pub i64);
impl_validated_deserialize!(impl[const MIN: i64] for Amount<MIN>, |value: Value| match value.as_i64() {
    Some(amount) if (MIN..=Money::MAX_AMOUNT).contains(&amount) => Ok(amount),
    _ if value.is_i64() || value.is_u64() => Err(format!("must be from {MIN} to {} minor units", Money::MAX_AMOUNT)),
    _ => Err("must be a whole number of minor units, with no decimal point and no quotes: 1999 for 19.99 USD, 500 for 500 JPY".into()),
});

impl Amount {
    /// For a field that may be omitted but not null, so that a null sent by mistake does not select the full amount.
    pub fn deserialize_non_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(deserializer).map(Some)
    }
}

/// Free text, with API keys and formatted card numbers masked.
pub struct Text<const MAX: usize = 255>(pub String);
impl_validated_deserialize!(impl[const MAX: usize] for Text<MAX>, |text: String| {
    validate_text(text, 0, MAX).map(|text| masking::mask_secrets(&text))
});

/// An identifier. Surrounding whitespace is trimmed, so that a pasted value matches the original.
pub struct Label<const MAX: usize = 255>(pub String);
impl_validated_deserialize!(impl[const MAX: usize] for Label<MAX>, |text: String| validate_text(trim_string(text), 1, MAX));

/// A vendor's token for a card.
pub struct Token(pub String);
impl_validated_deserialize!(for Token, |label: Label| if card::contains_card_data(&label.0) { Err(CARD_NUMBER_ERROR) } else { Ok(label.0) });

const CARD_NUMBER_ERROR: &str =
    "must be the vendor's token, never a card number: tokenize the card with the vendor first";

pub struct VendorName(pub Name);
impl_validated_deserialize!(for VendorName, |label: Label| Ok::<_, &str>(label.0.to_lowercase().into()));

pub struct ReturnUrl(pub String);
impl_validated_deserialize!(for ReturnUrl, |label: Label<2048>| match url::Url::parse(&label.0) {
    Ok(url) if url.has_host() && !["javascript", "data", "file"].contains(&url.scheme()) => Ok(label.0),
    _ => Err("must be an absolute URL, such as https://shop.example/done"),
});

/// Names and values are masked like [`Text`].
pub struct Metadata(pub domain::Metadata);
impl_validated_deserialize!(for Metadata, |pairs: BTreeMap<String, Value>| {
    let validate_pair = |(name, value): (String, Value)| match value {
        Value::String(value) => Some((validate_text(name, 1, 40).ok()?, validate_text(value, 0, 500).ok()?)),
        _ => None,
    };
    let pairs = (pairs.len() <= 50).then(|| pairs.into_iter().map(validate_pair).collect::<Option<_>>()).flatten();
    let pairs = pairs.as_ref().map(masking::mask_metadata);
    pairs.ok_or("must have at most 50 pairs, with names of 1 to 40 characters and values that are text of up to 500")
});

pub struct VendorOptions(pub serde_json::Map<String, Value>);
impl_validated_deserialize!(for VendorOptions, |options: serde_json::Map<String, Value>| match has_invalid_field(&options, 1) {
    true => Err("must contain no card number, NUL, number too large to represent exactly or name that starts with $, and be at most 8 levels deep"),
    false => Ok(options),
});

/// Rejects names that start with `$`: serde_json reserves some of them, and could not deserialize the stored value.
fn has_invalid_field(fields: &serde_json::Map<String, Value>, depth: usize) -> bool {
    fields
        .iter()
        .any(|(name, value)| name.starts_with('$') || card::contains_card_data(name) || is_invalid_value(value, depth))
}

fn is_invalid_value(value: &Value, depth: usize) -> bool {
    match value {
        _ if depth > 8 => true,
        Value::String(text) => card::contains_card_data(text) || text.contains('\0'),
        // An integer that exceeds 64 bits was parsed as a float and has lost precision.
        Value::Number(number) if number.is_f64() => number.as_f64().is_some_and(|float| float.abs() > 2f64.powi(53)),
        Value::Number(number) => card::is_number(&number.to_string()),
        Value::Array(items) => items.iter().any(|item| is_invalid_value(item, depth + 1)),
        Value::Object(fields) => has_invalid_field(fields, depth + 1),
        Value::Null | Value::Bool(_) => false,
    }
}

pub struct Time(pub Timestamp);
// In a query string, the `+` of an offset arrives as a space unless it was escaped.
impl_validated_deserialize!(for Time, |text: String| text.parse().or_else(|error| text.trim().replace(' ', "+").parse().or(Err::<_, &str>(error))));

pub struct PaymentId(pub OperationId);
impl_validated_deserialize!(for PaymentId, |text: String| {
    OperationId::parse_as(&text, Kind::Payment).ok_or("must be the id of a payment, which starts with pay_")
});

/// An enum variant, parsed case-insensitively.
pub struct EnumValue<T>(pub T);
impl_validated_deserialize!(impl[T: FromStr + VariantArray + Display] for EnumValue<T>, |text: String| text.trim().parse().map_err(|_| {
    format!("must be one of: {}", T::VARIANTS.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
}));

/// A value parsed with `FromStr`, whose error is used as the message.
pub struct Parsed<T>(pub T);
impl_validated_deserialize!(impl[T: FromStr<Err: Display>] for Parsed<T>, |text: String| text.parse::<T>());

fn trim_string(text: String) -> String {
    if text.trim().len() == text.len() { text } else { text.trim().into() }
}

fn validate_text(text: String, min: usize, max: usize) -> Result<String, String> {
    match text.chars().count() {
        _ if text.contains('\0') => Err("must not contain a NUL character".into()),
        length if length < min => Err("must not be empty: omit the field instead".into()),
        length if length > max => Err(format!("must be at most {max} characters")),
        _ => Ok(text),
    }
}
