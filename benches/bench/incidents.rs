//! Scenarios for a vendor outage, and for checkouts queued behind a low-priority billing run.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::Bench;
use crate::deployment::{Deployment, Load, wait_until_zero};
use crate::table::{Row, Timings};

/// The default of `circuit.cooldown`.
const COOLDOWN: Duration = Duration::from_secs(5);
/// Time for the calls that were in flight when the circuit opened to complete.
const IN_FLIGHT_GRACE_PERIOD: Duration = Duration::from_secs(1);

impl Bench {
    /// The ledger check at the end of every run verifies that no payment fails and that each is charged once.
    pub async fn run_outage(&mut self) -> Result<()> {
        let (deployment, count) = (self.start_deployment(&[]).await?, self.scale_count(100_000));
        let duration = self.scale_seconds(60).max(2 * COOLDOWN);
        deployment.environment.sandbox.set_outage(true);
        let load = Load { token: |_| "tok_ok", interval: duration.div_f64(count as f64), ..Load::from_count(count) };
        let (_, (opened_at, calls_before)) =
            tokio::try_join!(deployment.send_load(load), wait_for_open_circuit(&deployment))?;
        let cooldowns = opened_at.elapsed().div_duration_f64(COOLDOWN).ceil();
        let calls_while_open = count_vendor_calls(&deployment) - calls_before;
        deployment.environment.sandbox.set_outage(false);
        let run = deployment.measure_run(async { Ok(count) }).await?;

        let failed = deployment.list_objects("/v1/payments?status=failed").await?.len();
        let (alerts, exceptions) = (
            deployment.list_objects("/v1/alerts").await?.len(),
            deployment.list_objects("/v1/exceptions").await?.len(),
        );
        let charges = deployment.environment.sandbox.get_totals().charges.count;
        self.add_row(
            Row::new(format!("An outage of {} s: charges after it", duration.as_secs()), charges as f64, "")
                .with_expected(count as f64),
        );
        self.add_row(Row::new("  calls before the circuit opened", calls_before as f64, ""));
        // A circuit breaker probe stops at its first failure.
        self.add_row(
            Row::new("  calls per cooldown while open", calls_while_open as f64 / cooldowns, "").with_maximum(1.0),
        );
        self.add_row(Row::new("  alerts", alerts as f64, "").with_expected(1.0));
        self.add_row(Row::new("  failed payments and exceptions", (failed + exceptions) as f64, "").with_expected(0.0));
        self.add_row(Row::new("  from its end until all are final", run.elapsed.as_secs_f64(), "s"));
        Ok(())
    }

    /// Pauses the vendor while the billing run is accepted, so that all of it is queued before the first checkout.
    pub async fn run_priority(&mut self) -> Result<()> {
        let (deployment, count) = (self.start_deployment(&[]).await?, self.scale_count(200_000));
        deployment.set_vendor_state("pause").await?;
        deployment.send_load(Load { fields: &[r#""priority":"low""#], ..Load::from_count(count) }).await?;
        let (mut timings, mut checkout_count) = (Timings::default(), 0);
        let run_checkouts = async {
            deployment.set_vendor_state("resume").await?;
            let mut connection = deployment.connect().await?;
            while checkout_count == 0 || count_vendor_calls(&deployment) < count / 2 {
                timings.measure(deployment.run_checkout(&mut connection)).await?;
                checkout_count += 1;
                sleep(Duration::from_millis(10)).await;
            }
            Ok(count + checkout_count)
        };
        let run = deployment.measure_run(run_checkouts).await?;
        self.add_row(Row::from_run(format!("A billing run of {count}"), &run));
        self.add_row(Row::new("  checkouts made in its first half", checkout_count as f64, "").with_minimum(2.0));
        self.add_row(Row::from_duration("  their median", timings.compute_percentile(50)));
        self.add_row(Row::from_duration("  the slowest", timings.compute_percentile(100)).with_maximum(1000.0));
        Ok(())
    }
}

/// Returns the time at which the circuit was open, and the vendor's call count at that time.
async fn wait_for_open_circuit(deployment: &Deployment) -> Result<(Instant, u64)> {
    wait_until_zero("alert is missing", async || Ok(deployment.list_objects("/v1/alerts").await?.is_empty().into()))
        .await?;
    sleep(IN_FLIGHT_GRACE_PERIOD).await;
    ensure!(
        deployment.list_objects("/v1/vendors").await?.iter().all(|vendor| vendor["circuit"] == "open"),
        "the circuit is not open"
    );
    Ok((Instant::now(), count_vendor_calls(deployment)))
}

fn count_vendor_calls(deployment: &Deployment) -> u64 {
    let counts = deployment.environment.sandbox.get_call_counts();
    counts.sends + counts.lookups
}
