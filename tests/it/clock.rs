//! A jump of the database's clock misdates no later event.

use serde_json::json;
use time::{Duration, OffsetDateTime};

use crate::harness::{Replica, TestApp, wait_until};

/// Creates a database whose `now` and `clock_timestamp` add the interval in `test_clock.adjustment`.
async fn create_app_with_adjustable_clock() -> TestApp {
    let test_app = TestApp::new().await;
    test_app.run_sql("CREATE SCHEMA test_clock; CREATE TABLE test_clock.adjustment AS SELECT interval '0' AS duration");
    for function in ["now", "clock_timestamp"] {
        test_app.run_sql(&format!(
            "CREATE FUNCTION test_clock.{function}() RETURNS timestamptz LANGUAGE sql
             AS 'SELECT pg_catalog.{function}() + duration FROM test_clock.adjustment'"
        ));
    }
    test_app.run_sql(&format!("ALTER DATABASE {} SET search_path = public, test_clock, pg_catalog", test_app.database));
    test_app
}

fn set_clock_offset(test_app: &TestApp, offset: &str) {
    test_app.run_sql(&format!("UPDATE test_clock.adjustment SET duration = '{offset}'"));
}

async fn count_rows_exported_today(replica: &Replica) -> usize {
    let [from, to] = [-1, 1].map(|days| (OffsetDateTime::now_utc() + Duration::days(days)).date());
    replica.app.get(&format!("/v1/export?from={from}&to={to}")).await.text.lines().count() - 1
}

#[tokio::test]
async fn a_brief_jump_misdates_and_expires_nothing() {
    let test_app = create_app_with_adjustable_clock().await;
    let replica = test_app.start_replica().await;
    let authorization = replica.app.create_payment_with("authorized", json!({"capture": false})).await;
    replica.app.wait_for_final_status(&replica.app.create_payment("before").await, "succeeded").await;
    set_clock_offset(&test_app, "400 days");
    wait_until("the replica sees the jump", async || replica.read_log().contains("clock has jumped")).await;
    replica.app.wait_for_final_status(&replica.app.create_payment("during").await, "succeeded").await;
    set_clock_offset(&test_app, "0");
    replica.app.wait_for_final_status(&replica.app.create_payment("after").await, "succeeded").await;

    assert_eq!(count_rows_exported_today(&replica).await, 3);
    assert_eq!(replica.app.get_operation(&authorization).await["next_action"]["type"], "capture");
}

#[tokio::test]
async fn events_after_a_jump_that_a_replica_followed_have_the_right_time() {
    let test_app = create_app_with_adjustable_clock().await;
    set_clock_offset(&test_app, "400 days");
    let replica = test_app.start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("during").await, "succeeded").await;
    replica.stop().await;
    set_clock_offset(&test_app, "0");

    let replica = test_app.start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("after").await, "succeeded").await;
    assert_eq!(count_rows_exported_today(&replica).await, 1);
    let events = replica.app.list("/v1/events").await;
    assert!(events[1]["timestamp"].as_str() < events[0]["timestamp"].as_str(), "{events:?}");
}
