//! One replica on an empty database, with load generation, timing, and verification against the vendor's ledger.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use payonce::sandbox::{Sum, Totals};
use serde::Deserialize;
use serde_json::Value;
use time::OffsetDateTime;
use tokio::time::sleep;

use crate::harness::fixture::PaymentFixture;
use crate::harness::http::{Connection, Message};
use crate::harness::replica::Replica;
use crate::harness::{Cluster, TestEnvironment, run_concurrently};
use crate::usage::{CpuTime, read_peak_mb};

const CONNECTION_COUNT: usize = 256;
const SEED: u64 = 1;
const DECLINE_TOKEN: &str = "tok_decline";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The maximum time to wait without progress.
const STALL_TIMEOUT: Duration = Duration::from_mins(2);

pub fn create_fixture(number: u64) -> PaymentFixture {
    PaymentFixture { seed: SEED, number }
}

/// Declines one payment in 50.
pub fn select_default_token(fixture: PaymentFixture) -> &'static str {
    if fixture.derive_number("decline", 50) == 0 { DECLINE_TOKEN } else { "tok_ok" }
}

/// A closed-loop load: each client sends its next payment as soon as the previous one is accepted.
#[derive(Clone, Copy)]
pub struct Load {
    pub count: u64,
    pub duration: Duration,
    pub token: fn(PaymentFixture) -> &'static str,
    pub fields: &'static [&'static str],
    /// The minimum interval between payments.
    pub interval: Duration,
    /// Clients pause while more than this number of payments have not reached the vendor.
    pub max_backlog: u64,
}

impl Load {
    pub fn from_count(count: u64) -> Self {
        Self {
            count,
            duration: Duration::MAX,
            token: select_default_token,
            fields: &[],
            interval: Duration::ZERO,
            max_backlog: u64::MAX,
        }
    }

    pub fn from_duration(duration: Duration) -> Self {
        Self { duration, ..Self::from_count(u64::MAX) }
    }
}

/// The measurements of a workload, from its first request until its last operation is final.
#[derive(Clone, Copy)]
pub struct Run {
    pub started_at: Instant,
    pub elapsed: Duration,
    pub count: u64,
    pub cpu: CpuTime,
    pub peak_mb: f64,
}

impl Run {
    pub fn rate(&self) -> f64 {
        self.count as f64 / self.elapsed.as_secs_f64()
    }
}

/// The vendor's cumulative send count at a point in time.
#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Instant,
    pub time: OffsetDateTime,
    pub sends: u64,
}

pub struct Deployment {
    pub replica: Replica,
    pub environment: TestEnvironment,
    pub samples: RefCell<Vec<Sample>>,
    payment_count: Cell<u64>,
    decline_count: Cell<u64>,
    /// The expected totals of the vendor's ledger.
    expected_totals: RefCell<Totals>,
}

impl Deployment {
    pub async fn start(cluster: &Arc<Cluster>, settings: &[(&str, &str)]) -> Result<Self> {
        let environment = TestEnvironment::new(cluster, settings)?;
        environment.run_sql("CHECKPOINT")?;
        let (samples, payment_count, decline_count, expected_totals) = Default::default();
        Ok(Self {
            replica: Replica::start(&environment).await?,
            environment,
            samples,
            payment_count,
            decline_count,
            expected_totals,
        })
    }

    /// Runs load for `duration` to open the replica's connections and fill its caches.
    pub async fn warm_up(self, duration: Duration) -> Result<Self> {
        self.measure_run(self.send_load(Load::from_duration(duration))).await?;
        Ok(self)
    }

    /// The fixtures numbered below this count have been used.
    pub fn payment_count(&self) -> u64 {
        self.payment_count.get()
    }

    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(self.replica.address).await?)
    }

    /// Builds the request for the next fixture, and updates `expected_totals` or `decline_count`.
    pub fn build_next_payment(&self, token: fn(PaymentFixture) -> &'static str, fields: &[&str]) -> Message {
        let fixture = create_fixture(self.payment_count.replace(self.payment_count() + 1));
        match token(fixture) {
            DECLINE_TOKEN => self.decline_count.update(|count| count + 1),
            _ => add_to_sum(&mut self.expected_totals.borrow_mut().charges, fixture.amount()),
        }
        fixture.build_payment_request(&self.environment, token(fixture), fields)
    }

    pub fn build_refund(&self, fixture: PaymentFixture, payment_id: &str) -> Message {
        add_to_sum(&mut self.expected_totals.borrow_mut().refunds, fixture.refund_amount());
        fixture.build_child_request(&self.environment, "refund", payment_id)
    }

    /// Creates a payment and waits for its final status.
    pub async fn run_checkout(&self, connection: &mut Connection) -> Result<()> {
        let response = connection
            .send_expecting_success(&self.build_next_payment(|_| "tok_ok", &[]).with_header("prefer", "wait=30"))
            .await?;
        ensure!(response.parse_json::<Value>()?["status"] == "succeeded", "a checkout returned {response}");
        Ok(())
    }

    /// Sends `load`, and returns the number of payments once all are accepted.
    pub async fn send_load(&self, load: Load) -> Result<u64> {
        let (started_at, sent_count) = (Instant::now(), Cell::new(0));
        let next_request = async || {
            if sent_count.get() == load.count || started_at.elapsed() >= load.duration {
                return None;
            }
            let wait = load
                .interval
                .mul_f64(sent_count.replace(sent_count.get() + 1) as f64)
                .saturating_sub(started_at.elapsed());
            if !wait.is_zero() {
                sleep(wait).await;
            }
            while self.estimate_backlog() > load.max_backlog && started_at.elapsed() < load.duration {
                sleep(SAMPLE_INTERVAL).await;
            }
            Some(self.build_next_payment(load.token, load.fields))
        };
        self.send_concurrently(next_request, |_| Ok(())).await?;
        Ok(sent_count.get())
    }

    /// Sends requests on all connections until `next_request` returns `None`, and passes each response to
    /// `on_accepted`.
    pub async fn send_concurrently(
        &self,
        next_request: impl AsyncFn() -> Option<Message>,
        on_accepted: impl Fn(&Message) -> Result<()>,
    ) -> Result<()> {
        run_concurrently(CONNECTION_COUNT, async || {
            let mut connection = self.connect().await?;
            while let Some(request) = next_request().await {
                let (started_at, mut response) = (Instant::now(), connection.send_request(&request).await?);
                while response.status() == 503 && started_at.elapsed() < STALL_TIMEOUT {
                    sleep(POLL_INTERVAL).await;
                    response = connection.send_request(&request).await?;
                }
                ensure!(matches!(response.status(), 200 | 201), "{request} returned {response}");
                on_accepted(&response)?;
            }
            Ok(())
        })
        .await
    }

    /// Times `work`, which returns its operation count, until all operations are final. Then verifies the ledger.
    pub async fn measure_run(&self, work: impl Future<Output = Result<u64>>) -> Result<Run> {
        let (before, started_at) = (CpuTime::read_current(&self.environment, &self.replica)?, Instant::now());
        let settled = async {
            let count = work.await?;
            self.wait_until_settled().await.map(|()| count)
        };
        let count = tokio::select! { count = settled => count?, never = self.sample_forever() => never };
        let (elapsed, cpu) =
            (started_at.elapsed(), CpuTime::read_current(&self.environment, &self.replica)?.since(before));
        self.record_sample();
        self.verify_ledger()?;
        Ok(Run { started_at, elapsed, count, cpu, peak_mb: read_peak_mb(&self.replica)? })
    }

    /// Polls the sandbox first, which puts no load on the service.
    pub async fn wait_until_settled(&self) -> Result<()> {
        let count_entries = |totals: Totals| totals.charges.count + totals.refunds.count;
        let expected_totals = count_entries(*self.expected_totals.borrow());
        wait_until_zero("operations have not reached the vendor", async || {
            Ok(expected_totals.saturating_sub(count_entries(self.environment.sandbox.get_totals())))
        })
        .await?;
        wait_until_zero("or more operations are not final", async || {
            let mut open_count = 0;
            for list in [
                "payments?status=pending",
                "payments?status=unknown",
                "refunds?status=pending",
                "refunds?status=unknown",
            ] {
                open_count += self.list_objects(&format!("/v1/{list}")).await?.len() as u64;
            }
            Ok(open_count)
        })
        .await
    }

    /// No operation is open at this point, so if only the declined ones failed, all others succeeded.
    fn verify_ledger(&self) -> Result<()> {
        let (ledger, expected_totals) = (self.environment.sandbox.get_totals(), *self.expected_totals.borrow());
        ensure!(ledger == expected_totals, "the vendor's ledger has {ledger:?}, expected {expected_totals:?}");
        let failed_count: u64 =
            self.environment.run_sql("SELECT count(*) FROM operations WHERE released_at IS NOT NULL")?.parse()?;
        ensure!(
            failed_count == self.decline_count.get(),
            "{failed_count} operations failed, but {} were declined",
            self.decline_count.get()
        );
        Ok(())
    }

    /// Returns the first page of `path`, using the operator key.
    pub async fn list_objects(&self, path: &str) -> Result<Vec<Value>> {
        let response =
            self.connect().await?.send_expecting_success(&Message::get(path, &self.environment.operator_key)).await?;
        Ok(response.parse_json::<ListPage>()?.data)
    }

    /// `action` is `pause` or `resume`.
    pub async fn set_vendor_state(&self, action: &str) -> Result<()> {
        let request = Message::post(&format!("/v1/vendors/acme/{action}"), &self.environment.operator_key, "{}".into());
        self.connect().await?.send_expecting_success(&request).await.map(drop)
    }

    /// Returns the sends per second that the vendor received between the offsets `from` and `to` of `run`.
    pub fn compute_rate_between(&self, run: &Run, from: Duration, to: Duration) -> f64 {
        let samples = self.samples.borrow();
        let sample = |offset| {
            samples[samples.partition_point(|sample| sample.at < run.started_at + offset).min(samples.len() - 1)]
        };
        let (first, last) = (sample(from), sample(to));
        (last.sends - first.sends) as f64 / (last.at - first.at).as_secs_f64()
    }

    fn estimate_backlog(&self) -> u64 {
        self.payment_count().saturating_sub(self.samples.borrow().last().map_or(0, |sample| sample.sends))
    }

    async fn sample_forever(&self) -> ! {
        loop {
            self.record_sample();
            sleep(SAMPLE_INTERVAL).await;
        }
    }

    fn record_sample(&self) {
        let (at, time) = (Instant::now(), OffsetDateTime::now_utc());
        self.samples.borrow_mut().push(Sample { at, time, sends: self.environment.sandbox.get_call_counts().sends });
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        // On SIGKILL, the instrumented binary of `make release` would write no profile.
        self.replica.stop_blocking();
    }
}

#[derive(Deserialize)]
pub struct ListPage {
    pub data: Vec<Value>,
}

/// Waits until `get_remaining` returns zero. Fails if the value does not change for `STALL_TIMEOUT`.
pub async fn wait_until_zero(description: &str, get_remaining: impl AsyncFn() -> Result<u64>) -> Result<()> {
    let (mut last, mut progressed_at) = (0, Instant::now());
    while let count @ 1.. = get_remaining().await? {
        if std::mem::replace(&mut last, count) != count {
            progressed_at = Instant::now();
        }
        ensure!(progressed_at.elapsed() < STALL_TIMEOUT, "{count} {description}; no progress for {STALL_TIMEOUT:?}");
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn add_to_sum(sum: &mut Sum, amount: u64) {
    (sum.count, sum.amount) = (sum.count + 1, sum.amount + amount);
}
