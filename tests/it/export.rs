//! Tests of the CSV export.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use crate::harness::{Client, Replica, TestApp, get_id};

const FULL_EXPORT_PATH: &str = "/v1/export?from=2020-01-01&to=2999-12-31";

type Row = HashMap<String, String>;

async fn fetch_rows(client: &Client, path: &str) -> Vec<Row> {
    let response = client.get(path).await;
    assert_eq!(response.headers["content-type"], "text/csv; charset=utf-8", "{}", response.text);
    csv::Reader::from_reader(response.text.as_bytes()).deserialize().collect::<Result<_, _>>().unwrap()
}

fn summarize_rows(rows: &[Row]) -> Vec<String> {
    let summarize =
        |row: &Row| ["kind", "status", "signed_amount", "correction", "decided_by"].map(|name| &*row[name]).join(" ");
    rows.iter().map(|row| summarize(row).trim().into()).collect()
}

#[tokio::test]
async fn export_counts_each_amount_once_and_is_scoped_to_the_app() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let app = &replica.app;
    let authorized =
        app.create_payment_with("card", json!({"capture": false, "reference": "=HYPERLINK(\"x\", \"é\")"})).await;
    app.wait_for_state(&authorized, "is authorized", |payment| !payment["next_action"].is_null()).await;
    for (collection, amount) in [("captures", 1500), ("refunds", 250)] {
        app.wait_for_final_status(
            &get_id(
                &app.create_child_operation(&authorized, collection, collection, json!({"amount": amount}))
                    .await
                    .expect_status(201),
            ),
            "succeeded",
        )
        .await;
    }
    app.wait_for_final_status(&app.create_payment("tok_decline").await, "failed").await;
    let other = app.with_key(&test_app.create_key("app", "billing"));
    other.wait_for_final_status(&other.create_payment_with("yen", json!({"currency": "JPY"})).await, "succeeded").await;

    let rows = fetch_rows(app, FULL_EXPORT_PATH).await;
    let expected = [
        "capture succeeded 15.00 false",
        "payment succeeded 0.00 false",
        "refund succeeded -2.50 false",
        "payment failed 0.00 false",
    ];
    assert_eq!(summarize_rows(&rows), expected);
    assert_eq!([&rows[2]["reference"], &rows[2]["payment_id"]], ["'=HYPERLINK(\"x\", \"é\")", &authorized]);
    assert_eq!(app.get_operation(&authorized).await["vendor_transaction_id"], rows[1]["vendor_transaction_id"]);
    assert_eq!(summarize_rows(&fetch_rows(&other, FULL_EXPORT_PATH).await), ["payment succeeded 1999 false"]);
    assert_eq!(fetch_rows(&replica.ops, FULL_EXPORT_PATH).await.len(), 5);
}

/// Resolves a payment with `wrong_outcome`, waits for the vendor to contradict it, and then resolves it with
/// `correct_outcome`.
async fn create_corrected_payment(
    test_app: &TestApp,
    replica: &Replica,
    card: &str,
    first_send: &str,
    [wrong_outcome, correct_outcome]: [&str; 2],
) {
    let set_lookup_lag = |lag| test_app.sandbox.configure(|conditions| conditions.lookup_lag = lag).unwrap();
    set_lookup_lag(Duration::from_hours(1));
    test_app.set_script(card, &[first_send, "500", "500", "500"]);
    let payment = replica.app.create_payment(card).await;
    for (reason, outcome) in [("retries_exhausted", wrong_outcome), ("contradiction", correct_outcome)] {
        let exception = replica.ops.wait_for_exception(&payment, reason).await;
        replica
            .ops
            .post_exception_action(&exception, "resolve", json!({"outcome": outcome, "note": "Seen."}))
            .await
            .expect_status(200);
        set_lookup_lag(Duration::ZERO);
    }
}

#[tokio::test]
async fn correction_is_a_separate_row_in_the_period_of_the_correction() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    create_corrected_payment(&test_app, &replica, "unpaid", "decline+500", ["succeeded", "failed"]).await;
    create_corrected_payment(&test_app, &replica, "paid", "ok+500", ["failed", "succeeded"]).await;

    let boundary = &fetch_rows(&replica.ops, FULL_EXPORT_PATH).await[1]["finalized_at"];
    let before = fetch_rows(&replica.ops, &format!("/v1/export?from=1+Jan+2020&to={boundary}")).await;
    let after = fetch_rows(&replica.ops, &format!("/v1/export?from={boundary}&to=2999-12")).await;
    assert_eq!(summarize_rows(&before), ["payment succeeded 19.99 false ops"]);
    assert_eq!(
        summarize_rows(&after),
        ["payment failed -19.99 true ops", "payment failed 0.00 false ops", "payment succeeded 19.99 true ops"]
    );
    assert_eq!(test_app.sandbox.get_totals().charges.count, 1);
}

#[tokio::test]
async fn missing_or_ambiguous_date_error_names_the_parameter() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    for (query, param) in
        [("to=2027-01", "from"), ("from=2027-01&to=02/03/2027", "to"), ("from=2027-02&to=2027-01", "to")]
    {
        let problem = replica.app.get(&format!("/v1/export?{query}")).await.assert_error(422, "invalid_request");
        assert_eq!(problem["param"], param);
    }
    replica.app.get(&format!("{FULL_EXPORT_PATH}&app=billing")).await.assert_error(422, "invalid_request");
}

#[tokio::test]
async fn multi_page_export_is_complete_or_marked_incomplete() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("card").await, "succeeded").await;
    test_app.run_sql(
        "INSERT INTO ledger_entries (recorded_at, event_id, signed_amount, requested_amount, operation_id, payment_id,
                                     is_correction, kind, status, source, currency, app, vendor)
         SELECT recorded_at - offset_ms * interval '1 ms', event_id - offset_ms, signed_amount, requested_amount,
                operation_id, payment_id, is_correction, kind, status, source, currency, app, vendor
         FROM ledger_entries, generate_series(1, 2499) offset_ms",
    );
    let rows = fetch_rows(&replica.app, FULL_EXPORT_PATH).await;
    assert!(rows.len() == 2500 && rows.is_sorted_by(|row, next| row["finalized_at"] < next["finalized_at"]));

    // The query for the last page fails.
    test_app.run_sql(
        "ALTER TABLE ledger_entries RENAME TO stored_entries;
         CREATE VIEW ledger_entries AS
         SELECT recorded_at, event_id, signed_amount / (event_id <> (SELECT max(event_id) FROM stored_entries))::integer
                AS signed_amount, requested_amount, operation_id, payment_id, is_correction, kind, status, currency, app,
                vendor, vendor_transaction_id, failure_code, decided_by
         FROM stored_entries",
    );
    let (mut response, mut received) =
        (replica.app.build_request(Method::GET, FULL_EXPORT_PATH).send().await.unwrap(), Vec::new());
    while let Ok(chunk) = response.chunk().await {
        received.extend(chunk.expect("expected the body to end with a transport error"));
    }
    assert!(String::from_utf8(received).unwrap().lines().last().unwrap().starts_with("INCOMPLETE"));
}
