//! Forms and queries with brackets for nesting, such as `metadata[ref]=x`.

use serde_json::{Value, json};

/// Parses `encoded` into nested objects with string leaves. An array becomes an object keyed by index.
pub fn parse(encoded: &[u8]) -> Value {
    let mut form = json!({});
    for (name, text) in url::form_urlencoded::parse(encoded) {
        let mut node = &mut form;
        for part in name.split('[').map(|part| part.trim_end_matches(']')) {
            if !node.is_object() {
                *node = json!({});
            }
            let index = node.as_object().map_or(0, |fields| fields.len()).to_string();
            node = &mut node[if part.is_empty() { index.as_str() } else { part }];
        }
        *node = text.into();
    }
    form
}

/// Converts the strings in `value` to the types in `schema`. An unconvertible string is kept for the validator to
/// report.
pub fn coerce_types(value: &Value, schema: &Value) -> Value {
    try_coerce(value, schema).unwrap_or_else(|| value.clone())
}

fn try_coerce(value: &Value, schema: &Value) -> Option<Value> {
    if let Some(alternatives) = schema["anyOf"].as_array() {
        return alternatives.iter().find_map(|alternative| try_coerce(value, alternative));
    }
    match (value, schema["type"].as_str()?) {
        (Value::String(text), "integer") => text.parse::<i64>().ok().map(Value::from),
        (Value::String(text), "number") => text.parse::<f64>().ok().map(Value::from),
        (Value::String(text), "boolean") => text.parse::<bool>().ok().map(Value::from),
        (Value::Object(items), "array") => {
            Some(items.values().map(|item| coerce_types(item, &schema["items"])).collect())
        }
        (Value::Object(fields), "object") => Some(
            fields
                .iter()
                .map(|(name, field)| (name.clone(), coerce_types(field, &schema["properties"][name])))
                .collect(),
        ),
        _ => None,
    }
}
