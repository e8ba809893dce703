//! `payonce sandbox`: runs only the sandbox vendor.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;

use super::output::print_line;
use crate::dev::sandbox::{DEFAULT_API_KEY, Options, Sandbox};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    pub listen: SocketAddr,
    /// The bearer token that requests must include
    #[arg(long, value_name = "KEY", default_value = DEFAULT_API_KEY)]
    pub api_key: String,
    /// How long an idempotency key is retained; after that, a request with the key executes again
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    pub key_window: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let listener = TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?;
    print_line!("Sandbox vendor  http://{address}\nIts ledger      http://{address}/sandbox/ledger")?;
    let options = Options { api_key: args.api_key, key_window: args.key_window, ..Options::default() };
    Ok(Sandbox::new(options).serve(listener).await?)
}
