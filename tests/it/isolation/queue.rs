//! The sharing of a vendor, and work whose cost must not grow with a backlog.

use futures_util::future::join_all;
use payonce::sandbox::Step;
use serde_json::json;

use super::database::{acquire_locks, count_blocked_queries};
use super::{create_payments, get_vendor, list_open_alert_kinds, run_checkout, set_vendor_state};
use crate::harness::{TestApp, get_id, wait_until};
use crate::vendor_evidence::{WEBHOOK_SECRET, post_success_webhook};

#[tokio::test]
async fn apps_share_a_rate_limited_vendor_whatever_their_priority() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.rate_limit", 20).start_replica().await;
    let billing = replica.app.with_key(&test_app.create_key("app", "billing"));
    create_payments(&billing, "invoice", 1500, &json!({})).await;

    assert_eq!(run_checkout(&replica.app, "checkout", json!({})).await, "succeeded");
    assert_eq!(run_checkout(&replica.app, "low", json!({"priority": "low"})).await, "succeeded");
    assert!(get_vendor(&replica.ops).await["backlog"].as_i64().unwrap() > 0);
}

#[tokio::test]
async fn overdue_polls_get_a_small_share_of_a_busy_vendor_and_are_counted() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    test_app
        .sandbox
        .configure(|conditions| conditions.faults = [("processing".parse::<Step>().unwrap(), 1.0)].into())
        .unwrap();
    create_payments(&replica.app, "debit", 200, &json!({})).await;
    let count_processing = || test_app.sandbox.get_call_counts().sends;
    wait_until("all are sent", async || count_processing() == 200).await;
    set_vendor_state(&replica.ops, "pause").await;
    wait_until("all polls are overdue", async || {
        let vendor = get_vendor(&replica.ops).await;
        vendor["polling"] == 200 && vendor["backlog"] == 200
    })
    .await;
    test_app.sandbox.configure(|conditions| conditions.faults.clear()).unwrap();
    create_payments(&replica.app, "order", 96, &json!({})).await;
    replica.stop().await;

    let earlier_call_count = test_app.sandbox.list_calls(None).len();
    let replica = test_app.set("vendors.acme.rate_limit", 39).start_replica().await;
    set_vendor_state(&replica.ops, "resume").await;
    wait_until("the orders are sent", async || test_app.sandbox.get_call_counts().sends == 296).await;
    let poll_count =
        test_app.sandbox.list_calls(None)[earlier_call_count..][..96].iter().filter(|call| call.kind.is_none()).count();
    assert!((4..=8).contains(&poll_count), "{poll_count} polls in 96 calls");
}

#[tokio::test]
async fn concurrent_refunds_of_one_payment_hold_one_call_permit_while_they_wait_to_commit() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.max_in_flight", 4).start_replica().await;
    let payment = replica.app.create_payment("refunded").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    let locks = acquire_locks(&test_app, "SELECT FROM operations FOR UPDATE").await;
    let app = replica.app.clone();
    let refunds = tokio::spawn(async move {
        let create_refund = async |index| {
            app.create_child_operation(&payment, "refunds", &format!("key{index}"), json!({"amount": 1})).await
        };
        join_all((0..200).map(create_refund))
            .await
            .into_iter()
            .map(|response| get_id(&response.expect_status(201)))
            .collect::<Vec<_>>()
    });
    wait_until("a refund is blocked", async || count_blocked_queries(&test_app, "apply_changes") > 0).await;

    let other_app = replica.app.with_key(&test_app.create_key("app", "billing"));
    assert_eq!(run_checkout(&other_app, "checkout", json!({})).await, "succeeded");
    assert!(!refunds.is_finished());
    drop(locks);
    for refund in refunds.await.unwrap() {
        replica.app.wait_for_final_status(&refund, "succeeded").await;
    }
    test_app.assert_ledger_entry_count("refunded", 201);
}

#[tokio::test]
async fn a_vendor_that_fails_half_of_its_calls_opens_one_alert_that_an_outage_supersedes() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("retry.max_attempts", 100).start_replica().await;
    println!("seed: 7");
    let faults = [("503".parse::<Step>().unwrap(), 0.5)].into();
    test_app.sandbox.configure(|conditions| (conditions.faults, conditions.seed) = (faults, 7)).unwrap();
    let mut rounds = 0..;
    let mut wait_for_alert = async |kind: &str| {
        wait_until(kind, async || {
            create_payments(&replica.app, &format!("round{}", rounds.next().unwrap()), 10, &json!({})).await;
            list_open_alert_kinds(&replica.ops).await == [kind]
        })
        .await;
    };
    wait_for_alert("vendor_degraded").await;
    assert_eq!(get_vendor(&replica.ops).await["circuit"], "closed");
    test_app.sandbox.set_outage(true);
    wait_for_alert("vendor_down").await;
    assert_eq!(replica.ops.list("/v1/alerts").await.len(), 2);
}

#[tokio::test]
async fn counts_and_the_list_of_succeeded_payments_do_not_read_the_backlog() {
    const BACKLOG_SIZE: usize = 3000;
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    assert_eq!(run_checkout(&replica.app, "first", json!({})).await, "succeeded");
    set_vendor_state(&replica.ops, "pause").await;
    create_payments(&replica.app, "queued", BACKLOG_SIZE, &json!({})).await;
    let count_rows_read = || {
        // A backend flushes its statistics when it exits.
        let backends = "pg_stat_activity WHERE datname = current_database() AND application_name = 'payonce'";
        test_app.run_sql(&format!("SELECT pg_terminate_backend(pid, 10000) FROM {backends}"));
        let sql =
            "SELECT sum(seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid))
                   FROM pg_stat_user_tables t WHERE relname IN ('queue', 'operations')";
        test_app.run_sql(sql).parse::<usize>().unwrap()
    };
    replica.stop().await;
    let initial_count = count_rows_read();

    let replica = test_app.start_replica().await;
    assert_eq!(get_vendor(&replica.ops).await["backlog"], BACKLOG_SIZE);
    assert!(
        replica.ops.get("/metrics").await.text.contains(&format!("payonce_backlog{{vendor=\"acme\"}} {BACKLOG_SIZE}"))
    );
    assert_eq!(replica.ops.list("/v1/payments?status=succeeded").await.len(), 1);
    set_vendor_state(&replica.ops, "pause").await;
    replica.stop().await;
    let read_count = count_rows_read() - initial_count;
    assert!(read_count < BACKLOG_SIZE / 10, "{read_count} rows were read");

    let replica = test_app.start_replica().await;
    set_vendor_state(&replica.ops, "resume").await;
    wait_until("the backlog has drained", async || get_vendor(&replica.ops).await["backlog"] == 0).await;
    assert_eq!(replica.ops.list("/v1/payments?status=succeeded").await.len(), BACKLOG_SIZE + 1);
    assert_eq!(
        test_app.run_sql("SELECT coalesce(sum(row_count), 0) - (SELECT count(*) FROM queue) FROM queue_counts"),
        "0"
    );
}

#[tokio::test]
async fn unmatched_webhooks_are_counted_scanned_in_pages_and_deleted_after_their_retention() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.webhook_secret", WEBHOOK_SECRET).start_replica().await;
    test_app.set_script("card", &["processing"]);
    let payment = replica.app.create_payment("card").await;
    post_success_webhook(&replica.app, &format!("pay_{:032}", 0)).await;
    assert!(
        replica.ops.get("/metrics").await.text.contains("payonce_vendor_webhooks_unmatched_total{vendor=\"acme\"} 1")
    );

    // Three pages of recent webhooks that match nothing, and as many that are past the retention period.
    test_app.run_sql(
        "INSERT INTO vendor_webhooks (id, received_at, vendor, event_id, event_type, vendor_transaction_id, summary, report)
         SELECT gen_random_uuid(), received_at - age, vendor, age || '-' || n, event_type, 'ch_other', summary, report
         FROM vendor_webhooks, generate_series(1, 1500) n, unnest(ARRAY[interval '1 s', '181 days']) age",
    );
    test_app.run_sql(&format!(
        "UPDATE vendor_webhooks SET named_operation_id = '{}' WHERE event_id LIKE 'pay%'",
        &payment["pay_".len()..]
    ));
    replica.stop().await;
    let _replica = test_app.start_replica().await;
    let count_query = "SELECT count(*), count(operation_id) FROM vendor_webhooks";
    wait_until("the newest has matched and the oldest are deleted", async || test_app.run_sql(count_query) == "1501|1")
        .await;
}

#[tokio::test]
async fn a_panic_quarantines_one_operation_and_the_worker_continues() {
    let mut test_app = TestApp::new().await;
    let backup = test_app.settings["vendors"]["acme"].clone();
    test_app.set("vendors.backup", backup).set("default_vendor", "acme").set("alerts.backlog_age", "500ms");
    let reachable_url = test_app.settings["vendors"]["acme"]["base_url"].clone();
    let replica = test_app.set("vendors.acme.base_url", "http://127.0.0.1:1").start_replica().await;
    replica.ops.post("/v1/vendors/backup/pause", json!({})).await.expect_status(200);
    let fields = json!({"fallbacks": [{"vendor": "backup", "payment_method": "fallback"}]});
    let poisoned = replica.app.create_payment_with("poisoned", fields).await;
    replica.app.wait_for_state(&poisoned, "has failed over", |payment| payment["vendor"] == "backup").await;
    replica.stop().await;
    // The state's route index is now out of bounds.
    test_app.run_sql("UPDATE operations SET request = (request::jsonb - 'fallbacks')::text");

    let replica = test_app.set("vendors.acme.base_url", reachable_url).start_replica().await;
    replica.ops.post("/v1/vendors/backup/resume", json!({})).await.expect_status(200);
    wait_until("the alert opens", async || {
        list_open_alert_kinds(&replica.ops).await.contains(&json!("operation_quarantined"))
    })
    .await;
    assert!(replica.ops.get("/v1/alerts").await.text.contains(&poisoned));
    assert_eq!(run_checkout(&replica.app, "card", json!({"vendor": "backup"})).await, "succeeded");
    assert_eq!(test_app.sandbox.get_call_counts().sends, 1);
}
