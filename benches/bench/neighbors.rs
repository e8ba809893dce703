//! The noisy-neighbor scenario: the latency of one app's checkouts under each kind of load from other callers.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::Bench;
use crate::deployment::Deployment;
use crate::harness::http::{Connection, Message};
use crate::harness::run_concurrently;
use crate::table::{Row, Timings};
use crate::usage::read_peak_mb;

const CHECKOUT_INTERVAL: Duration = Duration::from_millis(10);
/// The target is a multiple of the idle p99, but no less than `MIN_TARGET`.
const MAX_SLOWDOWN: u32 = 5;
const MIN_TARGET: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum NeighborLoad {
    None,
    Waiters,
    Readers,
    UnreadPages,
    ReadinessProbes,
    IncompleteWebhooks,
    IdleConnections,
    Backlog,
    Polls,
    Refunds,
}

const LOADS: [(NeighborLoad, &str); 9] = [
    (NeighborLoad::Waiters, "2,500 waiters on a vendor that is down"),
    (NeighborLoad::Readers, "200 readers of the largest pages"),
    (NeighborLoad::UnreadPages, "200 clients that read no response"),
    (NeighborLoad::ReadinessProbes, "64 callers of /readyz"),
    (NeighborLoad::IncompleteWebhooks, "2,500 incomplete webhook bodies"),
    (NeighborLoad::IdleConnections, "9,000 idle connections"),
    (NeighborLoad::Backlog, "a backlog at a rate-limited vendor"),
    (NeighborLoad::Polls, "5,000 polls at that vendor"),
    (NeighborLoad::Refunds, "400 callers that refund one payment"),
];

impl Bench {
    pub async fn run_neighbors(&mut self) -> Result<()> {
        let (idle_p99, _) = self.measure_checkouts_beside(NeighborLoad::None).await?;
        self.add_row(Row::from_duration("A checkout's p99, alone and beside:", idle_p99));
        let target_ms = (idle_p99 * MAX_SLOWDOWN).max(MIN_TARGET).as_secs_f64() * 1e3;
        let mut peak_mb = 0f64;
        for (load, name) in LOADS {
            let (p99, load_peak_mb) = self.measure_checkouts_beside(load).await.context(name)?;
            self.add_row(Row::from_duration(format!("  {name}"), p99).with_maximum(target_ms));
            peak_mb = peak_mb.max(load_peak_mb);
        }
        self.add_row(Row::new("  peak memory under any of these", peak_mb, "MB").with_maximum(256.0));
        Ok(())
    }

    /// Returns the p99 of the checkouts, and the replica's peak memory in MB.
    async fn measure_checkouts_beside(&self, load: NeighborLoad) -> Result<(Duration, f64)> {
        let mut settings = vec![("default_vendor", "acme"), ("vendors.acme.webhook_secret", "benchmark-secret")];
        match load {
            NeighborLoad::Backlog | NeighborLoad::Polls => settings.push(("vendors.acme.rate_limit", "500")),
            NeighborLoad::Waiters => settings.extend([
                ("vendors.down.kind", "http"),
                ("vendors.down.base_url", "http://127.0.0.1:1"),
                ("vendors.down.api_key", "unused"),
                ("vendors.down.key_window", "23h"),
                ("vendors.down.lookup", "true"),
            ]),
            _ => {}
        }
        let deployment = self.start_deployment(&settings).await?;
        let neighbor = Neighbor {
            deployment: &deployment,
            scale: self.scale,
            request_count: Cell::new(0),
            is_ready: Cell::new(false),
        };
        let run_checkouts = async {
            while !neighbor.is_ready.get() {
                sleep(CHECKOUT_INTERVAL).await;
            }
            let (mut connection, mut timings) = (deployment.connect().await?, Timings::default());
            for index in 0..self.scale_count(400).max(20) {
                let request = neighbor.build_payment(0, json!({})).with_header("prefer", "wait=30");
                let (started_at, response) = (Instant::now(), connection.send_expecting_success(&request).await?);
                // The first checkout also opens the replica's connections.
                timings.extend((index > 0).then(|| started_at.elapsed()));
                ensure!(response.parse_json::<Value>()?["status"] == "succeeded", "a checkout returned {response}");
                sleep(CHECKOUT_INTERVAL).await;
            }
            Ok((timings.compute_percentile(99), read_peak_mb(&deployment.replica)?))
        };
        tokio::select! {
            result = run_checkouts => result,
            result = neighbor.run_load(load) => result?,
        }
    }
}

/// Uses the second app. The checkouts use the first.
struct Neighbor<'a> {
    deployment: &'a Deployment,
    scale: f64,
    request_count: Cell<u64>,
    is_ready: Cell<bool>,
}

impl Neighbor<'_> {
    async fn run_load(&self, load: NeighborLoad) -> Result<!> {
        let (key, mut connections) = (&self.deployment.environment.app_keys[1], Vec::new());
        let list_path = "/v1/payments?limit=100";
        if matches!(load, NeighborLoad::Readers | NeighborLoad::UnreadPages) {
            let metadata: Map<_, _> = (0..50).map(|index| (format!("name{index}"), json!("v".repeat(500)))).collect();
            self.create_payments(100, &json!({"metadata": metadata})).await?;
        }
        match load {
            NeighborLoad::None => {}
            NeighborLoad::Waiters => {
                for _ in 0..self.scale_count(2500) {
                    let mut connection = self.deployment.connect().await?;
                    connection
                        .write_message(
                            &self.build_payment(1, json!({"vendor": "down"})).with_header("prefer", "wait=30"),
                        )
                        .await?;
                    connections.push(connection.into_stream());
                }
            }
            NeighborLoad::Readers => return self.repeat_requests(200, || Message::get(list_path, key)).await,
            NeighborLoad::UnreadPages => {
                let request = format!("GET {list_path} HTTP/1.1\r\nauthorization: Bearer {key}\r\n\r\n");
                connections = self.open_connections(200, &request.repeat(4)).await?;
            }
            NeighborLoad::ReadinessProbes => return self.repeat_requests(64, || Message::get("/readyz", "")).await,
            NeighborLoad::IncompleteWebhooks => {
                let head = "POST /v1/vendors/acme/webhook HTTP/1.1\r\ncontent-length: 500000\r\n\r\n";
                connections = self.open_connections(2500, &format!("{head}{}", " ".repeat(400_000))).await?;
            }
            NeighborLoad::IdleConnections => connections = self.open_connections(9000, "").await?,
            NeighborLoad::Backlog => self.create_payments(50_000, &json!({})).await?,
            NeighborLoad::Polls => {
                let sandbox = &self.deployment.environment.sandbox;
                sandbox.script("debit", &vec!["processing"; self.scale_count(5000)])?;
                self.create_payments(5000, &json!({"payment_method": "debit"})).await?;
                while sandbox.get_call_counts().sends < self.scale_count(5000) as u64 {
                    sleep(CHECKOUT_INTERVAL).await;
                }
            }
            NeighborLoad::Refunds => {
                let request = self.build_payment(1, json!({"amount": 1_000_000_000})).with_header("prefer", "wait=30");
                let payment: Value =
                    self.deployment.connect().await?.send_expecting_success(&request).await?.parse_json()?;
                let path = format!("/v1/payments/{}/refunds", payment["id"].as_str().context("the payment has no id")?);
                return self.repeat_requests(400, || self.build_creation(1, &path, &json!({"amount": 1}))).await;
            }
        }
        self.is_ready.set(true);
        let _open_until_the_checkouts_end = connections;
        std::future::pending().await
    }

    fn scale_count(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    fn build_creation(&self, app_index: usize, path: &str, body: &Value) -> Message {
        let number = self.request_count.replace(self.request_count.get() + 1);
        let key = &self.deployment.environment.app_keys[app_index];
        Message::post(path, key, body.to_string()).with_header("idempotency-key", &number.to_string())
    }

    fn build_payment(&self, app_index: usize, mut fields: Value) -> Message {
        for (name, default) in
            [("amount", json!(1999)), ("currency", json!("USD")), ("payment_method", json!("tok_ok"))]
        {
            if fields[name].is_null() {
                fields[name] = default;
            }
        }
        self.build_creation(app_index, "/v1/payments", &fields)
    }

    async fn create_payments(&self, count: usize, fields: &Value) -> Result<()> {
        let remaining_count = Cell::new(self.scale_count(count));
        let next_request = async || {
            remaining_count.set(remaining_count.get().checked_sub(1)?);
            Some(self.build_payment(1, fields.clone()))
        };
        self.deployment.send_concurrently(next_request, |_| Ok(())).await
    }

    /// Ignores write errors, because the replica may close these connections.
    async fn open_connections(&self, count: usize, text: &str) -> Result<Vec<TcpStream>> {
        let open_connection = async |_| {
            let mut stream = TcpStream::connect(self.deployment.replica.address).await?;
            let _ = stream.write_all(text.as_bytes()).await;
            anyhow::Ok(stream)
        };
        let mut streams = Vec::new();
        while let batch_size @ 1.. = (self.scale_count(count) - streams.len()).min(100) {
            streams.extend(try_join_all((0..batch_size).map(open_connection)).await?);
        }
        Ok(streams)
    }

    /// Each of `client_count` clients sends its next request as soon as it has a response, which may be a 503.
    async fn repeat_requests(&self, client_count: usize, build_request: impl Fn() -> Message) -> Result<!> {
        let run_client = async || {
            let mut connection = Connection::open(self.deployment.replica.address).await?;
            loop {
                let response = connection.send_request(&build_request()).await?;
                ensure!(matches!(response.status(), 200 | 201 | 503), "the neighbor got {response}");
                self.is_ready.set(true);
                tokio::task::yield_now().await;
            }
        };
        run_concurrently(self.scale_count(client_count), run_client).await?;
        std::future::pending().await
    }
}
