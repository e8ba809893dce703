//! The connection pool, dead connections, and a database that accepts no writes.

use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::json;
use sqlx::{Connection as _, Executor, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{run_checkout, set_vendor_state};
use crate::harness::MockResponse::Block;
use crate::harness::{Connection, Receiver, TestApp, TestResponse, wait_until};

/// Opens a transaction that holds the locks of `sql` until the connection is dropped.
pub async fn acquire_locks(test_app: &TestApp, sql: &'static str) -> PgConnection {
    let mut connection = PgConnection::connect(&test_app.server.postgres.build_url(&test_app.database)).await.unwrap();
    connection.execute("BEGIN").await.unwrap();
    connection.execute(sql).await.unwrap();
    connection
}

pub fn count_blocked_queries(test_app: &TestApp, pattern: &str) -> usize {
    let condition = format!("datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%{pattern}%'");
    test_app.run_sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}")).parse().unwrap()
}

/// A TCP proxy to Postgres that stops forwarding on the first connection that sends a given byte string.
#[derive(Clone, Default)]
struct BlackholeProxy(Arc<Mutex<Option<Vec<u8>>>>);

impl BlackholeProxy {
    /// Replicas that are started afterwards connect through the proxy.
    async fn start(test_app: &mut TestApp) -> Self {
        let (listener, proxy) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Self::default());
        let (server_port, proxy_port) = (test_app.server.postgres.port(), listener.local_addr().unwrap().port());
        let url = test_app.server.postgres.build_url(&test_app.database);
        test_app.set("database.url", url.replace(&format!(":{server_port}/"), &format!(":{proxy_port}/")));
        let acceptor = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(acceptor.clone().forward_connection(client, server_port));
            }
        });
        proxy
    }

    async fn forward_connection(self, client: TcpStream, server_port: u16) -> std::io::Result<()> {
        let (mut server_reader, mut server_writer) = TcpStream::connect(("127.0.0.1", server_port)).await?.into_split();
        let (mut client_reader, mut client_writer) = client.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut server_reader, &mut client_writer).await });
        let mut buffer = vec![0; 64 * 1024];
        while let length @ 1.. = client_reader.read(&mut buffer).await? {
            let is_match =
                |pattern: &mut Vec<u8>| buffer[..length].windows(pattern.len()).any(|bytes| bytes == pattern);
            if self.0.lock().unwrap().take_if(is_match).is_some() {
                return std::future::pending().await;
            }
            server_writer.write_all(&buffer[..length]).await?;
        }
        Ok(())
    }

    fn set_pattern(&self, pattern: &[u8]) {
        *self.0.lock().unwrap() = Some(pattern.into());
    }

    async fn wait_for_match(&self) {
        wait_until("a connection is black-holed", async || self.0.lock().unwrap().is_none()).await;
    }
}

#[tokio::test]
async fn blocked_list_queries_leave_connections_for_payments_other_readers_and_operators() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let request = format!(
        "GET /v1/alerts HTTP/1.1\r\nauthorization: Bearer {}\r\n\r\n",
        test_app.create_key("viewer", "dashboard")
    );
    let locks = acquire_locks(&test_app, "LOCK alerts").await;
    let mut readers = Connection::open_many(&replica, 24, &request).await;
    wait_until("a list query is blocked", async || count_blocked_queries(&test_app, "ORDER BY opened_at DESC") > 0)
        .await;

    assert_eq!(run_checkout(&replica.app, "card", json!({})).await, "succeeded");
    assert_eq!(replica.app.list("/v1/payments").await.len(), 1);
    replica.app.get("/readyz").await.expect_status(200);
    set_vendor_state(&replica.ops, "pause").await;
    assert_eq!(count_blocked_queries(&test_app, "ORDER BY opened_at DESC"), 1);

    drop(locks);
    for reader in &mut readers {
        assert_eq!(reader.read_response().await, (200, false));
    }
}

#[tokio::test]
async fn a_black_holed_connection_blocks_only_the_batch_that_it_carries() {
    let mut test_app = TestApp::new().await;
    let proxy = BlackholeProxy::start(&mut test_app).await;
    let replica = test_app.start_replica().await;
    proxy.set_pattern(b"stalled_insert");
    let stalled = tokio::spawn(TestResponse::fetch(replica.app.build_payment_request("stalled_insert", json!({}))));
    proxy.wait_for_match().await;
    assert_eq!(run_checkout(&replica.app, "after_insert", json!({})).await, "succeeded");
    assert!(!stalled.is_finished());

    proxy.set_pattern(b"insufficient_funds");
    let declined = replica.app.create_payment("tok_decline").await;
    proxy.wait_for_match().await;
    assert_eq!(run_checkout(&replica.app, "after_result", json!({})).await, "succeeded");
    assert_eq!(replica.app.get_operation(&declined).await["status"], "pending");

    // A read is repeated on another connection.
    proxy.set_pattern(&hex::decode(&declined["pay_".len()..]).unwrap());
    replica.app.wait_for_final_status(&declined, "failed").await;
    stalled.await.unwrap().assert_error(503, "database_unavailable");
}

#[tokio::test]
async fn a_pause_stops_a_replica_whose_heartbeat_is_blocked() {
    let test_app = TestApp::new().await;
    let stale = test_app.start_replica().await;
    let payment = stale.app.create_payment("refunded").await;
    stale.app.wait_for_final_status(&payment, "succeeded").await;
    let other = test_app.start_replica_with(&["--roles", "api"]).await;
    let locks = acquire_locks(&test_app, "SELECT FROM replicas WHERE is_worker FOR UPDATE").await;
    wait_until("the heartbeat is blocked", async || count_blocked_queries(&test_app, "INSERT INTO replicas") > 0).await;

    set_vendor_state(&other.ops, "pause").await;
    let queued = stale.app.create_payment("card").await;
    let refund = stale.app.create_child_operation(&payment, "refunds", "refund", json!({})).await.expect_status(201);
    let claimed_query = "SELECT count(*) FROM queue WHERE claimed_until IS NOT NULL";
    wait_until("the dispatcher has claimed both", async || test_app.run_sql(claimed_query) == "2").await;
    for id in [&queued, refund["id"].as_str().unwrap()] {
        assert_eq!(stale.app.list_attempts(id).await.len(), 0);
    }
    assert_eq!(test_app.sandbox.get_call_counts().sends, 1);

    drop(locks);
    set_vendor_state(&other.ops, "resume").await;
    stale.app.wait_for_final_status(&queued, "succeeded").await;
}

#[tokio::test]
async fn a_database_that_accepts_no_writes_fails_readiness_and_metrics_are_still_served() {
    let test_app = TestApp::with_dedicated_server().await;
    let replica = test_app.start_replica().await;
    let wait_for_readiness = async |status| {
        wait_until("/readyz changes", async || replica.app.get("/readyz").await.status == status).await;
        let metrics = replica.ops.get("/metrics").await.text;
        assert!(metrics.contains(&format!("payonce_database_up {}", u8::from(status == 200))), "{metrics}");
    };
    wait_for_readiness(200).await;
    for (is_read_only, status) in [("on", 503), ("off", 200)] {
        test_app.run_sql(&format!("ALTER SYSTEM SET default_transaction_read_only = {is_read_only}"));
        test_app.run_sql("SELECT pg_reload_conf()");
        wait_for_readiness(status).await;
    }

    test_app.run_sql(
        "CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER disk_full BEFORE INSERT ON operations EXECUTE FUNCTION raise_disk_full()",
    );
    TestResponse::fetch(replica.app.build_payment_request("card", json!({})))
        .await
        .assert_error(503, "database_unavailable");
    wait_for_readiness(503).await;

    assert!(test_app.server.postgres.build_command("pg_ctl").args(["stop", "--silent"]).status().unwrap().success());
    wait_until("the key's cache entry has expired", async || replica.ops.get("/v1/payments/x").await.status == 503)
        .await;
    assert!(replica.ops.get("/metrics").await.text.contains("payonce_http_request_duration_seconds"));
    let unknown_key = replica.ops.with_key("po_viewer_unknown").build_request(Method::GET, "/metrics");
    TestResponse::fetch(unknown_key).await.assert_error(503, "database_unavailable");
}

#[tokio::test]
async fn the_leases_of_1000_busy_endpoints_are_renewed_while_no_worker_can_query() {
    let (mut test_app, receiver) = (TestApp::new().await, Receiver::start(&[Block]).await);
    let replica = test_app.set("webhooks.allow_networks", json!(["127.0.0.0/8"])).start_replica().await;
    receiver.register_endpoint(&replica.app, json!({})).await;
    test_app.run_sql(
        "INSERT INTO webhook_endpoints (id, app, url, types, headers, secrets, created_at, cursor)
         SELECT gen_random_uuid(), app, url, types, headers, secrets, created_at, cursor
         FROM webhook_endpoints, generate_series(2, 1000)",
    );
    // Blocks each worker's save, and the workers that queue behind it.
    let locks = acquire_locks(&test_app, "LOCK webhook_deliveries").await;
    replica.app.create_payment("card").await;
    let count_leases = |condition: &str| {
        test_app.run_sql(&format!("SELECT count(lease_token) FROM webhook_endpoints WHERE {condition}"))
    };
    wait_until("all endpoints are leased", async || count_leases("true") == "1000").await;
    let first_expiry = test_app.run_sql("SELECT max(locked_until) FROM webhook_endpoints");
    wait_until("all leases are renewed", async || count_leases(&format!("locked_until > '{first_expiry}'")) == "1000")
        .await;

    drop(locks);
    receiver.release_requests();
    wait_until("all leases are released", async || count_leases("true") == "0").await;
    assert_eq!(receiver.list_requests().len(), 1000);
}
