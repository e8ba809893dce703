//! The event feed returns each event once and in order, regardless of how events are batched into rows.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Client, TestApp, get_id};

async fn list_events(page_size: usize, client: &Client, filter: &str) -> Vec<Value> {
    let (mut events, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = client.get(&format!("/v1/events?limit={page_size}{filter}{cursor}")).await.expect_status(200);
        events.extend(page["data"].as_array().unwrap().clone());
        if page["has_more"] == false {
            return events;
        }
        cursor = format!("&starting_after={}", get_id(events.last().unwrap()));
    }
}

#[tokio::test]
async fn events_of_one_commit_are_paginated_filtered_and_fetched_individually() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    let (app, other) = (&replica.app, &replica.app.with_key(&test_app.create_key("app", "other")));
    let create_payment = async |index: usize| {
        let card = if index.is_multiple_of(5) { "tok_decline" } else { "tok_ok" };
        let payer = if index.is_multiple_of(4) { other } else { app };
        (payer.create_payment_with(&format!("order{index}"), json!({"payment_method": card})).await, card == "tok_ok")
    };
    let payments = join_all((0..200).map(create_payment)).await;
    let _worker = test_app.start_replica().await;
    for (payment, succeeds) in &payments {
        replica.ops.wait_for_final_status(payment, if *succeeds { "succeeded" } else { "failed" }).await;
    }
    assert_eq!(test_app.run_sql("SELECT count(DISTINCT xmin::text) < count(*) FROM events"), "t");

    let events = replica.ops.list("/v1/events").await;
    assert!(events.len() == 200 && events.is_sorted_by(|event, next| get_id(event) < get_id(next)));
    for (payment, _) in &payments {
        let event = events.iter().find(|event| event["data"]["id"] == *payment).unwrap();
        assert_eq!(event["data"], replica.ops.get_operation(payment).await);
        assert_eq!(event["type"], format!("payment.{}", event["data"]["status"].as_str().unwrap()));
        assert_eq!(&replica.ops.get(&format!("/v1/events/{}", get_id(event))).await.expect_status(200), event);
    }
    let filter_events = |pointer, value| {
        Vec::from_iter(events.iter().filter(|event| event.pointer(pointer).unwrap() == value).cloned())
    };
    assert_eq!(list_events(3, &replica.ops, "").await, events);
    assert_eq!(list_events(3, other, "").await, filter_events("/data/app", "other"));
    assert_eq!(list_events(7, &replica.ops, "&type=payment.failed").await, filter_events("/type", "payment.failed"));

    let first_id: i64 = get_id(&events[0])["evt_".len()..].parse().unwrap();
    for missing_id in [1, first_id - 1, i64::MAX] {
        replica.ops.get(&format!("/v1/events/evt_{missing_id}")).await.assert_error(404, "not_found");
    }
    assert!(list_events(3, &replica.ops, &format!("&starting_after=evt_{}", i64::MAX)).await.is_empty());
}
