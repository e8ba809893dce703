//! The benchmark: one replica with default settings, on the same machine as Postgres, the clients and the vendor.

mod console;
mod deployment;
#[path = "../harness/mod.rs"]
pub mod harness;
mod incidents;
mod neighbors;
mod no_load;
mod rates;
mod reads;
mod table;
mod usage;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use deployment::{Deployment, Load, Run};
use harness::Cluster;
use table::{Row, TABLE_HEADER};

const MILLION: u64 = 1_000_000;
/// The number of payments in a large database.
const LARGE_PAYMENT_COUNT: u64 = 5 * MILLION;

const POSTGRES_SETTINGS: [(&str, &str); 9] = [
    ("max_connections", "200"),
    ("shared_buffers", "2GB"),
    ("max_wal_size", "8GB"),
    ("min_wal_size", "2GB"),
    ("checkpoint_timeout", "30min"),
    ("fsync", "on"),
    ("synchronous_commit", "on"),
    ("full_page_writes", "on"),
    ("jit", "off"),
];

const METHODOLOGY: &str = "\
A rate is the operations that 256 connections got accepted, divided by the time until the last was final. The rate
of a part of a run counts the vendor's received sends. Memory is the service's peak resident set, and µs are CPU
time per operation. After each run, the vendor's ledger was compared with the clients' requests.";

/// Benchmarks payonce, verifies each run against the vendor's ledger, and prints a table.
#[derive(Parser)]
struct Options {
    /// Defaults to all. Scenarios whose target is relative to the baseline run `plain` first
    scenarios: Vec<Scenario>,
    /// Multiplies every count and duration. The targets assume 1, the default under `cargo bench`
    #[arg(long, default_value = "0.005", default_value_if("bench", "true", "1"), hide_default_value = true)]
    scale: f64,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// Listed in execution order: the last ones share the database that `steady` populates.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    #[value(name = "plain")]
    Baseline,
    #[value(name = "lone")]
    SinglePayment,
    Idle,
    Commands,
    SlowVendor,
    Webhooks,
    Refunds,
    #[value(name = "lost-replies")]
    LostResponses,
    Outage,
    #[value(name = "overtake")]
    Priority,
    Neighbors,
    Backlog,
    Steady,
    Large,
    Reads,
    Console,
    Export,
}

struct Bench {
    large_deployment: Option<Rc<Deployment>>,
    cluster: Arc<Cluster>,
    scale: f64,
    baseline: Option<Run>,
    rows: Vec<Row>,
}

fn main() -> Result<()> {
    let Options { scenarios, scale, .. } = Options::parse();
    ensure!((0.001..=1.5).contains(&scale), "--scale must be from 0.001 to 1.5");
    println!(
        "Benchmark of {} at scale {scale}, on {} cores\n",
        harness::get_binary_path().display(),
        std::thread::available_parallelism()?
    );
    let (runtime, started_at, mut failures) = (harness::build_runtime()?, Instant::now(), Vec::new());
    let mut bench = Bench {
        large_deployment: None,
        cluster: Cluster::start(&POSTGRES_SETTINGS)?,
        scale,
        baseline: None,
        rows: Vec::new(),
    };
    for &scenario in
        Scenario::value_variants().iter().filter(|candidate| scenarios.is_empty() || scenarios.contains(candidate))
    {
        println!("{:4} s: {scenario:?}", started_at.elapsed().as_secs());
        // Continues after a failure, so that one scenario does not discard the results of a long run.
        if let Err(error) = runtime.block_on(bench.run_scenario(scenario)) {
            println!("FAILED: {error:#}");
            failures.push(format!("{scenario:?}: {error:#}"));
        }
    }
    println!("\n{TABLE_HEADER}");
    bench.rows.iter().for_each(|row| println!("{row}"));
    let target_results: Vec<_> = bench.rows.iter().filter_map(Row::is_met).collect();
    let met_count = target_results.iter().filter(|&&is_met| is_met).count();
    println!(
        "\n{METHODOLOGY}\n\n{met_count} of {} targets met, in {} s.",
        target_results.len(),
        started_at.elapsed().as_secs()
    );
    ensure!(failures.is_empty(), "scenarios have failed:\n{}", failures.join("\n"));
    Ok(())
}

impl Bench {
    async fn run_scenario(&mut self, scenario: Scenario) -> Result<()> {
        match scenario {
            Scenario::Baseline => self.run_baseline().await.map(drop),
            Scenario::SinglePayment => self.run_single_payment().await,
            Scenario::Idle => self.run_idle().await,
            Scenario::Commands => self.run_commands().await,
            Scenario::SlowVendor => self.run_slow_vendor().await,
            Scenario::Webhooks => self.run_webhooks().await,
            Scenario::Refunds => self.run_refunds().await,
            Scenario::LostResponses => self.run_lost_responses().await,
            Scenario::Outage => self.run_outage().await,
            Scenario::Priority => self.run_priority().await,
            Scenario::Neighbors => self.run_neighbors().await,
            Scenario::Backlog => self.run_backlog().await,
            Scenario::Steady => self.run_steady_load().await,
            Scenario::Large => self.run_large_database().await,
            Scenario::Reads => self.run_reads().await,
            Scenario::Console => self.run_console().await,
            Scenario::Export => self.run_export().await,
        }
    }

    fn add_row(&mut self, row: Row) {
        println!("{row}");
        self.rows.push(row);
    }

    fn scale_count(&self, unscaled: u64) -> u64 {
        (unscaled as f64 * self.scale).ceil() as u64
    }

    fn scale_seconds(&self, unscaled: u64) -> Duration {
        Duration::from_secs(self.scale_count(unscaled).max(2))
    }

    fn get_warm_up_duration(&self) -> Duration {
        Duration::from_secs(self.scale_count(3))
    }

    async fn start_deployment(&self, settings: &[(&str, &str)]) -> Result<Deployment> {
        Deployment::start(&self.cluster, settings).await
    }

    async fn start_warm_deployment(&self, settings: &[(&str, &str)]) -> Result<Deployment> {
        self.start_deployment(settings).await?.warm_up(self.get_warm_up_duration()).await
    }

    /// Returns the shared deployment, populated to `payment_count` (scaled), then vacuumed and checkpointed.
    async fn get_large_deployment(&mut self, payment_count: u64) -> Result<Rc<Deployment>> {
        let deployment = match self.large_deployment.clone() {
            Some(deployment) => deployment,
            None => self.start_deployment(&[]).await?.into(),
        };
        self.large_deployment = Some(deployment.clone());
        deployment
            .measure_run(deployment.send_load(Load::from_count(
                self.scale_count(payment_count).saturating_sub(deployment.payment_count()),
            )))
            .await?;
        deployment.environment.run_sql("VACUUM ANALYZE")?;
        deployment.environment.run_sql("CHECKPOINT")?;
        Ok(deployment)
    }
}
