//! `payonce check`: validates the settings, the database and the credentials of each vendor.

use anyhow::{Result, ensure};

use super::output::print_line;
use crate::config::Settings;
use crate::store::SchemaError;

pub async fn run(settings: Settings) -> Result<()> {
    let vendors = settings.build_pipeline_options(false)?.vendors;
    let mut all_passed = print_check_result("settings", Ok("valid".into()))?;
    all_passed &=
        print_check_result("database", check_database(&settings).await.map_err(|error| format!("{error:#}")))?;
    for vendor in &vendors {
        all_passed &= print_check_result(&format!("vendors.{}", vendor.name()), vendor.check_connection().await)?;
    }
    for vendor in &vendors {
        print_line!("\nRequests to {}:\n\n{}", vendor.name(), vendor.preview_requests())?;
    }
    ensure!(all_passed, "at least one check failed; see the lines marked FAIL");
    Ok(())
}

async fn check_database(settings: &Settings) -> Result<String> {
    match super::open_store(settings).await?.migrator.check_schema().await {
        Ok(()) => Ok("reachable, durable and up to date".into()),
        Err(SchemaError::PendingMigrations(pending_count)) => {
            Ok(format!("reachable and durable; `serve` or `migrate` will apply {pending_count} migrations"))
        }
        Err(error) => Err(error.into()),
    }
}

fn print_check_result(check_name: &str, result: Result<String, String>) -> Result<bool> {
    match &result {
        Ok(summary) => print_line!("ok    {check_name}: {summary}")?,
        Err(error) => print_line!("FAIL  {check_name}: {error}")?,
    }
    Ok(result.is_ok())
}
