//! Under overload, a replica responds with 503, uses bounded memory, and loses no acknowledged payment.

use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use crate::harness::{TestApp, TestResponse, wait_until};

const MAX_REQUESTS: usize = 40;
const MEMORY_LIMIT_MB: u64 = 256;

#[tokio::test]
async fn tenfold_overload_returns_503_within_the_memory_limit() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("server.max_requests", MAX_REQUESTS).set("log.level", "info").start_replica().await;
    let metadata: Map<String, Value> = (0..50).map(|index| (format!("name{index}"), "v".repeat(500).into())).collect();
    let run_client = async |client_index: usize| {
        let mut acknowledged_count = 0;
        for card in (0..5).map(|round| format!("card{client_index}_{round}")) {
            let response = TestResponse::fetch(
                replica.app.build_payment_request(&card, json!({"metadata": metadata})).header("prefer", "wait=5"),
            )
            .await;
            match response.status {
                201 => acknowledged_count += 1,
                _ => drop(response.assert_error(503, "overloaded")),
            }
        }
        acknowledged_count
    };
    let acknowledged_count: u64 = join_all((0..10 * MAX_REQUESTS).map(run_client)).await.into_iter().sum();
    assert!((1..50 * MAX_REQUESTS as u64).contains(&acknowledged_count), "{acknowledged_count} acknowledged");

    let count_succeeded = || test_app.run_sql("SELECT count(*) FROM operations WHERE status = 'succeeded'");
    wait_until("all acknowledged payments have succeeded", async || {
        count_succeeded() == acknowledged_count.to_string()
    })
    .await;
    assert_eq!(test_app.sandbox.get_totals().charges.count, acknowledged_count);
    if cfg!(target_os = "linux") {
        assert!(replica.read_peak_memory_mb() < MEMORY_LIMIT_MB);
    }
}
