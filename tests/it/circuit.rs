//! Errors of single operations do not open the circuit or keep it open.

use payonce::sandbox::Options;
use serde_json::json;

use crate::harness::{Replica, TestApp, build_vendor_settings, get_id, poll_until, start_sandbox, wait_until};

/// Creates a refund for which the vendor always returns 404, and returns its id.
async fn create_unrefundable_payment(test_app: &TestApp, replica: &Replica) -> String {
    let payment = replica.app.create_payment("unrefundable").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    test_app.set_script("unrefundable", &["404"; 2000]);
    get_id(&replica.app.create_child_operation(&payment, "refunds", "refund", json!({})).await.expect_status(201))
}

#[tokio::test]
async fn repeated_404s_for_one_refund_raise_no_alert() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let refund = create_unrefundable_payment(&test_app, &replica).await;
    // Their total backoff exceeds `MIN_TIME_WITHOUT_SUCCESS` (3 s), after which 3 errors could open the circuit.
    wait_until("45 sends", async || replica.app.list_attempts(&refund).await.len() >= 45).await;
    assert_eq!(replica.ops.list("/v1/alerts").await.len(), 0);
}

#[tokio::test]
async fn account_errors_of_one_payment_raise_an_alert_without_opening_the_circuit() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    test_app.set_script("card", &["403"; 2000]);
    let payment = replica.app.create_payment("card").await;
    let alert = poll_until("an alert", async || replica.ops.list("/v1/alerts?status=open").await.pop()).await;
    assert_eq!([&alert["kind"], &replica.ops.list("/v1/vendors").await[0]["circuit"]], ["vendor_setup", "closed"]);

    test_app.set_script("card", &["ok"]);
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    wait_until("the alert resolves", async || replica.ops.list("/v1/alerts?status=open").await.is_empty()).await;
}

#[tokio::test]
async fn failover_leaves_a_payment_for_the_probe() {
    let (mut test_app, (_fallback, fallback_url)) = (TestApp::new().await, start_sandbox(Options::default()).await);
    let replica = test_app
        .set("vendors.backup", build_vendor_settings(&fallback_url))
        .set("default_vendor", "acme")
        .start_replica()
        .await;
    create_unrefundable_payment(&test_app, &replica).await;
    test_app.run_sql(r#"UPDATE vendors SET version = version + 100, circuit = '{"phase": {"open": {"probe_at": 0, "probes": 0}}}' WHERE name = 'acme'"#);
    let get_probe_count =
        || test_app.run_sql("SELECT circuit::json #>> '{phase,open,probes}' FROM vendors WHERE name = 'acme'");
    wait_until("a probe takes the refund", async || get_probe_count() != "0").await;

    let mut payment_count = 0;
    wait_until("a payment succeeds at the first vendor", async || {
        payment_count += 1;
        let fallbacks = json!({"fallbacks": [{"vendor": "backup", "payment_method": "spare"}]});
        let payment = replica.app.create_payment_with(&format!("card{payment_count}"), fallbacks).await;
        replica.app.wait_for_final_status(&payment, "succeeded").await["vendor"] == "acme"
    })
    .await;
    assert_ne!(replica.ops.list("/v1/vendors").await[0]["circuit"], "open");
}
