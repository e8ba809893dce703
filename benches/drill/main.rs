//! The crash drill: a chaos test that injects faults into replicas under load, then verifies the vendor's ledger.

mod apps;
mod audit;
mod faults;
mod fleet;
#[path = "../harness/mod.rs"]
pub mod harness;
mod invariants;
mod proxy;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use strum::VariantArray;

use apps::Apps;
use faults::{Fault, Faults, LoadThrottle};
use fleet::Fleet;
use harness::receiver::{ALLOW_LOOPBACK, Receiver};
use harness::{Cluster, TestEnvironment};
use invariants::Violations;
use proxy::Proxy;

const CALLER_COUNT: usize = 256;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// After this long without progress, the drill stops and reports unfinished operations as violations.
const STALL_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_PRINTED_VIOLATIONS: usize = 5;

/// Keeps the default durability, with a small WAL for fast crash recovery.
const POSTGRES_SETTINGS: [(&str, &str); 3] =
    [("shared_buffers", "512MB"), ("max_wal_size", "384MB"), ("min_wal_size", "384MB")];

/// Short timeouts and backoffs, so that recovery from one fault does not span many later ones.
const SETTINGS: [(&str, &str); 7] = [
    ("vendors.acme.timeout", "1s"),
    ("retry.max_attempts", "100"),
    ("retry.initial_backoff", "100ms"),
    ("retry.max_backoff", "1s"),
    ("circuit.cooldown", "300ms"),
    ("webhooks.timeout", "1s"),
    ALLOW_LOOPBACK,
];

/// Sends payments while injecting faults, then compares the responses, the database, the feed, the webhooks and the
/// ledger.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 6000, value_parser = clap::value_parser!(u64).range(100..=10_000_000))]
    payments: u64,
    /// Process kills. Also the number of connection cuts before and after a commit; every other fault occurs once per
    /// 25
    #[arg(long, default_value_t = 10)]
    kills: u64,
    /// Database crashes
    #[arg(long, default_value_t = 2)]
    crashes: u64,
    /// Determines the payments and the faults, but not their interleaving
    #[arg(long, default_value_t = rand::random::<u32>().into(), hide_default_value = true)]
    seed: u64,
    /// Passed by `cargo bench`
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    println!(
        "Drill of {} payments on {}, with --seed {}",
        options.payments,
        harness::get_binary_path().display(),
        options.seed
    );
    let (runtime, cluster) = (harness::build_runtime()?, Cluster::start(&POSTGRES_SETTINGS)?);
    let proxy = Proxy::start(cluster.postgres.port())?;
    let mut environment = TestEnvironment::new(&cluster, &SETTINGS)?;
    let (password, address) = (cluster.postgres.password(), proxy.address());
    environment.set_config(
        "database.url",
        &format!("postgres://postgres:{password}@{address}/{}?sslmode=disable", environment.database),
    );
    environment.set_config("webhooks.schedule", &["500ms"; 60].join(","));

    let outcome = runtime.block_on(run_drill(&options, &environment, &proxy));
    environment.log_directory.disable_cleanup(outcome.is_err());
    outcome.with_context(|| {
        format!("the drill has failed; the replicas' logs are in {}", environment.log_directory.path().display())
    })
}

async fn run_drill(options: &Options, environment: &TestEnvironment, proxy: &Proxy) -> Result<()> {
    let (started_at, fleet, throttle) =
        (Instant::now(), &Fleet::start(environment).await?, &LoadThrottle::new(options.payments));
    let receiver =
        &Receiver::register(environment, fleet.find_serving_address().context("no replica is serving")?).await?;
    let apps = Apps::new(environment, fleet, throttle, options.seed);
    let faults = Faults { options, environment, fleet, proxy, receiver, throttle, injected_counts: Default::default() };
    let work = async {
        tokio::try_join!(
            faults.inject_all(),
            harness::run_concurrently(CALLER_COUNT, async || apps.run_caller().await),
            apps.follow_feed()
        )
    };
    let result = tokio::select! {
        failed = work => failed.map(drop),
        result = monitor_progress(&apps, &faults) => result,
    };
    let result = match result {
        Ok(()) => fleet.stop().await,
        error => error,
    };
    // Checks the invariants even after an aborted run, because the violations may explain the error.
    result.as_ref().inspect_err(|error| println!("\nThe run was aborted: {error:#}")).ok();
    let has_passed = print_report(&apps, &faults)?;
    result?;
    ensure!(has_passed, "at least one invariant was violated");
    println!("\nPassed in {} s.", started_at.elapsed().as_secs());
    Ok(())
}

/// Prints progress until all operations are final and all webhooks are delivered.
async fn monitor_progress(apps: &Apps<'_>, faults: &Faults<'_>) -> Result<()> {
    println!("\n seconds  payments      open    events  webhooks     kills   crashes");
    let started_at = Instant::now();
    let (mut reported_at, mut progressed_at, mut last) = (started_at, started_at, Default::default());
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (events, webhooks) = (apps.app_event_count.get(), faults.receiver.lock_events().len());
        let progress = (faults.throttle.started_count(), apps.count_open_operations(), events, webhooks);
        if std::mem::replace(&mut last, progress) != progress {
            progressed_at = Instant::now();
        }
        let is_done = apps.are_done() && webhooks >= events;
        if is_done || reported_at.elapsed() >= REPORT_INTERVAL {
            reported_at = Instant::now();
            let (seconds, (payments, open, ..)) = (started_at.elapsed().as_secs(), progress);
            let (kills, crashes) = (faults.count_injected(Fault::Kill), faults.count_injected(Fault::Crash));
            println!("{seconds:8}{payments:10}{open:10}{events:10}{webhooks:10}{kills:10}{crashes:10}");
        }
        if is_done {
            return Ok(());
        }
        if progressed_at.elapsed() >= STALL_TIMEOUT {
            bail!("no progress for {} s", STALL_TIMEOUT.as_secs());
        }
    }
}

/// Prints the results, and returns true if there are no violations.
fn print_report(apps: &Apps, faults: &Faults) -> Result<bool> {
    let (environment, last_event) = (faults.environment, apps.last_event().unwrap_or_default());
    let mut records = apps.records.take();
    (records.stored_operations, records.stored_events) =
        (audit::load_operations(environment)?, audit::load_event_ids(environment, last_event)?);
    (records.ledger, records.webhooks) = (audit::load_ledger(environment)?, faults.receiver.lock_events().clone());
    let calls = environment.sandbox.get_call_counts();
    let record_counts = [
        ("acknowledgements", records.acknowledged.len() as u64),
        ("operations in the database", records.stored_operations.len() as u64),
        ("events read live", records.feed.len() as u64),
        ("webhooks received", records.webhooks.len() as u64),
        ("entries in the ledger", records.ledger.len() as u64),
        ("sends to the vendor", calls.sends),
        ("look-ups at the vendor", calls.lookups),
    ];
    println!("\nFaults");
    Fault::VARIANTS.iter().for_each(|&fault| println!("{:10}  {fault}", faults.count_injected(fault)));
    println!("\nCompared");
    record_counts.iter().for_each(|(name, count)| println!("{count:10}  {name}"));

    println!("\nFound");
    let violations = Violations::from_records(&records);
    let (exceptions, unexpected_responses, missed) =
        (audit::load_open_exceptions(environment)?, apps.unexpected_responses.take(), faults.list_missed_faults());
    let other_categories = [
        ("open exceptions", &exceptions[..]),
        ("rejected requests", &unexpected_responses),
        ("faults not injected", &missed),
    ];
    let mut has_passed = true;
    for (name, messages) in violations.list_categories().into_iter().chain(other_categories) {
        println!("{:10}  {name}", messages.len());
        messages.iter().take(MAX_PRINTED_VIOLATIONS).for_each(|message| println!("{:14}{message}", ""));
        has_passed &= messages.is_empty();
    }
    Ok(has_passed)
}
