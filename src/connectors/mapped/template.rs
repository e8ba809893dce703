//! Templates for URL paths and JSON bodies. A placeholder is replaced by a complete typed value, never by string
//! interpolation.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::connectors::Unsupported;
use crate::connectors::http_message::percent_encode;
use crate::domain::Metadata;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Field {
    Key,
    OperationId,
    PaymentId,
    Amount,
    Currency,
    CurrencyLower,
    PaymentMethod,
    Customer,
    Reference,
    Description,
    ReturnUrl,
    Capture,
    CustomerPresent,
    Metadata,
    Reason,
    /// The earliest time at which the vendor can have received the operation, to narrow a search.
    Since,
    /// The vendor's transaction id of the payment.
    Charge,
    /// The vendor's transaction id of the operation itself, which is available only to a lookup.
    VendorId,
}

impl Field {
    fn from_name(name: &str) -> Result<Self, String> {
        let known_names = <Self as strum::VariantNames>::VARIANTS;
        name.trim()
            .parse()
            .map_err(|_| format!("{{{name}}} is not one of the placeholders: {}", known_names.join(", ")))
    }
}

/// The value of a field for one operation.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum FieldValue<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    /// A JSON number that keeps its exact digits, including trailing zeros.
    Decimal(Box<RawValue>),
    Boolean(bool),
    Metadata(&'a Metadata),
}

impl<'a> FieldValue<'a> {
    /// Returns `None` unless the value is a scalar.
    fn into_text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text),
            Self::Integer(number) => Some(number.to_string().into()),
            Self::Decimal(number) => Some(number.to_string().into()),
            Self::Boolean(flag) => Some(flag.to_string().into()),
            Self::Metadata(_) => None,
        }
    }
}

/// Splits `a{b}c` into `("a", Some("b"))` and `("c", None)`.
pub(super) fn split_placeholders(mut text: &str) -> Result<Vec<(&str, Option<&str>)>, String> {
    let mut segments = Vec::new();
    while let Some((literal, rest)) = text.split_once('{') {
        let (name, rest) = rest.split_once('}').ok_or("has an unclosed {")?;
        segments.push((literal, Some(name)));
        text = rest;
    }
    segments.push((text, None));
    Ok(segments)
}

/// A template for a URL path and its optional query.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct PathTemplate(Vec<(String, Option<Field>)>);

impl TryFrom<String> for PathTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if !text.starts_with('/') {
            return Err("must start with a slash".into());
        }
        let parse_segment =
            |(literal, name): (&str, Option<&str>)| Ok((literal.into(), name.map(Field::from_name).transpose()?));
        split_placeholders(text)?.into_iter().map(parse_segment).collect::<Result<_, _>>().map(Self)
    }
}

impl PathTemplate {
    pub fn uses_field(&self, field: Field) -> bool {
        self.0.iter().any(|(_, used)| *used == Some(field))
    }

    /// Returns the path if it has no placeholder.
    pub fn as_static_path(&self) -> Option<&str> {
        (self.0.len() == 1).then(|| self.0[0].0.as_str())
    }

    pub fn render<'a>(&self, resolve_field: &impl Fn(Field) -> Option<FieldValue<'a>>) -> Result<String, Unsupported> {
        let mut path = String::new();
        for (literal, field) in &self.0 {
            path.push_str(literal);
            let Some(field) = *field else { continue };
            match resolve_field(field).and_then(FieldValue::into_text) {
                // A value that contains only `.` would allow path traversal, even if it is percent-encoded.
                Some(text) if text.bytes().any(|byte| byte != b'.') => path.extend(percent_encode(&text)),
                _ => {
                    let param = field.into();
                    return Err(Unsupported::new(param, format!("This vendor requires a valid `{param}`.")));
                }
            }
        }
        Ok(path)
    }
}

/// A JSON object in which a string such as `"{amount}"` is a placeholder.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct BodyTemplate(Vec<Member>);

#[derive(Clone, Debug)]
struct Member {
    name: String,
    node: Node,
}

#[derive(Clone, Debug)]
enum Node {
    Literal(Value),
    Placeholder(Field),
    Array(Vec<Node>),
    Object(BodyTemplate),
}

impl TryFrom<String> for BodyTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let hint = "a placeholder is in quotes whatever its type, as in \"{amount}\"";
        match Node::new(serde_json::from_str(&text).map_err(|cause| format!("is not JSON ({cause}); {hint}"))?)? {
            Node::Object(body) => Ok(body),
            _ => Err("must be a JSON object".into()),
        }
    }
}

impl BodyTemplate {
    pub fn uses_field(&self, field: Field) -> bool {
        self.0.iter().any(|member| member.node.uses_field(field))
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.0.iter().any(|member| member.name.eq_ignore_ascii_case(name.trim()))
    }

    /// Serializes the body. Omits members whose placeholder has no value, and appends `extra_members`.
    pub fn render<'a>(
        &'a self,
        resolve_field: &impl Fn(Field) -> Option<FieldValue<'a>>,
        extra_members: impl Iterator<Item = (&'a String, &'a Value)>,
    ) -> Vec<u8> {
        let extra_members = extra_members.map(|(name, value)| (name.as_str(), RenderedValue::Literal(value)));
        let mut output = Vec::with_capacity(256);
        serde_json::Serializer::new(&mut output)
            .collect_map(self.render_members(resolve_field).chain(extra_members))
            .expect("serializing JSON with string keys to memory cannot fail");
        output
    }

    fn render_members<'a>(
        &'a self,
        resolve_field: &impl Fn(Field) -> Option<FieldValue<'a>>,
    ) -> impl Iterator<Item = (&'a str, RenderedValue<'a>)> {
        self.0.iter().filter_map(move |Member { name, node }| Some((name.as_str(), node.render(resolve_field)?)))
    }
}

impl Node {
    fn new(value: Value) -> Result<Self, String> {
        Ok(match value {
            Value::String(text) if text.contains('{') => match split_placeholders(&text)?[..] {
                [("", Some(name)), ("", None)] => Self::Placeholder(Field::from_name(name)?),
                _ => return Err(format!("has \"{text}\", but a placeholder must be a whole value")),
            },
            Value::Array(items) => Self::Array(items.into_iter().map(Self::new).collect::<Result<_, _>>()?),
            Value::Object(members) => {
                let parse_member = |(name, value)| Ok(Member { name, node: Self::new(value)? });
                Self::Object(BodyTemplate(members.into_iter().map(parse_member).collect::<Result<_, String>>()?))
            }
            literal => Self::Literal(literal),
        })
    }

    fn uses_field(&self, field: Field) -> bool {
        match self {
            Self::Literal(_) => false,
            Self::Placeholder(used) => *used == field,
            Self::Array(items) => items.iter().any(|item| item.uses_field(field)),
            Self::Object(body) => body.uses_field(field),
        }
    }

    /// Returns `None` for a placeholder without a value, and for an object that contains only such placeholders.
    fn render<'a>(&'a self, resolve_field: &impl Fn(Field) -> Option<FieldValue<'a>>) -> Option<RenderedValue<'a>> {
        match self {
            Self::Literal(value) => Some(RenderedValue::Literal(value)),
            Self::Placeholder(field) => resolve_field(*field).map(RenderedValue::Field),
            Self::Array(items) => {
                Some(RenderedValue::Array(items.iter().filter_map(|item| item.render(resolve_field)).collect()))
            }
            Self::Object(body) => {
                let members: Vec<_> = body.render_members(resolve_field).collect();
                (body.0.is_empty() || !members.is_empty()).then_some(RenderedValue::Object(members))
            }
        }
    }
}

/// A template node with its placeholders resolved.
enum RenderedValue<'a> {
    Literal(&'a Value),
    Field(FieldValue<'a>),
    Array(Vec<Self>),
    Object(Vec<(&'a str, Self)>),
}

impl Serialize for RenderedValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Literal(value) => value.serialize(serializer),
            Self::Field(value) => value.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(members) => serializer.collect_map(members.iter().map(|(name, value)| (name, value))),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::connectors::http_message::BaseUrl;

    /// Stored digests cover these bytes: member order, omitted members and the digits of a decimal.
    #[test]
    fn body_serialization_is_stable() {
        let template = r#"{"z": "{amount}", "list": ["{customer}", 1.5, {"id": "{customer}"}, "{key}"], "empty": {},
            "omitted": {"inner": {"id": "{customer}"}}, "none": ["{customer}"], "flag": "{capture}", "null": null}"#;
        let body = BodyTemplate::try_from(template.to_owned()).unwrap();
        let resolve_field = |field| match field {
            Field::Amount => Some(FieldValue::Decimal(RawValue::from_string("1.250".into()).unwrap())),
            Field::Key => Some(FieldValue::Text("a\"b".into())),
            Field::Capture => Some(FieldValue::Boolean(true)),
            _ => None,
        };
        let options = json!({"a": [1]});
        let output = body.render(&resolve_field, options.as_object().unwrap().iter());
        let expected = r#"{"empty":{},"flag":true,"list":[1.5,"a\"b"],"none":[],"null":null,"z":1.250,"a":[1]}"#;
        assert_eq!(String::from_utf8(output).unwrap(), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn any_template_is_rejected_or_renders_valid_output(text in r#"(\{|\}|"|/|:|,|\[|\]|~|\{key\}|\{customer\}|\PC){0,12}"#) {
            let resolve_field = |_| None;
            if let Ok(Ok(path)) = PathTemplate::try_from(format!("/{text}")).map(|path| path.render(&resolve_field)) {
                let base_url = BaseUrl::new(&"https://vendor.example".parse().unwrap());
                let url = base_url.join_path(&path);
                prop_assert_eq!(url.host_str(), Some("vendor.example"));
            }
            for template in [text.clone(), json!({"a": text, "b": [text, "{key}"], "c": {"d": "{key}"}}).to_string()] {
                if let Ok(body) = BodyTemplate::try_from(template) {
                    let output = body.render(&|_| None, std::iter::empty());
                    prop_assert!(serde_json::from_slice::<Value>(&output).is_ok());
                }
            }
        }
    }
}
