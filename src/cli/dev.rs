//! `payonce dev`: runs the service, a private Postgres and the sandbox vendor on loopback, with no configuration.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use tokio::net::TcpListener;

use super::output::print_line;
use super::replica::ReplicaRuntime;
use super::serve::Server;
use crate::config::Settings;
use crate::dev::demo;
use crate::dev::postgres::{self, Postgres};
use crate::dev::sandbox::{self, Sandbox};
use crate::store::Role;

const APP: &str = "shop";
const VENDOR: &str = "sandbox";

#[derive(clap::Args)]
pub struct Args {
    /// Where the private Postgres keeps its data between runs
    #[arg(long, value_name = "DIR", env = "PAYONCE_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Fill the console with live traffic, exceptions and an outage of the sandbox vendor
    #[arg(long)]
    demo: bool,
}

pub async fn run(args: Args, mut settings: Settings) -> Result<()> {
    let listen = settings.server.listen;
    ensure!(
        listen.ip().is_loopback(),
        "server.listen: `dev` serves on loopback only; use `payonce serve` for {listen}"
    );
    let data_directory = args.data_dir.map_or_else(postgres::get_default_data_directory, Ok)?;
    let database = tokio::task::block_in_place(|| Postgres::start(&data_directory, &[]))?;
    // Overrides the settings and DATABASE_URL, so that sandbox payments are never stored in a production database.
    settings.database.url = Some(database.build_url("postgres").into());

    let listener = bind_sandbox(listen).await?;
    let vendor_url = format!("http://{}", listener.local_addr()?);
    let vendor = serde_json::json!({
        "kind": "http", "base_url": vendor_url, "api_key": sandbox::DEFAULT_API_KEY,
        "key_window": "23h", "lookup": true, "timeout": "3s",
    });
    settings.vendors.insert(VENDOR.into(), serde_json::from_value(vendor)?);
    settings.default_vendor.get_or_insert(VENDOR.into());
    if args.demo {
        settings.retry.max_attempts = demo::MAX_ATTEMPTS;
    }
    // A developer's webhook receiver is on this machine too.
    settings.webhooks.allow_networks.extend(["127.0.0.0/8".parse::<ipnet::IpNet>()?, "::1/128".parse()?]);

    let mut server = Server::start(Default::default(), &settings).await?;
    let sandbox = Sandbox::new(sandbox::Options::default());
    server.tasks.spawn(sandbox.clone().serve(listener).map(drop));
    let app = load_or_create_key(&server.replica, &data_directory, Role::App, APP).await?;
    let operator = load_or_create_key(&server.replica, &data_directory, Role::Operator, "ops").await?;
    if args.demo {
        server.tasks.spawn(demo::generate_traffic(server.replica.services.clone(), sandbox, APP, VENDOR));
    }
    let (url, data_directory) = (format!("http://{}", server.address), data_directory.display());
    print_line!(
        r#"
payonce is running. Ctrl-C stops it, and its data stays in {data_directory}

  Console       {url}/console  (sign in with the operator key)
  API docs      {url}/docs
  Sandbox       {vendor_url}/sandbox/ledger
  App key       {app}
  Operator key  {operator}

Take a payment that the vendor charges and never answers:

  curl {url}/v1/payments -H 'Authorization: Bearer {app}' -H 'Idempotency-Key: order-{order}' -H 'Prefer: wait=20' -H 'Content-Type: application/json' -d '{{"amount": 1999, "currency": "USD", "payment_method": "tok_timeout"}}'

It ends as succeeded, and however often you send it, the vendor's ledger has one charge:

  curl {vendor_url}/sandbox/ledger
"#,
        order = server.replica.store.now().seconds(),
    )?;
    server.run().await
}

/// Binds the port after that of `api`, or any port if it is in use. An Unknown operation is resent only to the same URL.
async fn bind_sandbox(api: SocketAddr) -> Result<TcpListener> {
    let next_port = if api.port() == 0 { 0 } else { api.port().wrapping_add(1) };
    let ports = [next_port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    TcpListener::bind(&ports[..]).await.context("cannot listen for the sandbox vendor")
}

/// Returns the same key on each run, so that a developer's scripts keep working.
async fn load_or_create_key(replica: &ReplicaRuntime, data_directory: &Path, role: Role, name: &str) -> Result<String> {
    let file = data_directory.join(format!("{role}.key"));
    if let Ok(secret) = std::fs::read_to_string(&file)
        && replica.services.authentication.find_key(&secret).await?.is_some()
    {
        return Ok(secret);
    }
    let (_, secret) = replica.store.api_keys.create_key(role, name).await?;
    let key_file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&file);
    key_file
        .and_then(|mut file| file.write_all(secret.as_bytes()))
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(secret)
}
