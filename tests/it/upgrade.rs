//! Upgrades a database written by a released binary, reads all its objects, and completes its pending operations.
//!
//! `tests/fixtures/upgrade/generate.py` writes the fixture. Every expected id and vendor key in it is a literal that
//! the released binary produced. This test uses only the binary and its API, so it does not depend on the schema.

mod mock;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{Client, ReceivedRequest, Replica, TestApp, TestResponse, get_id, wait_until};
use mock::{VendorRequest, start_mock};

const CLOCK_SQL: &str = include_str!("../fixtures/upgrade/clock.sql");
const DATABASE_SQL: &str = include_str!("../fixtures/upgrade/0.1.0/database.sql");
const SCENARIO_JSON: &str = include_str!("../fixtures/upgrade/0.1.0/scenario.json");
const SNAPSHOT_JSON: &str = include_str!("../fixtures/upgrade/0.1.0/snapshot.json");

/// Fields whose values are generated prose or depend on the time of the read.
const VOLATILE_FIELDS: [&str; 3] = ["next_step", "detail", "age_seconds"];
const SETTLE_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Deserialize)]
struct Scenario {
    upgrade_time: String,
    mock_url: String,
    settings: BTreeMap<String, Value>,
    /// API keys by owner name.
    keys: BTreeMap<String, String>,
    session_cookie: String,
    /// The secrets that must sign a delivery, by endpoint name.
    webhook_secrets: BTreeMap<String, Vec<String>>,
    /// The requests that created the operations in the dump.
    creations: Vec<ApiRequest>,
    /// The vendor's state at the dump, by idempotency key.
    vendor_requests: BTreeMap<String, VendorRequest>,
    /// The requests to send after the upgrade. The `final_` fields are their results under the released binary.
    steps: Vec<ApiRequest>,
    final_operations: Value,
    final_exceptions: Value,
    final_vendor_requests: BTreeMap<String, VendorRequest>,
}

#[derive(Deserialize)]
struct ApiRequest {
    caller: String,
    path: String,
    /// The idempotency key. Empty if the route takes none.
    key: String,
    body: Value,
    id: Option<String>,
}

#[derive(Deserialize)]
struct SnapshotList {
    caller: String,
    path: String,
    data: Value,
}

impl Scenario {
    fn create_client(&self, replica: &Replica, caller: &str) -> Client {
        replica.app.with_key(&self.keys[caller])
    }

    async fn send_request(&self, replica: &Replica, request: &ApiRequest) -> TestResponse {
        let client = self.create_client(replica, &request.caller);
        match request.key.as_str() {
            "" => client.post(&request.path, request.body.clone()).await,
            key => TestResponse::fetch(client.build_create_request(&request.path, key, &request.body)).await,
        }
    }
}

#[tokio::test]
async fn release_0_1_0_is_upgraded_and_pending_operations_complete_with_the_same_keys() {
    let scenario: Scenario = serde_json::from_str(SCENARIO_JSON).unwrap();
    let mut test_app = TestApp::new().await;
    load_database(&test_app, &scenario.upgrade_time);
    for (name, value) in &scenario.settings {
        test_app.set(name, value.clone());
    }
    test_app.run_command(&["migrate"]);

    // Without a worker, the stored objects do not change while they are read.
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    assert_snapshot_unchanged(&scenario, &replica).await;
    assert_credentials_unchanged(&scenario, &replica).await;
    assert_requests_replay(&scenario, &replica).await;
    replica.stop().await;

    let mock = start_mock(&scenario.mock_url, scenario.vendor_requests.clone()).await;
    let replica = test_app.start_replica().await;
    for step in &scenario.steps {
        let response = scenario.send_request(&replica, step).await;
        assert!(matches!(response.status, 200 | 201), "{}: {}", step.path, response.text);
    }
    let operator = scenario.create_client(&replica, "ops");
    wait_for_objects(&operator, &["payments", "refunds", "captures", "cancels"], &scenario.final_operations).await;
    wait_for_objects(&operator, &["exceptions"], &scenario.final_exceptions).await;
    wait_until("all alerts are resolved", async || operator.list("/v1/alerts?status=open").await.is_empty()).await;

    // `failing` gets one stored retry and 2 new captures, and each of the other two gets 2 new refunds.
    let expected_counts = [("failing", 3), ("overlapping", 2), ("retired", 2), ("operators", 2)];
    for (name, expected_count) in expected_counts {
        let count_deliveries = || mock.lock().unwrap().deliveries.iter().filter(|(other, _)| other == name).count();
        wait_until(&format!("{name} has {expected_count} deliveries"), async || count_deliveries() >= expected_count)
            .await;
    }

    let state = mock.lock().unwrap();
    assert!(state.reused_keys.is_empty(), "keys that were sent with different bytes: {:?}", state.reused_keys);
    assert_eq!(summarize_requests(&state.requests), summarize_requests(&scenario.final_vendor_requests));
    for (name, delivery) in &state.deliveries {
        assert_eq!(delivery.headers["x-api-key"], format!("header-{name}"));
        assert_signed(delivery, &scenario.webhook_secrets[name]);
    }
}

/// Replaces the database's contents with the dump, and sets its clock to `start_time`.
fn load_database(test_app: &TestApp, start_time: &str) {
    let reset_sql = "DROP SCHEMA public CASCADE; CREATE SCHEMA public;";
    // Two connections, because the `search_path` that `CLOCK_SQL` sets applies only to new ones.
    for script in [&format!("{reset_sql}\n{CLOCK_SQL}"), DATABASE_SQL] {
        let mut command = test_app.server.postgres.build_command("psql");
        command.args([
            "-Xq",
            "-d",
            &test_app.database,
            "-v",
            "ON_ERROR_STOP=1",
            "-v",
            &format!("start_time={start_time}"),
        ]);
        command.env("PGOPTIONS", "-c client_min_messages=warning");
        let mut psql = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        psql.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        assert!(psql.wait().unwrap().success(), "psql failed to load the fixture");
    }
}

async fn assert_snapshot_unchanged(scenario: &Scenario, replica: &Replica) {
    let mut differences = Vec::new();
    for SnapshotList { caller, path, data } in serde_json::from_str::<Vec<SnapshotList>>(SNAPSHOT_JSON).unwrap() {
        let client = scenario.create_client(replica, &caller);
        let actual = match path.starts_with("/v1/export") {
            true => parse_csv(&client.get(&path).await.text),
            false => client.list(&path).await.into(),
        };
        differences.extend(find_differences(&data, &actual, &path));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

async fn assert_credentials_unchanged(scenario: &Scenario, replica: &Replica) {
    scenario.create_client(replica, "revoked").get("/v1/payments").await.assert_error(401, "unauthorized");
    let viewer = scenario.create_client(replica, "viewer");
    viewer.post("/v1/vendors/acme/pause", json!({})).await.assert_error(403, "forbidden");
    let vendors = viewer.get("/v1/vendors").await.expect_status(200);
    let paused_vendors = vendors["data"].as_array().unwrap().iter().filter(|vendor| vendor["paused"] == true);
    assert_eq!(paused_vendors.map(|vendor| &vendor["name"]).collect::<Vec<_>>(), ["paused"]);
    let page =
        TestResponse::fetch(viewer.build_request(Method::GET, "/console").header("cookie", &scenario.session_cookie))
            .await;
    assert_eq!(page.status, 200, "the console session was lost");
}

/// Includes requests whose card numbers the released binary stored unmasked.
async fn assert_requests_replay(scenario: &Scenario, replica: &Replica) {
    for creation in &scenario.creations {
        let response = scenario.send_request(replica, creation).await;
        assert_eq!((response.status, response.json["id"].as_str()), (200, creation.id.as_deref()), "{}", response.text);
    }
    let app = scenario.create_client(replica, "shop");
    TestResponse::fetch(app.build_payment_request("paid", json!({}))).await.assert_error(422, "idempotency_key_reused");
    for reference in ["order-1", "order-3"] {
        TestResponse::fetch(app.build_payment_request("duplicate", json!({"reference": reference})))
            .await
            .assert_error(409, "duplicate_reference");
    }
}

/// Polls until `collections` contain exactly the ids in `expected`, with its field values.
async fn wait_for_objects(operator: &Client, collections: &[&str], expected: &Value) {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    loop {
        let mut actual = serde_json::Map::new();
        for collection in collections {
            let objects = operator.list(&format!("/v1/{collection}")).await;
            actual.extend(objects.into_iter().map(|object| (get_id(&object), object)));
        }
        let unexpected_ids = actual.keys().filter(|id| expected.get(id).is_none());
        let mut differences: Vec<_> = unexpected_ids.map(|id| format!("{id} is unexpected")).collect();
        differences.extend(find_differences(expected, &actual.into(), ""));
        if differences.is_empty() {
            return;
        }
        assert!(Instant::now() < deadline, "after {SETTLE_TIMEOUT:?}: {differences:#?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Lists each value of `expected` that `actual` lacks or changes. `actual` may have more fields.
fn find_differences(expected: &Value, actual: &Value, path: &str) -> Vec<String> {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            let compare_field = |(name, value): (&String, &Value)| match actual.get(name) {
                None => vec![format!("{path}.{name} is missing")],
                Some(_) if VOLATILE_FIELDS.contains(&name.as_str()) => Vec::new(),
                Some(Value::String(_)) if name == "message" && value.is_string() => Vec::new(),
                Some(other) => find_differences(value, other, &format!("{path}.{name}")),
            };
            expected.iter().flat_map(compare_field).collect()
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => (0..expected.len())
            .flat_map(|index| find_differences(&expected[index], &actual[index], &format!("{path}[{index}]")))
            .collect(),
        _ if expected == actual => Vec::new(),
        _ => vec![format!("{path}: expected {:.200}, got {:.200}", expected.to_string(), actual.to_string())],
    }
}

fn parse_csv(text: &str) -> Value {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    reader.deserialize::<BTreeMap<String, String>>().map(|row| json!(row.unwrap())).collect()
}

/// Returns the identifying fields of each vendor request, by vendor key. A first send may have new body fields.
fn summarize_requests(requests: &BTreeMap<String, VendorRequest>) -> BTreeMap<&String, Value> {
    let summarize = |request: &VendorRequest| {
        let body: Value = serde_json::from_str(&request.body).unwrap();
        let fields = ["operation_id", "amount", "currency", "payment_method", "charge"].map(|name| &body[name]);
        json!([request.path, request.is_executed, fields])
    };
    requests.iter().map(|(key, request)| (key, summarize(request))).collect()
}

/// `Webhook::verify` would reject the shifted timestamp, so this compares signatures.
fn assert_signed(delivery: &ReceivedRequest, secrets: &[String]) {
    let get_header = |name: &str| delivery.headers[name].to_str().unwrap();
    let timestamp = get_header("webhook-timestamp").parse().unwrap();
    let sign = |secret: &String| {
        standardwebhooks::Webhook::new(secret)
            .unwrap()
            .sign(get_header("webhook-id"), timestamp, &delivery.body)
            .unwrap()
    };
    let mut expected: Vec<_> = secrets.iter().map(sign).collect();
    let mut actual: Vec<_> = get_header("webhook-signature").split(' ').collect();
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected);
}
