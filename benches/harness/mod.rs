//! The harness shared by the drill and the benchmark: the payonce binary, Postgres, and mock external services.
//!
//! It runs on the same machine as the system under test, so the clients, the sandbox and the receiver use one thread
//! each.

pub mod fixture;
pub mod http;
pub mod receiver;
pub mod replica;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use payonce::dev::postgres::Postgres;
use payonce::sandbox::{self, Sandbox};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::{CancellationToken, DropGuard};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

pub const APPS: [&str; 4] = ["shop", "billing", "marketplace", "mobile"];

/// Builds the clients' runtime, and raises the open file limit, because each client and each sandbox call uses a
/// socket.
pub fn build_runtime() -> Result<Runtime> {
    let file_limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum.or(file_limit.current), ..file_limit })?;
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Runs `concurrency` instances of `caller` on this thread, until all complete or one fails.
pub async fn run_concurrently(concurrency: usize, caller: impl AsyncFn() -> Result<()>) -> Result<()> {
    // They share one task, so tokio's cooperative budget would only cause redundant polls.
    tokio::task::unconstrained(try_join_all((0..concurrency).map(|_| caller()))).await.map(drop)
}

/// A loopback server on a dedicated thread. It stops on drop.
pub struct Server {
    pub address: SocketAddr,
    _shutdown_guard: DropGuard,
}

impl Server {
    pub fn start(name: &str, serve: impl AsyncFnOnce(TcpListener) + Send + 'static) -> Result<Self> {
        let (runtime, shutdown) = (Builder::new_current_thread().enable_all().build()?, CancellationToken::new());
        let listener = {
            let _context = runtime.enter();
            payonce::http::bind((Ipv4Addr::LOCALHOST, 0).into())?
        };
        let server = Self { address: listener.local_addr()?, _shutdown_guard: shutdown.clone().drop_guard() };
        let run = move || runtime.block_on(shutdown.run_until_cancelled(serve(listener)));
        std::thread::Builder::new().name(name.into()).spawn(run)?;
        Ok(server)
    }
}

/// A Postgres server whose data directory is deleted on drop.
pub struct Cluster {
    pub postgres: Postgres,
    _dir: TempDir,
}

impl Cluster {
    pub fn start(settings: &[(&str, &str)]) -> Result<Arc<Self>> {
        let dir = TempDir::with_prefix("payonce-harness-")?;
        Ok(Arc::new(Self { postgres: Postgres::start(dir.path(), settings)?, _dir: dir }))
    }

    /// Runs `sql` in `database`. Returns one line per row, with columns separated by `|`.
    pub fn run_sql(&self, database: &str, sql: &str) -> Result<String> {
        capture_stdout(self.postgres.build_command("psql").args(["-XAtq", "-d", database, "-c", sql]))
    }
}

/// An empty database, its API keys, and a sandbox configured as the vendor `acme`.
pub struct TestEnvironment {
    pub cluster: Arc<Cluster>,
    pub database: String,
    pub sandbox: Sandbox,
    /// One API key per element of [`APPS`].
    pub app_keys: Vec<String>,
    pub operator_key: String,
    /// Contains one log file per started replica.
    pub log_directory: TempDir,
    settings: BTreeMap<String, String>,
    _vendor: Server,
}

impl TestEnvironment {
    /// `settings` are overrides of the default configuration, with dotted names.
    pub fn new(cluster: &Arc<Cluster>, settings: &[(&str, &str)]) -> Result<Self> {
        static DATABASE_COUNT: AtomicUsize = AtomicUsize::new(0);
        let database = format!("harness_{}", DATABASE_COUNT.fetch_add(1, Relaxed));
        cluster.run_sql("postgres", &format!("CREATE DATABASE {database}"))?;
        let sandbox = Sandbox::new(sandbox::Options { call_log_size: 0, ..Default::default() });
        let server_handle = sandbox.clone();
        let vendor = Server::start("sandbox", async |listener| drop(server_handle.serve(listener).await))?;
        let (database_url, vendor_url) = (cluster.postgres.build_url(&database), format!("http://{}", vendor.address));
        let required = [
            ("server.listen", "127.0.0.1:0"),
            ("database.url", &database_url),
            ("vendors.acme.kind", "http"),
            ("vendors.acme.base_url", &vendor_url),
            ("vendors.acme.api_key", sandbox::DEFAULT_API_KEY),
            ("vendors.acme.key_window", "23h"),
            ("vendors.acme.lookup", "true"),
        ];
        let mut environment = Self {
            cluster: cluster.clone(),
            database,
            sandbox,
            app_keys: Vec::new(),
            operator_key: String::new(),
            log_directory: TempDir::with_prefix("payonce-logs-")?,
            settings: BTreeMap::new(),
            _vendor: vendor,
        };
        required.iter().chain(settings).for_each(|(name, value)| environment.set_config(name, value));
        environment.app_keys =
            APPS.iter().map(|app| environment.run_command(&["keys", "create", "--app", app])).collect::<Result<_>>()?;
        environment.operator_key = environment.run_command(&["keys", "create", "--operator", "ops"])?;
        Ok(environment)
    }

    /// Sets the setting `name` for processes that start after this call.
    pub fn set_config(&mut self, name: &str, value: &str) {
        self.settings.insert(format!("PAYONCE__{}", name.to_uppercase().replace('.', "__")), value.into());
    }

    /// Runs the binary with `args` and returns its stdout. Fails on a non-zero exit status.
    pub fn run_command(&self, args: &[&str]) -> Result<String> {
        capture_stdout(&mut self.build_command(args))
    }

    pub fn run_sql(&self, sql: &str) -> Result<String> {
        self.cluster.run_sql(&self.database, sql)
    }

    /// Clears the environment variables, so that the user's settings cannot select a real database or vendor.
    fn build_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(get_binary_path());
        command.args(args).env_clear().envs(&self.settings);
        command
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        // Otherwise autovacuum on this database would distort the next measurement.
        let _ = self.cluster.run_sql("postgres", &format!("DROP DATABASE {} WITH (FORCE)", self.database));
    }
}

/// Returns `PAYONCE_BIN` if set, and otherwise the binary that was built with the harness.
pub fn get_binary_path() -> PathBuf {
    std::env::var_os("PAYONCE_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_payonce").into()).into()
}

fn capture_stdout(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
