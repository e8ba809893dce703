//! `payonce recover`: starts the recovery from a restore that payonce cannot detect.

use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::output::print_line;
use super::replica::ReplicaRuntime;
use crate::config::Settings;
use crate::jobs::RestoreRecovery;
use crate::pipeline::BackgroundTasks;

#[derive(clap::Args)]
pub struct Args {
    /// How long new operations are looked up before they are sent. Cover your callers' longest retry
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    caution: Duration,
    /// You have read the reports of the fallbacks that have no look-up, and no app will repeat what they charged
    #[arg(long)]
    fallbacks_checked: bool,
}

pub async fn run(Args { caution, fallbacks_checked }: Args, settings: Settings) -> Result<()> {
    let (options, store) = (settings.build_pipeline_options(false)?, super::open_store(&settings).await?);
    store.migrator.apply_migrations().await?;
    let has_unchecked_fallbacks = options.vendors.len() > 1 && !fallbacks_checked;
    store.installation.record_restore("`payonce recover` was run.", caution, fallbacks_checked).await?;
    let mut tasks = BackgroundTasks::new();
    let replica = ReplicaRuntime::start(store, &settings, options, CancellationToken::new(), &mut tasks).await?;
    let marked_count = RestoreRecovery::new(&replica.store, &replica.pipeline).mark_open_operations().await?;
    replica.drain().await;
    print_line!(
        "{marked_count} open operations are now Unknown, and will be looked up before anything is sent again."
    )?;
    print_line!("For {}, so will each new one.", humantime::format_duration(caution))?;
    if has_unchecked_fallbacks {
        print_line!("One that names a fallback without a look-up will be held for a person: see --fallbacks-checked.")?;
    }
    Ok(())
}
