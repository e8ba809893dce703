//! A vendor outage opens one alert and fails no payment. Also tests fallbacks, vendor pause, rate limits and
//! priorities.

use std::time::Duration;

use futures_util::future::join_all;
use payonce::domain::Timestamp;
use payonce::sandbox::Options;
use serde_json::{Value, json};

use crate::harness::{Client, TestApp, TestResponse, build_vendor_settings, poll_until, start_sandbox, wait_until};

async fn create_payments(app: &Client, prefix: &str, count: usize, fields: Value) -> Vec<String> {
    let cards: Vec<_> = (0..count).map(|index| format!("{prefix}{index}")).collect();
    join_all(cards.iter().map(|card| app.create_payment_with(card, fields.clone()))).await
}

async fn wait_for_open_alert(ops: &Client) -> Value {
    poll_until("an alert is open", async || ops.list("/v1/alerts?status=open").await.pop()).await
}

/// Returns a bound socket that does not listen, and its URL. The socket reserves the port, so connections are refused.
fn reserve_closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

fn format_time_from_now(seconds: u64) -> String {
    (Timestamp::from(time::OffsetDateTime::now_utc()) + Duration::from_secs(seconds)).to_string()
}

#[tokio::test]
async fn outage_opens_one_alert_limits_calls_to_probes_and_recovers_automatically() {
    let mut test_app = TestApp::new().await;
    test_app.set("retry.max_attempts", 50).sandbox.set_outage(true);
    let replicas = [test_app.start_replica().await, test_app.start_replica().await];
    let ops = &replicas[0].ops;
    let mut payments = create_payments(&replicas[0].app, "early", 15, json!({})).await;
    payments.extend(create_payments(&replicas[1].app, "other", 15, json!({})).await);
    assert_eq!(wait_for_open_alert(ops).await["kind"], "vendor_down");

    let count_probes =
        || test_app.run_sql("SELECT circuit::json #>> '{phase,open,probes}' FROM vendors").parse::<u64>().unwrap();
    let count_calls = || test_app.sandbox.get_call_counts().sends + test_app.sandbox.get_call_counts().lookups;
    wait_until("both replicas have loaded the open circuit state", async || count_probes() >= 4).await;
    let (probes_before, calls_before) = (count_probes(), count_calls());
    payments.extend(create_payments(&replicas[1].app, "late", 100, json!({})).await);
    wait_until("4 more probes are sent", async || count_probes() >= probes_before + 4).await;
    assert!(
        count_calls() - calls_before <= count_probes() - probes_before + 1,
        "expected at most one vendor call per probe"
    );
    let vendor = &ops.list("/v1/vendors").await[0];
    assert_eq!([&vendor["circuit"], &vendor["backlog"]], [&json!("open"), &json!(130)]);

    test_app.sandbox.set_outage(false);
    for payment in &payments {
        ops.wait_for_final_status(payment, "succeeded").await;
    }
    wait_until("the alert resolves", async || ops.list("/v1/alerts?status=open").await.is_empty()).await;
    let other_event_types: Vec<_> =
        ops.list_event_types().await.into_iter().filter(|event_type| !event_type.starts_with("payment.")).collect();
    assert_eq!(other_event_types, ["alert.opened", "alert.resolved"]);
    assert_eq!((test_app.sandbox.get_totals().charges.count, test_app.sandbox.get_totals().violations), (130, 0));
}

#[tokio::test]
async fn payment_specific_failures_open_no_alert() {
    let mut test_app = TestApp::new().await;
    test_app.set("retry.max_attempts", 22).set("vendors.acme.lookup", false).set_script("poison", &["500"; 50]);
    let replica = test_app.start_replica().await;
    for payment in create_payments(&replica.app, "tok_decline", 30, json!({})).await {
        replica.app.wait_for_final_status(&payment, "failed").await;
    }
    replica.ops.wait_for_exception(&replica.app.create_payment("poison").await, "retries_exhausted").await;
    assert!(replica.ops.list("/v1/alerts").await.is_empty());
    assert_eq!(test_app.list_sends("poison").len(), 22);
}

#[tokio::test]
async fn invalid_credentials_open_a_vendor_setup_alert_and_fail_no_payment() {
    let mut test_app = TestApp::new().await;
    let settings = test_app.settings.clone();
    let misconfigured = test_app.set("vendors.acme.api_key", "not-the-key-0451").start_replica().await;
    let payment = misconfigured.app.create_payment("card").await;
    assert_eq!(wait_for_open_alert(&misconfigured.ops).await["kind"], "vendor_setup");
    assert_eq!(misconfigured.app.get_operation(&payment).await["status"], "pending");
    assert!(!(misconfigured.read_log() + &test_app.dump_database()).contains("not-the-key-0451"));
    misconfigured.stop().await;

    test_app.settings = settings;
    test_app.start_replica().await.app.wait_for_final_status(&payment, "succeeded").await;
}

#[tokio::test]
async fn payments_expire_while_the_circuit_is_open_and_the_alert_resolves() {
    let (mut test_app, (_socket, url)) = (TestApp::new().await, reserve_closed_port());
    let replica = test_app.set("vendors.acme.base_url", url).start_replica().await;
    let payment = replica.app.create_payment_with("card", json!({"expires_at": format_time_from_now(5)})).await;
    assert_eq!(replica.app.wait_for_final_status(&payment, "failed").await["failure"]["code"], "expired");
    let alert =
        poll_until("the alert resolves", async || replica.ops.list("/v1/alerts?status=resolved").await.pop()).await;
    assert_eq!([&alert["kind"], &alert["vendor"]], ["vendor_down", "acme"]);
}

#[tokio::test]
async fn fallback_is_used_only_if_the_primary_vendor_cannot_have_executed() {
    let (mut test_app, (fallback, fallback_url)) = (TestApp::new().await, start_sandbox(Options::default()).await);
    let (_socket, unreachable_url) = reserve_closed_port();
    test_app
        .set("vendors.backup", build_vendor_settings(&fallback_url))
        .set("vendors.dead", build_vendor_settings(&unreachable_url));
    test_app.set("circuit.cooldown", "1h").set_script("ambiguous", &["500", "401", "401"]);
    let replica = test_app.start_replica().await;
    let build_route = |vendor: &str, card: &str| json!({"vendor": vendor, "fallbacks": [{"vendor": "backup", "payment_method": card}]});

    let not_sent = replica.app.create_payment_with("a", build_route("dead", "a2")).await;
    assert_eq!(replica.app.wait_for_final_status(&not_sent, "succeeded").await["vendor"], "backup");
    assert_eq!(replica.app.get_attempt_summary(&not_sent).await, ["send not_sent", "send succeeded"]);
    let refund = replica.app.create_child_operation(&not_sent, "refunds", "r", json!({})).await.expect_status(201);
    assert_eq!(refund["vendor"], "backup");

    replica.app.create_payment_with("stuck", json!({"vendor": "dead"})).await;
    wait_until("the unreachable vendor's circuit is open", async || {
        replica.ops.list("/v1/vendors").await[2]["circuit"] == "open"
    })
    .await;
    let rerouted = replica.app.create_payment_with("b", build_route("dead", "b2")).await;
    replica.app.wait_for_final_status(&rerouted, "succeeded").await;
    assert_eq!(replica.app.get_attempt_summary(&rerouted).await, ["send succeeded"]);

    test_app.set("circuit.cooldown", "300ms");
    replica.stop().await;
    let replica = test_app.start_replica().await;
    let ambiguous = replica.app.create_payment_with("ambiguous", build_route("acme", "c2")).await;
    assert_eq!(replica.app.wait_for_final_status(&ambiguous, "succeeded").await["vendor"], "acme");
    assert!(fallback.list_calls(Some("c2")).is_empty());
}

#[tokio::test]
async fn payment_with_an_unavailable_fallback_is_used_as_a_probe() {
    let (mut test_app, (_fallback, fallback_url)) = (TestApp::new().await, start_sandbox(Options::default()).await);
    test_app
        .set("vendors.backup", build_vendor_settings(&fallback_url))
        .set("vendors.unrelated", build_vendor_settings(&fallback_url));
    let replica = test_app.start_replica().await;
    replica.ops.post("/v1/vendors/backup/pause", json!({})).await.expect_status(200);
    test_app.sandbox.set_outage(true);
    create_payments(&replica.app, "early", 30, json!({"vendor": "acme"})).await;
    wait_for_open_alert(&replica.ops).await;
    // A probe also claims a payment, so probes are paused until the fallback sweep has completed once.
    replica.ops.post("/v1/vendors/acme/pause", json!({})).await.expect_status(200);
    let build_route = |vendor| json!({"vendor": "acme", "fallbacks": [{"vendor": vendor, "payment_method": "other"}]});
    let queued = replica.app.create_payment_with("waiting", build_route("backup")).await;
    replica
        .app
        .wait_for_final_status(&replica.app.create_payment_with("swept", build_route("unrelated")).await, "succeeded")
        .await;
    let unclaimed_count =
        test_app.run_sql("SELECT count(*) FROM queue WHERE routes IS NOT NULL AND claimed_until IS NULL");
    assert_eq!(unclaimed_count, "1", "the payment was claimed for a paused fallback vendor");

    replica.ops.post("/v1/vendors/acme/resume", json!({})).await.expect_status(200);
    wait_until("the queued payment is sent as a probe", async || !replica.app.list_attempts(&queued).await.is_empty())
        .await;
    test_app.sandbox.set_outage(false);
    assert_eq!(replica.app.wait_for_final_status(&queued, "succeeded").await["vendor"], "acme");
}

#[tokio::test]
async fn vendor_without_a_worker_opens_an_alert_and_its_payments_expire() {
    let mut test_app = TestApp::new().await;
    let _worker = test_app.set("alerts.backlog_age", "200ms").start_replica_with(&["--roles", "worker"]).await;
    let (_socket, unreachable_url) = reserve_closed_port();
    let api = test_app
        .set("vendors.new", build_vendor_settings(&unreachable_url))
        .start_replica_with(&["--roles", "api"])
        .await;
    api.app.create_payment_with("default_expiry", json!({"vendor": "new"})).await;
    assert_eq!(wait_for_open_alert(&api.ops).await["kind"], "backlog_old");
    let expires_at = test_app.run_sql("SELECT to_json(now() + interval '3 s') #>> '{}'");
    let expiring = api.app.create_payment_with("expiring", json!({"vendor": "new", "expires_at": expires_at})).await;
    assert_eq!(api.app.wait_for_final_status(&expiring, "failed").await["failure"]["code"], "expired");
}

#[tokio::test]
async fn paused_vendor_gets_no_calls_and_normal_priority_is_sent_before_low() {
    let mut test_app = TestApp::new().await;
    test_app
        .set("vendors.acme.max_in_flight", 1)
        .set("alerts.low_priority_backlog_age", "200ms")
        .set("alerts.backlog_age", "200ms");
    let replica = test_app.start_replica().await;
    assert_eq!(replica.ops.post("/v1/vendors/acme/pause", json!({})).await.expect_status(200)["paused_by"], "ops");
    let low_priority_payments = create_payments(&replica.app, "bill", 30, json!({"priority": "low"})).await;
    replica.app.create_payment("checkout").await;
    assert_eq!(wait_for_open_alert(&replica.ops).await["kind"], "backlog_old");
    assert!(test_app.sandbox.list_calls(None).is_empty());

    replica.ops.post("/v1/vendors/acme/resume", json!({})).await.expect_status(200);
    for payment in &low_priority_payments {
        replica.app.wait_for_final_status(payment, "succeeded").await;
    }
    assert_eq!(test_app.sandbox.list_calls(None)[0].payment_method, "checkout");
    wait_until("the alert resolves", async || replica.ops.list("/v1/alerts?status=open").await.is_empty()).await;
    replica.ops.post("/v1/vendors/nobody/pause", json!({})).await.assert_error(404, "not_found");
}

#[tokio::test]
async fn lookups_are_not_starved_by_sends_under_a_rate_limit() {
    let mut test_app = TestApp::new().await;
    test_app.set("vendors.acme.rate_limit", 10);
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let ambiguous = api.app.create_payment("tok_drop").await;
    create_payments(&api.app, "card", 200, json!({})).await;
    let _worker = test_app.start_replica_with(&["--roles", "worker"]).await;
    api.app.wait_for_final_status(&ambiguous, "succeeded").await;
    let calls = test_app.sandbox.list_calls(None);
    assert!(calls.iter().position(|call| call.kind.is_none()).unwrap() < 20);
    assert!((calls[calls.len() - 1].at - calls[0].at).as_seconds_f64() * 10.0 + 10.0 >= calls.len() as f64);
}

#[tokio::test]
async fn unresponsive_vendor_exhausts_only_its_own_permits() {
    let (mut test_app, (_, url)) = (TestApp::new().await, start_sandbox(Options::default()).await);
    test_app
        .set("vendors.acme.max_in_flight", 3)
        .set("vendors.acme.timeout", "2m")
        .set("vendors.other", build_vendor_settings(&url));
    let replica = test_app.set("vendors.other.apps", json!(["shop"])).start_replica().await;
    create_payments(&replica.app, "tok_timeout", 10, json!({"vendor": "acme"})).await;
    replica
        .app
        .wait_for_final_status(&replica.app.create_payment_with("card", json!({"vendor": "other"})).await, "succeeded")
        .await;
    wait_until("all 3 of the vendor's permits are in use", async || test_app.sandbox.get_call_counts().sends == 3)
        .await;

    let other_app = replica.app.with_key(&test_app.create_key("app", "stranger"));
    for fields in [json!({"vendor": "other"}), json!({})] {
        assert_eq!(
            TestResponse::fetch(other_app.build_payment_request("card", fields))
                .await
                .assert_error(422, "invalid_request")["param"],
            "vendor"
        );
    }
}
