//! Client generators create one type per schema, so each schema name must be unambiguous without its Rust module.

use std::collections::BTreeMap;

use yaml_serde::Value;

use super::{build_reference, iter_fields, to_yaml};

/// The prefix of utoipa's schema name for `List<T>`.
const LIST_PREFIX: &str = "List_";

pub fn normalize_schemas(document: &mut Value) {
    let mut schemas = BTreeMap::new();
    for (name, schema) in iter_fields(&mut document["components"]["schemas"]) {
        // utoipa inlines the item's schema in the list, which would generate a duplicate type.
        if let Some(item) = name.strip_prefix(LIST_PREFIX) {
            schema["properties"]["data"]["items"] = build_reference("schemas", item);
        }
        schemas.insert(get_public_name(name), std::mem::take(schema));
    }
    document["components"]["schemas"] = to_yaml(schemas);
    rename_references(document);
}

fn get_public_name(name: &str) -> String {
    match name {
        "Kind" | "Status" => format!("Operation{name}"),
        "Outcome" | "Step" => format!("Attempt{name}"),
        "Reason" | "Resolution" | "Note" | "Assignment" | "Dismissal" => format!("Exception{name}"),
        "Advice" => "FailureAdvice".into(),
        "Time" => "Timestamp".into(),
        _ => name.strip_prefix(LIST_PREFIX).map_or(name.into(), |item| format!("{item}List")),
    }
}

fn rename_references(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Some(name) = text.strip_prefix("#/components/schemas/") {
                *text = format!("#/components/schemas/{}", get_public_name(name));
            }
        }
        Value::Sequence(items) => items.iter_mut().for_each(rename_references),
        other => iter_fields(other).for_each(|(_, field)| rename_references(field)),
    }
}
