//! Commands and wiring.

// These macros panic if the stream is closed. Use `output::print_line!`.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod check;
mod dev;
mod health;
mod keys;
mod output;
mod recover;
mod replica;
pub mod sandbox;
mod serve;
mod signals;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use crate::config::Settings;
use crate::store::{Database, Store};
use crate::telemetry;
use output::print_line;

/// Payment orchestration that charges at most once, despite timeouts, retries and crashes.
#[derive(Parser)]
#[command(name = "payonce", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A TOML file of settings. PAYONCE__SECTION__KEY and DATABASE_URL override it
    #[arg(long, global = true, value_name = "FILE", env = "PAYONCE_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run locally: an embedded Postgres, the sandbox vendor, the API and the workers
    Dev(dev::Args),
    /// Run in production: migrate, then serve until SIGTERM, SIGINT or SIGHUP
    Serve(serve::Args),
    /// Apply pending database migrations
    Migrate,
    /// Check the settings, the database and each vendor's credentials, without moving money
    Check,
    /// Probe the readiness of the replica at server.listen, and exit 0 if it is ready
    Health,
    /// After a restore or a lossy failover, and before serving: treat every open operation as possibly sent
    Recover(recover::Args),
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Run only the sandbox vendor
    Sandbox(sandbox::Args),
    /// Print the API's OpenAPI description
    Openapi,
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let settings = Settings::load(self.config.as_deref(), std::env::vars_os())?;
        let _exporter = telemetry::init(&settings.log)?;
        let runtime = Builder::new_multi_thread().worker_threads(settings.server.threads).enable_all().build()?;
        runtime.block_on(self.command.run(settings))
    }
}

impl Command {
    async fn run(self, settings: Settings) -> Result<()> {
        match self {
            Self::Dev(args) => dev::run(args, settings).await,
            Self::Serve(args) => serve::run(args, settings).await,
            Self::Check => check::run(settings).await,
            Self::Health => health::run(settings.server.listen).await,
            Self::Keys(command) => keys::run(command, settings).await,
            Self::Sandbox(args) => sandbox::run(args).await,
            Self::Migrate => {
                let migration_count = open_store(&settings).await?.migrator.apply_migrations().await?;
                print_line!("Applied {migration_count} migrations.")
            }
            Self::Recover(args) => recover::run(args, settings).await,
            Self::Openapi => print_line!("{}", crate::api::get_description().trim_end()),
        }
    }
}

async fn open_store(settings: &Settings) -> Result<Store> {
    let database = Database::connect(&settings.database).await?;
    database.check_server().await?;
    Ok(Store::new(database))
}
