//! Tests of console page content and form actions.

use futures_util::future::join_all;
use serde_json::json;

use super::{ConsoleClient, assert_contains_all, create_exhausted_payment, get_location};
use crate::harness::{TestApp, get_id, wait_until};

#[tokio::test]
async fn search_finds_a_payment_by_any_identifier() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let ops = ConsoleClient::sign_in(&replica, &replica.ops.key).await;
    // This order number has the format of a card number.
    let fields = json!({"reference": "20270102123457", "customer": "cus_ada", "amount": 1_250_500, "currency": "KWD"});
    let payment = replica.app.create_payment_with("tok_drop", fields).await;
    let vendor_transaction_id =
        replica.app.wait_for_final_status(&payment, "succeeded").await["vendor_transaction_id"].take();
    let refund = get_id(
        &replica
            .app
            .create_child_operation(&payment, "refunds", "back-1", json!({"amount": 500}))
            .await
            .expect_status(201),
    );
    replica.app.wait_for_final_status(&refund, "succeeded").await;
    replica.app.create_payment("tok_other").await;
    let vendor_key = replica.app.list_attempts(&payment).await[0]["vendor_key"].take();

    let (vendor_transaction_id, vendor_key) = (vendor_transaction_id.as_str().unwrap(), vendor_key.as_str().unwrap());
    let uppercase_id = format!(" {}\r\n", payment.to_uppercase());
    for text in
        [&uppercase_id, &refund, "20270102123457", "cus_ada", "tok_drop", "back-1", vendor_transaction_id, vendor_key]
    {
        let page = ops.submit_form("/console/search", &[("q", text)]).await;
        assert_contains_all(&page, &["Yes, the customer was charged 1,250.500 KWD", "0.500 KWD has been refunded"]);
    }
    let page = ops.get_page(&format!("/console/payments/{payment}")).await;
    let timeline =
        ["Sent the payment", "Ambiguous", "Asked acme", "Payment succeeded", "Sent the refund", "Refund succeeded"];
    assert!(timeline.map(|text| page.find(text).expect(text)).is_sorted(), "{page}");
    assert_contains_all(&ops.submit_form("/console/search", &[("q", "cus_nobody")]).await, &["No payment matches"]);
    assert_eq!(ops.post("/console/search", &[("q", &"x".repeat(256))]).await.status, 422);
}

#[tokio::test]
async fn pagination_shows_each_payment_once() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let ops = ConsoleClient::sign_in(&replica, &replica.ops.key).await;
    let create_payment = async |index| {
        replica.app.create_payment_with(&format!("card-{index}"), json!({"customer": "cus ada&co"})).await
    };
    let payments = join_all((0..60).map(create_payment)).await;
    for query in ["", "?q=cus+ada%26co"] {
        let first_page = ops.get_page(&format!("/console/payments{query}")).await;
        let next_query =
            first_page.split_once(r#"rel="next" href=""#).unwrap().1.split('"').next().unwrap().replace("&#38;", "&");
        let both_pages = first_page + &ops.get_page(&format!("/console/payments{next_query}")).await;
        assert!(payments.iter().all(|payment| both_pages.matches(payment).count() == 1), "{query}");
    }
}

#[tokio::test]
async fn overview_aggregates_all_replicas_and_can_pause_a_vendor() {
    let test_app = TestApp::new().await;
    let (first, second) = (test_app.start_replica().await, test_app.start_replica().await);
    let ops = ConsoleClient::sign_in(&first, &first.ops.key).await;
    for (replica, card) in [(&first, "tok_ok"), (&second, "tok_ok_too"), (&second, "tok_decline")] {
        replica.app.create_payment(card).await;
    }
    tokio::join!(
        create_exhausted_payment(&test_app, &first, "card-1", 1000),
        create_exhausted_payment(&test_app, &second, "card-2", 234)
    );
    let counts = [">2 succeeded", ">1 failed", ">2 became unknown"];
    wait_until("the charts include all payments", async || {
        let page = ops.get_page("/console").await;
        counts.iter().all(|count| page.contains(count))
    })
    .await;
    let day_page = ops.get_page("/console?range=day").await;
    assert_contains_all(&day_page, &[&counts[..], &["12.34 USD", "2 payments", "Retries exhausted"]].concat());

    assert_contains_all(&ops.submit_form("/console/vendors/acme/pause", &[]).await, &["Pause acme?"]);
    assert_contains_all(
        &ops.submit_form("/console/vendors/acme/pause", &[("confirmed", "on")]).await,
        &["Paused by ops"],
    );
    ops.submit_form("/console/vendors/acme/resume", &[]).await;
    assert_eq!(second.ops.list("/v1/vendors").await[0]["paused"], false);
}

#[tokio::test]
async fn resolve_requires_a_note_and_confirmation_and_an_error_preserves_the_note() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let ops = ConsoleClient::sign_in(&replica, &replica.ops.key).await;
    let payment = replica.app.create_payment("tok_wrong_amount").await;
    let detail_path =
        format!("/console/exceptions/{}", get_id(&replica.ops.wait_for_exception(&payment, "mismatch").await));
    let page = ops.get_page(&detail_path).await;
    assert_contains_all(&page, &["acme reports 19.98 USD", "It cannot be sent again"]);
    assert!(!page.contains(r#"value="retry""#) && !page.contains(r#"value="dismiss""#));

    assert_eq!(ops.post(&detail_path, &[("action", "failed"), ("note", " "), ("confirmed", "on")]).await.status, 422);
    let resolve_form =
        [("action", "failed"), ("note", "Reversed by hand."), ("confirmed", "on"), ("override_vendor", "on")];
    assert_contains_all(&ops.submit_form(&detail_path, &resolve_form[..2]).await, &["pay twice"]);
    let response = ops.post(&detail_path, &resolve_form[..3]).await;
    assert_contains_all(&response.text, &["to override it", "Reversed by hand.</textarea>"]);
    assert_eq!(replica.app.get_operation(&payment).await["status"], "unknown");

    assert_eq!(get_location(&ops.post(&detail_path, &resolve_form).await), format!("{detail_path}?done=failed"));
    assert_contains_all(
        &ops.get_page(&format!("/console/payments/{payment}")).await,
        &["was not charged", "a verdict by ops"],
    );
}

#[tokio::test]
async fn manually_resolved_capture_is_attributed_to_the_operator() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    test_app.set_script("card", &["ok", "500", "500", "500", "500"]);
    let payment = replica.app.create_payment_with("card", json!({"capture": false})).await;
    replica.app.wait_for_state(&payment, "is authorized", |payment| !payment["next_action"].is_null()).await;
    replica.app.create_child_operation(&payment, "captures", "all", json!({})).await.expect_status(201);
    let exception = replica.ops.wait_for_exception(&payment, "retries_exhausted").await;
    replica
        .ops
        .post_exception_action(&exception, "resolve", json!({"outcome": "succeeded", "note": "Seen."}))
        .await
        .expect_status(200);

    let page = ConsoleClient::sign_in(&replica, &replica.ops.key)
        .await
        .get_page(&format!("/console/payments/{payment}"))
        .await;
    assert_contains_all(&page, &["Yes, the customer was charged", "rests on a verdict by ops"]);
}

#[tokio::test]
async fn exception_queue_supports_sorting_filtering_and_bulk_actions() {
    const QUEUE_PATH: &str = "/console/exceptions";
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let ops = ConsoleClient::sign_in(&replica, &replica.ops.key).await;
    let ((_, oldest), (large_payment, largest)) = (
        create_exhausted_payment(&test_app, &replica, "a", 100).await,
        create_exhausted_payment(&test_app, &replica, "b", 900).await,
    );
    let list_exception_ids = async |query: &str| {
        let page = ops.get_page(&format!("{QUEUE_PATH}?{query}")).await;
        let mut ids: Vec<_> = [&*oldest, &*largest].into_iter().filter(|id| page.contains(id)).collect();
        ids.sort_by_key(|id| page.find(id));
        ids
    };
    assert_eq!(list_exception_ids("").await, [&oldest, &largest]);
    assert_eq!(list_exception_ids("order=largest&reason=retries_exhausted").await, [&largest, &oldest]);
    assert!(list_exception_ids("reason=mismatch").await.is_empty());
    assert_contains_all(
        &ops.get_page(&format!("{QUEUE_PATH}/{oldest}")).await,
        &["It is possible until", r#"value="retry""#],
    );

    assert_eq!(ops.post(QUEUE_PATH, &[("action", "retry")]).await.status, 422);
    let dismissed = ops.submit_form(QUEUE_PATH, &[("action", "dismiss"), ("id", &oldest), ("id", &largest)]).await;
    assert_contains_all(&dismissed, &["Done for 0 exceptions, refused for 2", "must be resolved, not dismissed"]);
    ops.submit_form(QUEUE_PATH, &[("action", "assign"), ("to", "finance"), ("id", &largest)]).await;
    assert_eq!(list_exception_ids("assignee=finance").await, [&largest]);

    let bulk_form = [("action", "retry"), ("scope", "all"), ("assignee", "finance"), ("confirmed", "on")];
    assert_contains_all(&ops.submit_form(QUEUE_PATH, &bulk_form[..3]).await, &["every open exception that matches"]);
    assert_contains_all(&ops.submit_form(QUEUE_PATH, &bulk_form).await, &["Done for 1 exception"]);
    replica.app.wait_for_final_status(&large_payment, "succeeded").await;
    assert_eq!(
        (list_exception_ids("").await, list_exception_ids("status=resolved").await),
        (vec![&*oldest], vec![&*largest])
    );
}

#[tokio::test]
async fn csv_download_equals_the_api_export_with_a_bom() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let viewer = ConsoleClient::sign_in(&replica, &test_app.create_key("viewer", "vic")).await;
    let payment = replica.app.create_payment("tok_ok").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    let file = viewer.get_page("/console/export.csv?from=2020-01-01&to=2999-01-01").await;
    assert_eq!(file, format!("\u{feff}{}", replica.ops.get("/v1/export?from=2020-01&to=2999-01").await.text));
    assert_contains_all(&file, &[&payment]);
    assert_contains_all(
        &viewer.get("/console/export.csv?from=2027-02-01&to=2027-01-01").await.text,
        &["must be after"],
    );
}
