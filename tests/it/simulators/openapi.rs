//! Validates a simulator's traffic against its vendor's OpenAPI document.
//!
//! Traffic is recorded and validated on demand, so that compiling a schema never delays a response.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use jsonschema::{Draft, Validator};
use serde_json::{Map, Value, json};

use super::form;
use super::protocol::{ApiResponse, Request, WebhookEvent};

/// Cache keyed by file name. Each document is read, and each of its schemas compiled, once per process.
static SPEC_CACHE: LazyLock<Mutex<HashMap<&str, Spec>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Default)]
pub struct RecordedTraffic {
    pub requests: Vec<Request>,
    pub responses: Vec<(Request, ApiResponse)>,
    pub events: Vec<WebhookEvent>,
}

/// A vendor's OpenAPI files in the directory that `PAYONCE_VENDOR_SPECS` names.
pub struct SpecSource {
    pub api: &'static str,
    pub webhooks: &'static str,
    /// The path prefix that the document includes in its server URL and omits from its paths.
    pub base_path: &'static str,
    /// The path prefix of customer-facing pages, which are not part of the API.
    pub customer_page_prefix: Option<&'static str>,
    /// Whether to report undeclared fields even though the document allows additional properties.
    pub deny_unknown_fields: bool,
}

impl SpecSource {
    pub fn find_violations(&self, traffic: &RecordedTraffic) -> Vec<String> {
        let Some(directory) = std::env::var_os("PAYONCE_VENDOR_SPECS").filter(|directory| !directory.is_empty()) else {
            return Vec::new();
        };
        let load_spec = |file| {
            let path = Path::new(&directory).join(file);
            let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
            Spec::new(serde_json::from_slice(&bytes).expect("the OpenAPI document is valid JSON"), self)
        };
        let is_api_request = |request: &Request| {
            self.customer_page_prefix.is_none_or(|customer_page_prefix| !request.path.starts_with(customer_page_prefix))
        };
        let mut specs = SPEC_CACHE.lock().unwrap();
        let mut violations = Vec::new();
        let api = specs.entry(self.api).or_insert_with(|| load_spec(self.api));
        for request in traffic.requests.iter().filter(|request| is_api_request(request)) {
            violations.extend(api.validate_request(request));
        }
        for (request, response) in traffic.responses.iter().filter(|(request, _)| is_api_request(request)) {
            violations.extend(api.validate_response(request, response));
        }
        let webhooks = specs.entry(self.webhooks).or_insert_with(|| load_spec(self.webhooks));
        for WebhookEvent { name, body, schema_pointers: (part, schema) } in &traffic.events {
            let schema = webhooks.document.pointer(schema).unwrap_or(&Value::Bool(false)).clone();
            let part = body.pointer(part).unwrap_or(&Value::Null);
            violations.extend(webhooks.validate_value(&format!("webhook {name}"), &schema, part));
        }
        violations
    }
}

struct Spec {
    document: Value,
    base_path: &'static str,
    /// Keyed by the serialized schema.
    validators: HashMap<String, Validator>,
}

impl Spec {
    fn new(mut document: Value, source: &SpecSource) -> Self {
        to_json_schema(&mut document, source.deny_unknown_fields);
        Self { document, base_path: source.base_path, validators: HashMap::new() }
    }

    fn find_operation(&self, request: &Request) -> Option<&Value> {
        let path = request.path.strip_prefix(self.base_path)?;
        let matches_template = |template: &str| {
            template.split('/').count() == path.split('/').count()
                && template
                    .split('/')
                    .zip(path.split('/'))
                    .all(|(expected, actual)| expected == actual || expected.starts_with('{'))
        };
        let paths = self.document["paths"].as_object()?;
        let item = paths
            .get(path)
            .or_else(|| paths.iter().find(|(template, _)| matches_template(template)).map(|(_, item)| item));
        item?.get(request.method.to_lowercase())
    }

    fn validate_request(&mut self, request: &Request) -> Vec<String> {
        let label = format!("request {} {}", request.method, request.path);
        let Some(operation) = self.find_operation(request) else { return vec![format!("{label}: no such operation")] };
        let content = &operation["requestBody"]["content"];
        let (schema, is_text) = match content.get("application/x-www-form-urlencoded") {
            _ if request.method == "GET" => (build_query_schema(operation), true),
            Some(form) => (form["schema"].clone(), true),
            None => (content["application/json"].get("schema").cloned().unwrap_or(json!({"maxProperties": 0})), false),
        };
        let params = if is_text { form::coerce_types(&request.params, &schema) } else { request.params.clone() };
        self.validate_value(&label, &schema, &params)
    }

    fn validate_response(&mut self, request: &Request, response: &ApiResponse) -> Vec<String> {
        let Some(operation) = self.find_operation(request) else { return Vec::new() };
        let status = response.status.to_string();
        // No document lists every error status. Adyen's errors share one schema, and Square's use the success schema.
        let status_keys = [status.as_str(), "default", "500", "200"];
        let status_keys = if response.status < 300 { &status_keys[..1] } else { &status_keys[..] };
        let declared_response = status_keys.iter().find_map(|name| operation["responses"].get(name));
        let schema = declared_response
            .map_or(json!(false), |declared| declared["content"]["application/json"]["schema"].clone());
        self.validate_value(&format!("reply {status} to {} {}", request.method, request.path), &schema, &response.body)
    }

    fn validate_value(&mut self, label: &str, schema: &Value, value: &Value) -> Vec<String> {
        let validator = self.validators.entry(schema.to_string()).or_insert_with(|| {
            let root = json!({"allOf": [schema], "components": {"schemas": self.document["components"]["schemas"]}});
            let options = jsonschema::options().with_draft(Draft::Draft202012).should_validate_formats(true);
            options.build(&root).unwrap_or_else(|error| panic!("the schema for {label} is invalid: {error}"))
        });
        validator.iter_errors(value).map(|error| format!("{label}: at '{}': {error}", error.instance_path())).collect()
    }
}

fn build_query_schema(operation: &Value) -> Value {
    let parameters =
        operation["parameters"].as_array().into_iter().flatten().filter(|parameter| parameter["in"] == "query");
    let required: Vec<_> = parameters
        .clone()
        .filter(|parameter| parameter["required"] == true)
        .map(|parameter| &parameter["name"])
        .collect();
    let properties: Map<_, _> = parameters
        .filter_map(|parameter| Some((parameter["name"].as_str()?.to_owned(), parameter["schema"].clone())))
        .collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// Rewrites OpenAPI 3.0's `nullable`, which JSON Schema lacks.
fn to_json_schema(node: &mut Value, deny_unknown_fields: bool) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(|item| to_json_schema(item, deny_unknown_fields)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| to_json_schema(field, deny_unknown_fields));
            if deny_unknown_fields && fields.contains_key("properties") {
                fields.entry("additionalProperties").or_insert(false.into());
            }
            if fields.remove("nullable") == Some(true.into()) {
                *node = json!({"anyOf": [node.take(), {"type": "null"}]});
            }
        }
        _ => {}
    }
}

#[test]
fn schema_violations_are_reported() {
    let body = json!({"type": "object", "required": ["amount"], "properties": {
        "amount": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": "boolean"}},
    }});
    let document = json!({
        "paths": {"/items/{id}": {"post": {
            "requestBody": {"content": {"application/x-www-form-urlencoded": {"schema": body}}},
            "responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/note"}}}}},
        }}},
        "components": {"schemas": {"note": {"type": "string", "nullable": true}}},
    });
    let source =
        SpecSource { api: "", webhooks: "", base_path: "/v1", customer_page_prefix: None, deny_unknown_fields: true };
    let mut spec = Spec::new(document, &source);
    let build_request = |path: &str, body: &str| Request {
        origin: String::new(),
        method: "POST".into(),
        path: path.into(),
        headers: Default::default(),
        params: form::parse(body.as_bytes()),
    };

    let valid_request = build_request("/v1/items/7", "amount=5&tags[]=true&tags[]=false");
    assert_eq!(spec.validate_request(&valid_request), [""; 0]);
    for (path, body) in [("/v1/items/7", "amount=5.5"), ("/v1/items/7", "amount=5&tag=x"), ("/v1/other", "")] {
        assert_eq!(spec.validate_request(&build_request(path, body)).len(), 1, "{path} {body}");
    }
    for (status, body, violation_count) in [(200, json!(null), 0), (200, json!(1), 1), (201, json!("note"), 1)] {
        assert_eq!(spec.validate_response(&valid_request, &ApiResponse::new(status, body)).len(), violation_count);
    }
}
