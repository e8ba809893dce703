//! Scenarios without load: single-payment latency, idle CPU usage, and the duration of CLI commands.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::Bench;
use crate::harness::replica::Replica;
use crate::table::{Row, Timings};

const COMMANDS: [&[&str]; 6] = [
    &["--version"],
    &["migrate"],
    &["check"],
    &["keys", "create", "--viewer", "finance"],
    &["keys", "list"],
    &["openapi"],
];
const REPETITIONS: usize = 5;

impl Bench {
    pub async fn run_single_payment(&mut self) -> Result<()> {
        let (deployment, count) = (self.start_warm_deployment(&[]).await?, self.scale_count(300).max(20));
        let (mut connection, mut timings) = (deployment.connect().await?, Timings::default());
        deployment
            .measure_run(async {
                for _ in 0..count {
                    sleep(Duration::from_millis(10)).await;
                    timings.measure(deployment.run_checkout(&mut connection)).await?;
                }
                Ok(count)
            })
            .await?;
        self.add_row(
            Row::from_duration("A single payment, to its final status: median", timings.compute_percentile(50))
                .with_peer_target(),
        );
        self.add_row(Row::from_duration("  p99", timings.compute_percentile(99)));
        Ok(())
    }

    pub async fn run_idle(&mut self) -> Result<()> {
        let deployment = self.start_warm_deployment(&[]).await?;
        // Waits for background cleanup after the warm-up load.
        sleep(self.get_warm_up_duration()).await;
        let idle_period = async {
            sleep(self.scale_seconds(15)).await;
            Ok(0)
        };
        let run = deployment.measure_run(idle_period).await?;
        let to_core_percent = |cpu: Duration| 100.0 * cpu.div_duration_f64(run.elapsed);
        self.add_row(
            Row::new("Idle: the service's share of a core", to_core_percent(run.cpu.service), "%").with_maximum(1.0),
        );
        self.add_row(Row::new("  Postgres's", to_core_percent(run.cpu.postgres), "%"));
        Ok(())
    }

    /// Reports the median duration of each command.
    pub async fn run_commands(&mut self) -> Result<()> {
        let deployment = self.start_deployment(&[]).await?;
        for args in COMMANDS {
            let mut timings = Timings::default();
            for _ in 0..REPETITIONS {
                timings.measure(async { deployment.environment.run_command(args) }).await?;
            }
            self.add_row(Row::from_duration(format!("payonce {}", args.join(" ")), timings.compute_percentile(50)));
        }
        let (mut start_timings, mut stop_timings) = (Timings::default(), Timings::default());
        for _ in 0..REPETITIONS {
            stop_timings.measure(start_timings.measure(Replica::start(&deployment.environment)).await?.stop()).await?;
        }
        self.add_row(Row::from_duration("payonce serve, until it listens", start_timings.compute_percentile(50)));
        self.add_row(Row::from_duration("  from SIGTERM until it exits", stop_timings.compute_percentile(50)));
        Ok(())
    }
}
