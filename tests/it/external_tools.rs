//! Tests with external tools: generated clients, a fuzzer, and the examples in the integration guide.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::harness::{Client, Replica, TestApp, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SEED: &str = "20270131";

fn resolve_repository_path(path: &str) -> PathBuf {
    Path::new(ROOT).join(path)
}

fn read_path_variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set")).into()
}

/// A `TestApp` that allows webhooks to loopback addresses, and its replica.
struct ToolFixture {
    replica: Replica,
    test_app: TestApp,
}

impl ToolFixture {
    async fn new() -> Self {
        let mut test_app = TestApp::new().await;
        test_app.set("webhooks.allow_networks", ["127.0.0.1/32"].as_slice());
        Self { replica: test_app.start_replica().await, test_app }
    }

    /// Builds a command that runs `program` in the test directory, with `PAYONCE_URL` and `PAYONCE_KEY` set.
    fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.test_app.dir).kill_on_drop(true);
        command.env("PAYONCE_URL", &self.replica.url).env("PAYONCE_KEY", &self.replica.app.key);
        command
            .env("no_proxy", "127.0.0.1")
            .env("PYTHONPATH", self.test_app.dir.path())
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    fn build_python_command(&self, first_argument: impl AsRef<OsStr>) -> Command {
        let mut python = self.build_command(read_path_variable("PAYONCE_PYTHON"));
        python.arg(first_argument);
        python
    }

    #[track_caller]
    fn assert_paid_and_refunded(&self, card: &str) {
        let amounts: Vec<_> =
            self.test_app.sandbox.entries(card).iter().map(|entry| json!(entry)["amount"].clone()).collect();
        assert_eq!(amounts, [1999, 500]);
        self.test_app.assert_ledger_entry_count(card, 2);
    }
}

/// Runs `command`, asserts success, and returns its stdout.
async fn run_command(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{:?}\n{stdout}\n{stderr}", command.as_std().get_args());
    stdout.trim().into()
}

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn generated_python_client_creates_a_payment_and_a_refund() {
    let fixture = ToolFixture::new().await;
    std::fs::write(fixture.test_app.dir.path().join("generator.yaml"), "post_hooks: []").unwrap();
    let generator_args = "openapi_python_client generate --meta none --config generator.yaml --fail-on-warning --path";
    run_command(
        fixture.build_python_command("-m").args(generator_args.split(' ')).arg(resolve_repository_path("openapi.yaml")),
    )
    .await;
    run_command(&mut fixture.build_python_command(resolve_repository_path("tests/outside/python_client.py"))).await;
    fixture.assert_paid_and_refunded("card_python");
}

#[tokio::test]
#[ignore = "needs PAYONCE_NODE_MODULES, installed from tests/outside/package.json"]
async fn generated_typescript_client_creates_a_payment_and_a_refund() {
    let (fixture, modules) = (ToolFixture::new().await, read_path_variable("PAYONCE_NODE_MODULES"));
    let dir = fixture.test_app.dir.path();
    std::os::unix::fs::symlink(&modules, dir.join("node_modules")).unwrap();
    std::fs::copy(resolve_repository_path("tests/outside/typescript_client.mts"), dir.join("client.mts")).unwrap();
    let build_tool_command = |path| fixture.build_command(modules.join(path));
    run_command(
        build_tool_command(".bin/openapi-typescript")
            .arg(resolve_repository_path("openapi.yaml"))
            .args(["--output", "payonce.d.mts"]),
    )
    .await;
    let tsc_args = "--noEmit --strict --skipLibCheck --module nodenext --types node client.mts";
    run_command(build_tool_command("typescript-7/bin/tsc").args(tsc_args.split(' '))).await;
    run_command(fixture.build_command("node").arg("client.mts")).await;
    fixture.assert_paid_and_refunded("card_typescript");
}

async fn run_fuzzer(fixture: &ToolFixture, caller: &Client) {
    // Seeds objects for the fuzzer to discover: a succeeded payment, an authorized payment and an exception.
    let Replica { app, ops, url, .. } = &fixture.replica;
    app.wait_for_final_status(&app.create_payment("tok_ok_paid").await, "succeeded").await;
    app.create_payment_with("tok_ok_held", json!({"capture": false})).await;
    ops.wait_for_exception(&app.create_payment("tok_wrong_amount").await, "mismatch").await;

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let receiver = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || ())).into_future());

    println!("seed {SEED}");
    let mut fuzzer = fixture.build_python_command("-m");
    fuzzer.args(["schemathesis.cli", "--config-file"]).arg(resolve_repository_path("tests/outside/schemathesis.toml"));
    fuzzer.arg("run").arg(resolve_repository_path("openapi.yaml")).args(["--url", url, "--seed", SEED]);
    fuzzer.env("SCHEMATHESIS_HOOKS", resolve_repository_path("tests/outside/schemathesis_hooks.py"));
    println!("{}", run_command(fuzzer.env("PAYONCE_KEY", &caller.key).env("RECEIVER_URL", &receiver)).await);

    assert!(caller.list("/v1/webhook-endpoints").await.iter().all(|endpoint| endpoint["url"] == receiver));
    // The fuzzer imports ids that the sandbox never issued, and the sandbox flags each refund of one.
    let imported_refund_count = "SELECT count(*) FROM operations refund JOIN operations payment ON payment.id = refund.payment_id
                                 WHERE payment.source = 'import' AND refund.kind = 'refund' AND refund.status = 'succeeded'";
    wait_until("the only violations are refunds of imports", async || {
        fixture.test_app.sandbox.get_totals().violations.to_string() == fixture.test_app.run_sql(imported_refund_count)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn schemathesis_with_an_app_key_finds_no_undocumented_response() {
    let fixture = ToolFixture::new().await;
    run_fuzzer(&fixture, &fixture.replica.app).await;
}

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn schemathesis_with_an_operator_key_finds_no_undocumented_response() {
    let fixture = ToolFixture::new().await;
    run_fuzzer(&fixture, &fixture.replica.ops).await;
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn curl_example_is_idempotent() {
    let fixture = ToolFixture::new().await;
    for _ in 0..2 {
        let stdout = run_command(
            fixture.build_command(resolve_repository_path("examples/pay-and-refund.sh")).args(["order-1", "card_curl"]),
        )
        .await;
        assert_eq!(stdout, "payment succeeded\nrefund succeeded");
    }
    fixture.assert_paid_and_refunded("card_curl");
}

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn checkout_example_uses_a_new_idempotency_key_only_after_a_failure() {
    let fixture = ToolFixture::new().await;
    let build_checkout = |order: &str, card: &str| {
        let mut python = fixture.build_python_command(resolve_repository_path("examples/checkout.py"));
        python.args([order, "1999", card]);
        python
    };
    assert_eq!(run_command(&mut build_checkout("order-1", "tok_decline")).await, "failed");
    assert_eq!(run_command(&mut build_checkout("order-1", "tok_drop")).await, "succeeded");
    assert_eq!(run_command(&mut build_checkout("order-1", "card_again")).await, "succeeded");

    // The merchant process is killed before it receives the response, and the customer retries with another card.
    fixture.test_app.set_script("card_slow", &["ok+hold"]);
    let mut merchant_process = build_checkout("order-2", "card_slow").spawn().unwrap();
    wait_until("the vendor has charged", async || !fixture.test_app.sandbox.entries("card_slow").is_empty()).await;
    merchant_process.kill().await.unwrap();
    fixture.test_app.sandbox.release_calls("card_slow");
    assert_eq!(run_command(&mut build_checkout("order-2", "card_again")).await, "succeeded");

    for (card, expected_count) in [("tok_decline", 0), ("tok_drop", 1), ("card_slow", 1), ("card_again", 0)] {
        fixture.test_app.assert_ledger_entry_count(card, expected_count);
    }
}

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn receiver_example_verifies_and_deduplicates_events_and_keeps_the_latest_version() {
    let fixture = ToolFixture::new().await;
    let app = &fixture.replica.app;
    let secret_file = fixture.test_app.dir.path().join("webhook.secret");
    let mut receiver = fixture.build_python_command(resolve_repository_path("examples/receiver.py"));
    let mut receiver = receiver.arg("0").arg(&secret_file).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout_lines = BufReader::new(receiver.stdout.take().unwrap()).lines();
    let mut read_line = async || stdout_lines.next_line().await.unwrap().expect("the receiver has exited");
    let url = read_line().await;
    let endpoint = app.post("/v1/webhook-endpoints", json!({"url": url})).await.expect_status(201);
    let secret = endpoint["secret"].as_str().unwrap();
    std::fs::write(secret_file, secret).unwrap();

    let payment = app.create_payment("card_hooked").await;
    assert_eq!(read_line().await, format!("{payment} is succeeded"));

    let event = app.list("/v1/events").await.remove(0);
    let deliver_event = async |event: &serde_json::Value, body_suffix: &str| {
        let (id, body, now) =
            (event["id"].as_str().unwrap(), event.to_string(), time::UtcDateTime::now().unix_timestamp());
        let signature = standardwebhooks::Webhook::new(secret).unwrap().sign(id, now, body.as_bytes()).unwrap();
        let request = Client::new(&url, "").build_request(reqwest::Method::POST, "").body(body + body_suffix);
        let request = request.header("webhook-id", id).header("webhook-timestamp", now);
        request.header("webhook-signature", signature).send().await.unwrap().status()
    };
    assert_eq!(deliver_event(&event, " ").await, 400);
    assert_eq!(deliver_event(&event, "").await, 204);
    assert!(read_line().await.ends_with("was seen before"));
    let stale_event = json!({"id": "evt_1", "data": {"id": payment, "status": "unknown", "version": 1}});
    assert_eq!(deliver_event(&stale_event, "").await, 204);
    assert_eq!(read_line().await, format!("{payment} is succeeded"));
}
