//! Throughput scenarios, in operations settled per second.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::console::sign_in;
use crate::deployment::{Deployment, Load, Run, create_fixture, wait_until_zero};
use crate::harness::fixture::PaymentFixture;
use crate::harness::http::Message;
use crate::harness::receiver::{ALLOW_LOOPBACK, Receiver};
use crate::table::{Row, Timings};
use crate::{Bench, LARGE_PAYMENT_COUNT, MILLION};

const RUN_SECONDS: u64 = 15;
const ROUNDS: usize = 3;
/// Bounds the backlog to a few seconds of work: payments can be accepted faster than they settle, and a growing backlog
/// is not a steady state.
const STEADY_MAX_BACKLOG: u64 = 50_000;
/// The allocator's peak varies by this factor between identical runs, so the memory growth target allows for it.
const MEMORY_TOLERANCE: f64 = 1.25;

/// The fields of a payment that are needed to refund it.
#[derive(Deserialize)]
struct CreatedPayment {
    id: String,
    reference: String,
}

impl Bench {
    /// Measures the rate on an empty database, to which the other targets are relative.
    pub async fn run_baseline(&mut self) -> Result<Run> {
        if let Some(baseline) = self.baseline {
            return Ok(baseline);
        }
        let run = self.measure_after_warm_up(&self.start_deployment(&[]).await?).await?;
        self.add_row(Row::from_run("Settled, on an empty database", &run).with_peer_target());
        Ok(*self.baseline.insert(run))
    }

    pub async fn run_slow_vendor(&mut self) -> Result<()> {
        let deployment = self.start_deployment(&[("vendors.acme.max_in_flight", "2000")]).await?;
        deployment.environment.sandbox.configure(|conditions| conditions.latency = Duration::from_millis(500))?;
        deployment.measure_run(deployment.send_load(Load::from_count(self.scale_count(4000)))).await?;
        let run = deployment.measure_run(deployment.send_load(Load::from_count(self.scale_count(80_000)))).await?;
        self.add_row(Row::from_run("A vendor of 500 ms, 2,000 in flight", &run).with_minimum(0.9 * 4000.0));
        // The pool keeps idle connections for minutes, so the current count is also the peak.
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'payonce'";
        self.add_row(
            Row::new("  database connections", deployment.environment.run_sql(sql)?.parse()?, "").with_maximum(16.0),
        );
        Ok(())
    }

    pub async fn run_webhooks(&mut self) -> Result<()> {
        let baseline = self.run_baseline().await?;
        let deployment = self.start_deployment(&[ALLOW_LOOPBACK]).await?;
        let (receiver, lag) =
            (Receiver::register(&deployment.environment, deployment.replica.address).await?, Cell::default());
        let deliver = async |duration| {
            let count = deployment.send_load(Load::from_duration(duration)).await?;
            deployment.wait_until_settled().await?;
            let (settled_at, undelivered) =
                (Instant::now(), || deployment.payment_count().saturating_sub(receiver.lock_events().len() as u64));
            wait_until_zero("events are not delivered", async || Ok(undelivered())).await?;
            lag.set(settled_at.elapsed());
            Ok(count)
        };
        deployment.measure_run(deliver(self.get_warm_up_duration())).await?;
        let run = deployment.measure_run(deliver(self.scale_seconds(RUN_SECONDS))).await?;
        self.add_row(Row::from_run("Settled and delivered by webhook", &run).with_minimum(baseline.rate() / 2.0));
        self.add_row(Row::from_duration("  last delivery after last settlement", lag.get()).with_maximum(1000.0));
        Ok(())
    }

    pub async fn run_refunds(&mut self) -> Result<()> {
        let baseline = self.run_baseline().await?;
        let (deployment, created) = (self.start_deployment(&[]).await?, RefCell::new(Vec::new()));
        let next_request = async || {
            (deployment.payment_count() < baseline.count).then(|| deployment.build_next_payment(|_| "tok_ok", &[]))
        };
        deployment
            .send_concurrently(next_request, |response| {
                let CreatedPayment { id, reference } = response.parse_json()?;
                let number =
                    reference.rsplit('-').next().context("the reference has no fixture number suffix")?.parse()?;
                created.borrow_mut().push((create_fixture(number), id));
                Ok(())
            })
            .await?;
        deployment.wait_until_settled().await?;
        let refund = async || created.borrow_mut().pop().map(|(fixture, id)| deployment.build_refund(fixture, &id));
        let run = deployment
            .measure_run(async { deployment.send_concurrently(refund, |_| Ok(())).await.map(|()| baseline.count) })
            .await?;
        self.add_row(Row::from_run("Refunds", &run).with_minimum(baseline.rate() / 2.0));
        Ok(())
    }

    /// Drops every second response, because dropping all would open the circuit. The rate of the affected payments is
    /// computed from the run's duration minus the time that the others take at the baseline rate.
    pub async fn run_lost_responses(&mut self) -> Result<()> {
        let baseline = self.run_baseline().await?;
        let deployment = self.start_warm_deployment(&[]).await?;
        let token = |fixture: PaymentFixture| if fixture.number.is_multiple_of(2) { "tok_drop" } else { "tok_ok" };
        let run = deployment
            .measure_run(deployment.send_load(Load { token, ..Load::from_duration(self.scale_seconds(RUN_SECONDS)) }))
            .await?;
        let lost_rate = (2.0 / run.rate() - 1.0 / baseline.rate()).max(1.0 / baseline.rate()).recip();
        self.add_row(Row::from_run("Half of the first responses lost", &run));
        self.add_row(
            Row::new("  lost only: 1 / (2/mixed - 1/plain)", lost_rate, "/s").with_minimum(baseline.rate() / 4.0),
        );
        let alerts = deployment.list_objects("/v1/alerts").await?;
        let other_count = alerts.iter().filter(|alert| alert["kind"] != "vendor_degraded").count();
        self.add_row(Row::new("  alerts other than vendor_degraded", other_count as f64, "").with_expected(0.0));
        Ok(())
    }

    pub async fn run_backlog(&mut self) -> Result<()> {
        let (baseline, count) = (self.run_baseline().await?, self.scale_count(MILLION));
        let deployment = self.start_deployment(&[]).await?;
        deployment.set_vendor_state("pause").await?;
        let started_at = Instant::now();
        deployment.send_load(Load::from_count(count)).await?;
        self.add_row(Row::new(
            "Accepted while the vendor is paused",
            count as f64 / started_at.elapsed().as_secs_f64(),
            "/s",
        ));
        self.measure_reads_under_backlog(&deployment).await?;
        let run = deployment.measure_run(async { deployment.set_vendor_state("resume").await.map(|()| count) }).await?;
        self.add_row(Row::from_run(format!("A backlog of {count} drains"), &run).with_minimum(0.7 * baseline.rate()));
        let initial_rate = deployment.compute_rate_between(&run, Duration::ZERO, run.elapsed / 5);
        self.add_row(
            Row::new("  in the first fifth of that time", initial_rate, "/s").with_minimum(0.7 * baseline.rate()),
        );
        self.add_memory_row(&run, &baseline);
        Ok(())
    }

    async fn measure_reads_under_backlog(&mut self, deployment: &Deployment) -> Result<()> {
        let (key, mut connection) = (&deployment.environment.operator_key, deployment.connect().await?);
        let session = sign_in(&mut connection, key).await?;
        for (name, request) in [
            ("/metrics", Message::get("/metrics", key)),
            ("/v1/vendors", Message::get("/v1/vendors", key)),
            ("the console's overview", Message::get("/console", "").with_header("cookie", &session)),
            ("a pause", Message::post("/v1/vendors/acme/pause", key, "{}".into())),
            ("?status=succeeded", Message::get("/v1/payments?status=succeeded", key)),
        ] {
            let mut timings = Timings::default();
            for _ in 0..20 {
                timings.measure(connection.send_expecting_success(&request)).await?;
            }
            self.add_row(
                Row::from_duration(format!("  {name}, slowest of 20"), timings.compute_percentile(100))
                    .with_maximum(50.0),
            );
        }
        Ok(())
    }

    /// Keeps its database for the scenarios that need a large one.
    pub async fn run_steady_load(&mut self) -> Result<()> {
        let (deployment, interval) = (self.start_warm_deployment(&[]).await?, self.scale_seconds(600) / 10);
        let run = deployment
            .measure_run(
                deployment.send_load(Load { max_backlog: STEADY_MAX_BACKLOG, ..Load::from_duration(interval * 10) }),
            )
            .await?;
        let rates: Vec<_> = (0..10)
            .map(|index| deployment.compute_rate_between(&run, interval * index, interval * (index + 1)))
            .collect();
        println!("Rates of each tenth of the steady run: {rates:.0?}");
        self.add_row(Row::from_run(format!("A steady {} s", (interval * 10).as_secs()), &run));
        self.add_row(Row::new("  its first tenth", rates[0], "/s"));
        self.add_row(Row::new("  its last tenth", rates[9], "/s").with_minimum(0.8 * rates[0]));
        self.large_deployment = Some(deployment.into());
        Ok(())
    }

    /// Alternates with runs on an empty database, because machine performance drifts while the large one is populated.
    pub async fn run_large_database(&mut self) -> Result<()> {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let deployment = self.get_large_deployment(LARGE_PAYMENT_COUNT).await?;
            let empty = self.measure_after_warm_up(&self.start_deployment(&[]).await?).await?;
            rounds.push((deployment.payment_count(), empty, self.measure_after_warm_up(&deployment).await?));
        }
        let rate_ratio = |(_, empty, large): &(u64, Run, Run)| large.rate() / empty.rate();
        println!(
            "Each round's ratio to the empty database's rate: {:.2?}",
            rounds.iter().map(rate_ratio).collect::<Vec<_>>()
        );
        rounds.sort_by(|left, right| rate_ratio(left).total_cmp(&rate_ratio(right)));
        let (stored_count, empty, large) = rounds[ROUNDS / 2];
        self.add_row(
            Row::from_run(format!("Settled, with {stored_count} stored"), &large).with_minimum(0.7 * empty.rate()),
        );
        self.add_memory_row(&large, &empty);
        self.add_row(Row::from_run("  on an empty database, just before", &empty));
        Ok(())
    }

    /// Excludes a warm-up period from the measurement.
    async fn measure_after_warm_up(&self, deployment: &Deployment) -> Result<Run> {
        deployment.measure_run(deployment.send_load(Load::from_duration(self.get_warm_up_duration()))).await?;
        deployment.measure_run(deployment.send_load(Load::from_duration(self.scale_seconds(RUN_SECONDS)))).await
    }

    fn add_memory_row(&mut self, run: &Run, baseline: &Run) {
        self.add_row(Row::new("  peak memory", run.peak_mb, "MB").with_maximum(MEMORY_TOLERANCE * baseline.peak_mb));
    }
}
