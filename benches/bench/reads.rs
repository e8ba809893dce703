//! Latency of API reads and the export on a large, otherwise idle database.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::deployment::{Deployment, ListPage, Run, create_fixture, select_default_token};
use crate::harness::APPS;
use crate::harness::fixture::PaymentFixture;
use crate::harness::http::Message;
use crate::harness::replica::Replica;
use crate::table::{Row, Timings};
use crate::usage::{CpuTime, read_peak_mb};
use crate::{Bench, LARGE_PAYMENT_COUNT, MILLION};

const PAGE_LIMIT: &str = "limit=100";
/// The upper bound on payments that the vendor has received but that are not final yet.
const MAX_IN_FLIGHT: u64 = 1024;

/// A succeeded payment with a customer, so that every filter matches it.
#[derive(Deserialize)]
pub struct StoredPayment {
    pub id: String,
    pub reference: String,
    pub idempotency_key: String,
    pub customer: String,
    pub vendor_transaction_id: String,
    app: String,
    created_at: String,
}

/// A row label, a function that builds the request path, and whether the response must contain the payment.
pub type ReadCase = (&'static str, fn(&StoredPayment) -> String, bool);

const READS: [ReadCase; 15] = [
    ("GET a payment", |payment| format!("/v1/payments/{}", payment.id), true),
    ("its attempts", |payment| format!("/v1/payments/{}/attempts", payment.id), false),
    ("the first page of 100", |_| build_list_path(""), false),
    ("a deep page", |payment| build_list_path(&format!("starting_after={}", payment.id)), false),
    ("by reference", |payment| build_list_path(&format!("reference={}", payment.reference)), true),
    ("by idempotency_key", |payment| build_list_path(&format!("idempotency_key={}", payment.idempotency_key)), true),
    ("by customer", |payment| build_list_path(&format!("customer={}", payment.customer)), false),
    (
        "by vendor_transaction_id",
        |payment| build_list_path(&format!("vendor_transaction_id={}", payment.vendor_transaction_id)),
        true,
    ),
    ("by vendor", |payment| build_list_path(&format!("vendor=acme&starting_after={}", payment.id)), false),
    (
        "by status: succeeded",
        |payment| build_list_path(&format!("status=succeeded&starting_after={}", payment.id)),
        false,
    ),
    ("by status: failed", |payment| build_list_path(&format!("status=failed&starting_after={}", payment.id)), false),
    ("by status: pending", |_| build_list_path("status=pending"), false),
    ("by created_after", |payment| build_list_path(&format!("created_after={}", payment.created_at)), false),
    ("by created_before", |payment| build_list_path(&format!("created_before={}", payment.created_at)), false),
    (
        "the event feed",
        |payment| format!("/v1/events?{PAGE_LIMIT}&starting_after={}", payment.derive_event_id()),
        false,
    ),
];

fn build_list_path(filter: &str) -> String {
    format!("/v1/payments?{PAGE_LIMIT}&{filter}")
}

impl StoredPayment {
    /// An event id is its commit time in microseconds.
    fn derive_event_id(&self) -> String {
        let time = OffsetDateTime::parse(&self.created_at, &Rfc3339).expect("the API's times are RFC 3339");
        format!("evt_{}", time.unix_timestamp_nanos() / 1000)
    }

    fn app_key<'a>(&self, deployment: &'a Deployment) -> Result<&'a str> {
        let app = APPS.iter().position(|app| *app == self.app).with_context(|| format!("unknown app {}", self.app))?;
        Ok(&deployment.environment.app_keys[app])
    }
}

/// Samples `count` random payments by replaying their requests. Returns them with the latencies of the replays.
pub async fn replay_random_payments(deployment: &Deployment, count: u64) -> Result<(Vec<StoredPayment>, Timings)> {
    let is_findable =
        |fixture: &PaymentFixture| fixture.customer().is_some() && select_default_token(*fixture) == "tok_ok";
    let fixtures = std::iter::repeat_with(|| create_fixture(rand::random_range(0..deployment.payment_count())))
        .filter(is_findable);
    let (mut connection, mut found, mut timings) = (deployment.connect().await?, Vec::new(), Timings::default());
    for fixture in fixtures.take(count as usize) {
        let response = timings
            .measure(connection.send_expecting_success(&fixture.build_payment_request(
                &deployment.environment,
                select_default_token(fixture),
                &[],
            )))
            .await?;
        ensure!(response.status() == 200, "a replay returned {response}");
        found.push(response.parse_json()?);
    }
    Ok((found, timings))
}

impl Bench {
    /// Each case reads different payments, with the key of their app. The preceding replay has cached each payment's
    /// row.
    pub async fn run_reads(&mut self) -> Result<()> {
        let (deployment, count) =
            (self.get_large_deployment(LARGE_PAYMENT_COUNT).await?, self.scale_count(500).max(20));
        let name = format!("p99 at {}: a replay", deployment.payment_count());
        self.add_row(
            Row::from_duration(name, replay_random_payments(&deployment, count).await?.1.compute_percentile(99))
                .with_maximum(10.0),
        );
        for (name, build_path, must_contain_payment) in READS {
            let (stored, _) = replay_random_payments(&deployment, count).await?;
            let (mut connection, mut timings, mut listed_count) = (deployment.connect().await?, Timings::default(), 0);
            for payment in &stored {
                let request = Message::get(&build_path(payment), payment.app_key(&deployment)?);
                let response = timings.measure(connection.send_expecting_success(&request)).await?;
                ensure!(
                    !must_contain_payment || response.body.contains(&payment.id),
                    "{request} did not find {}",
                    payment.id
                );
                listed_count += response.parse_json::<ListPage>().map_or(1, |list| list.data.len());
            }
            ensure!((listed_count == 0) == name.ends_with("pending"), "{name} listed {listed_count} objects");
            self.add_row(Row::from_duration(format!("  {name}"), timings.compute_percentile(99)).with_maximum(10.0));
        }
        deployment.measure_run(async { Ok(0) }).await.map(drop)
    }

    /// Exports the period of the first million payments from a new replica, whose peak memory no load has raised.
    pub async fn run_export(&mut self) -> Result<()> {
        let (deployment, count) = (self.get_large_deployment(MILLION).await?, self.scale_count(MILLION));
        let samples = deployment.samples.borrow().clone();
        let find_period_end = |count| {
            let end = samples.iter().find(|sample| sample.sends >= count).context("too few payments were sent")?;
            anyhow::Ok((end.time.format(&Rfc3339)?, end.sends))
        };
        let replica = Replica::start(&deployment.environment).await?;
        count_export_rows(&deployment, &replica, &find_period_end(count / 10)?.0).await?;
        let (small_export_mb, (to, sends)) = (read_peak_mb(&replica)?, find_period_end(count)?);

        let (before, started_at) = (CpuTime::read_current(&deployment.environment, &replica)?, Instant::now());
        let row_count = count_export_rows(&deployment, &replica, &to).await?;
        let (elapsed, cpu) =
            (started_at.elapsed(), CpuTime::read_current(&deployment.environment, &replica)?.since(before));
        ensure!(
            row_count.abs_diff(sends) <= MAX_IN_FLIGHT,
            "the export has {row_count} rows, but the vendor received {sends}"
        );
        let run = Run { started_at, elapsed, count: row_count, cpu, peak_mb: read_peak_mb(&replica)? };
        self.add_row(Row::from_run(format!("An export of {row_count} rows"), &run));
        self.add_row(
            Row::new("  memory beyond that for a tenth of them", run.peak_mb - small_export_mb, "MB").with_maximum(8.0),
        );
        Ok(())
    }
}

/// Downloads the export of all operations that became final before `to`, and returns its row count.
async fn count_export_rows(deployment: &Deployment, replica: &Replica, to: &str) -> Result<u64> {
    let client = reqwest::Client::builder().no_proxy().read_timeout(Duration::from_mins(1)).build()?;
    let request = client.get(format!("http://{}/v1/export?from=2000-01-01&to={to}", replica.address));
    let (mut response, mut line_count) =
        (request.bearer_auth(&deployment.environment.operator_key).send().await?.error_for_status()?, 0);
    while let Some(chunk) = response.chunk().await? {
        line_count += chunk.iter().filter(|&&byte| byte == b'\n').count() as u64;
    }
    line_count.checked_sub(1).context("the export has no header")
}
