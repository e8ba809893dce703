//! Tests of delivery with multiple replicas, crashes and graceful shutdown.

use rustix::process::Signal;
use sqlx::{Connection, Executor, PgConnection};

use super::*;
use crate::harness::MockResponse::Block;

#[tokio::test]
async fn two_replicas_deliver_each_event_once() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let (first, second) = (test_app.start_replica().await, test_app.start_replica().await);
    let endpoint = receiver.register_endpoint(&first.app, json!({})).await;
    tokio::join!(create_payments(&first.app, "one", 150), create_payments(&second.app, "two", 150));
    wait_for_deliveries(&first.app, &endpoint, 300).await;
    tokio::join!(first.stop(), second.stop());
    assert_eq!((receiver.list_requests().len(), collect_event_ids(&receiver.list_requests()).len()), (300, 300));
}

#[tokio::test]
async fn delivery_interrupted_by_a_crash_is_retried_after_later_ones_were_committed() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Block, Status(200)]).await);
    let crashing_replica = test_app.start_replica().await;
    let endpoint = receiver.register_endpoint(&crashing_replica.app, json!({})).await;
    crashing_replica.app.create_payment("interrupted").await;
    let interrupted = receiver.wait_for_requests(1).await.remove(0);
    crashing_replica.app.create_payment("later").await;
    wait_for_deliveries(&crashing_replica.app, &endpoint, 1).await;
    drop(crashing_replica);

    let _successor = test_app.start_replica().await;
    let find_redelivery =
        async || receiver.list_requests().into_iter().skip(1).find(|request| request.body == interrupted.body);
    assert!(has_valid_signature(&endpoint, &poll_until("the interrupted delivery is retried", find_redelivery).await));
}

#[tokio::test]
async fn sigterm_completes_the_delivery_and_releases_the_lease() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Block]).await);
    let mut replica = test_app.start_replica().await;
    receiver.register_endpoint(&replica.app, json!({})).await;
    replica.app.create_payment("card").await;
    receiver.wait_for_requests(1).await;
    replica.send_signal(Signal::TERM);
    wait_until("the replica starts to shut down", async || replica.read_log().contains("stopping once")).await;
    receiver.release_requests();

    assert!(replica.wait_for_exit().await.success());
    assert_eq!(test_app.run_sql("SELECT http_status FROM webhook_deliveries"), "200");
    assert_eq!(
        test_app.run_sql("SELECT lease_token IS NULL AND cursor = (SELECT max(id) FROM events) FROM webhook_endpoints"),
        "t"
    );
}

#[tokio::test]
async fn feed_reader_misses_no_event_with_two_writers_and_a_long_transaction() {
    const PAYMENTS_PER_REPLICA: usize = 200;
    let test_app = create_test_app().await;
    let (first, second) = (test_app.start_replica().await, test_app.start_replica().await);
    let mut unrelated = PgConnection::connect(&test_app.server.postgres.build_url(&test_app.database)).await.unwrap();
    unrelated.execute("BEGIN; CREATE TABLE unrelated AS SELECT 1").await.unwrap();

    let write_payments = async |app: &Client, name: &str| {
        for round in 0..PAYMENTS_PER_REPLICA / 5 {
            create_payments(app, &format!("{name}_{round}_"), 5).await;
        }
    };
    let mut event_ids: Vec<String> = Vec::new();
    let read_feed = wait_until("every event is read", async || {
        let cursor = event_ids.last().map(|last| format!("&starting_after={last}")).unwrap_or_default();
        let page = [&first, &second][event_ids.len() % 2]
            .app
            .get(&format!("/v1/events?limit=100{cursor}"))
            .await
            .expect_status(200);
        event_ids.extend(page["data"].as_array().unwrap().iter().map(get_id));
        event_ids.len() >= 2 * PAYMENTS_PER_REPLICA
    });
    tokio::join!(write_payments(&first.app, "one"), write_payments(&second.app, "two"), read_feed);
    assert_eq!(event_ids, first.app.list("/v1/events").await.iter().map(get_id).collect::<Vec<_>>());
}
