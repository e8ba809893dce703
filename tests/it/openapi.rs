//! Checks the OpenAPI document against the code and the running service.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::browser::Browser;
use crate::harness::{TestApp, TestResponse, get_id, poll_until};

fn parse_openapi_document() -> Value {
    yaml_serde::from_str(payonce::api::get_description()).unwrap()
}

fn iterate_fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Returns all objects in `value`, recursively.
fn collect_objects(value: &Value) -> Vec<&Value> {
    let children = iterate_fields(value).map(|(_, field)| field).chain(value.as_array().into_iter().flatten());
    children.flat_map(collect_objects).chain(value.is_object().then_some(value)).collect()
}

fn resolve_reference<'a>(api: &'a Value, reference: &Value) -> &'a Value {
    let target = reference["$ref"].as_str().and_then(|target| api.pointer(target.strip_prefix('#')?));
    target.unwrap_or_else(|| panic!("cannot resolve {reference}"))
}

#[test]
fn committed_openapi_file_matches_the_generated_document() {
    let committed = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/openapi.yaml")).unwrap();
    assert!(committed == payonce::api::get_description(), "openapi.yaml is stale: run `make openapi`");
}

#[test]
fn every_reference_resolves_and_every_error_code_has_an_example() {
    let api = parse_openapi_document();
    for reference in collect_objects(&api).into_iter().filter(|object| object.get("$ref").is_some()) {
        assert!(resolve_reference(&api, reference).is_object());
    }
    let codes = api["components"]["schemas"]["ErrorCode"]["enum"].as_array().unwrap();
    // No documented route returns `method_not_allowed`.
    for code in codes.iter().filter(|code| *code != "method_not_allowed") {
        assert_eq!(api["components"]["examples"][code.as_str().unwrap()]["value"]["code"], *code);
    }
}

#[test]
fn every_example_validates_against_its_schema() {
    let components = &parse_openapi_document()["components"];
    let schema_examples =
        iterate_fields(&components["schemas"]).filter_map(|(name, schema)| Some((&**name, schema.get("example")?)));
    let error_examples = iterate_fields(&components["examples"]).map(|(_, example)| ("Problem", &example["value"]));
    for (name, example) in schema_examples.chain(error_examples) {
        let schema = json!({"$ref": format!("#/components/schemas/{name}"), "components": components});
        jsonschema::validate(&schema, example).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

#[tokio::test]
async fn each_route_accepts_only_its_documented_roles_and_returns_only_documented_errors() {
    let (api, test_app) = (parse_openapi_document(), TestApp::new().await);
    let replica = test_app.start_replica().await;
    let (viewer, invalid_client) =
        (replica.app.with_key(&test_app.create_key("viewer", "audit")), replica.app.with_key("wrong"));
    let callers =
        [("app", &replica.app), ("operator", &replica.ops), ("viewer", &viewer), ("invalid", &invalid_client)];
    for (path, item) in iterate_fields(&api["paths"]) {
        for (method, operation) in iterate_fields(item).filter(|(name, _)| *name != "parameters") {
            let security = operation["security"].as_array().unwrap();
            for (role, client) in callers {
                let method: Method = method.to_uppercase().parse().unwrap();
                let context = format!("{method} {path} as {role}");
                let response = TestResponse::fetch(client.build_request(method, &path.replace(['{', '}'], ""))).await;
                let is_allowed = security.contains(&json!({})) || security.contains(&json!({"api_key": [role]}));
                assert_eq!(![401, 403].contains(&response.status), is_allowed, "{context}: {}", response.text);

                let response_spec = &operation["responses"][response.status.to_string()];
                assert!(response_spec.is_object(), "{context}: {} is not documented", response.status);
                if let Some(code) = response.json["code"].as_str() {
                    let examples =
                        &resolve_reference(&api, response_spec)["content"]["application/problem+json"]["examples"];
                    assert!(examples.get(code).is_some(), "{context}: {code} is not listed");
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn swagger_ui_creates_a_payment_without_network_access() {
    let test_app = TestApp::new().await;
    let (replica, browser) = (test_app.start_replica().await, Browser::start().await);
    browser.open(&format!("{}/docs", replica.url)).await;
    browser.click(".auth-wrapper .authorize").await;
    browser.type_into(".auth-container input", &replica.app.key).await;
    browser.click(".auth-btn-wrapper .authorize").await;
    browser.click(".auth-btn-wrapper .btn-done").await;
    for control in [".opblock-summary-control", ".try-out__btn", ".execute"] {
        browser.click(&format!("#operations-Payments-create_payment {control}")).await;
    }

    let payment = poll_until("the payment is created", async || replica.app.list("/v1/payments").await.pop()).await;
    browser.wait_for_text(&get_id(&payment)).await;
    replica.app.wait_for_final_status(&get_id(&payment), "succeeded").await;
    test_app.assert_ledger_entry_count("tok_ok", 1);
    // DNS resolution is disabled in the browser, so any request to another host would log an error.
    assert_eq!(browser.take_errors().await, json!([]));
}
