//! The test harness. A `TestApp` owns one test's database and sandbox vendor, and starts replicas of the real binary.

pub mod browser;
mod client;
mod connection;
mod receiver;
mod replica;

use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use payonce::dev::postgres::Postgres;
use payonce::sandbox::{self, Options, Sandbox};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

pub use client::{Client, TestResponse, get_id, merge_fields};
pub use connection::Connection;
pub use receiver::{MockResponse, ReceivedRequest, Receiver};
pub use replica::Replica;

/// Long, because it only limits the duration of a failing test.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls `condition` until it returns `Some`. Panics with `description` after `WAIT_TIMEOUT`.
pub async fn poll_until<T>(description: &str, mut condition: impl AsyncFnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = condition().await {
            return value;
        }
        assert!(start_time.elapsed() < WAIT_TIMEOUT, "timed out after {WAIT_TIMEOUT:?} waiting until {description}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Polls `condition` until it returns `true`.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    poll_until(description, async || condition().await.then_some(())).await;
}

pub struct PostgresServer {
    pub postgres: Postgres,
    _dir: TempDir,
}

impl PostgresServer {
    pub fn start(settings: &[(&str, &str)]) -> Arc<Self> {
        let dir = TempDir::with_prefix("payonce-test-").unwrap();
        Arc::new(Self { postgres: Postgres::start(dir.path(), settings).unwrap(), _dir: dir })
    }

    /// Returns the shared server, which runs while at least one test has a reference to it.
    fn get_shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<PostgresServer>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let server = shared.upgrade().unwrap_or_else(|| Self::start(&[]));
        *shared = Arc::downgrade(&server);
        server
    }
}

pub struct TestApp {
    pub server: Arc<PostgresServer>,
    pub database: String,
    /// The vendor `acme`.
    pub sandbox: Sandbox,
    /// The settings for subsequently started replicas and commands.
    pub settings: Value,
    pub environment: Vec<(String, String)>,
    pub dir: TempDir,
    app_key: String,
    operator_key: String,
}

impl TestApp {
    pub async fn new() -> Self {
        Self::with_server(PostgresServer::get_shared(), Options::default()).await
    }

    pub async fn with_sandbox(options: Options) -> Self {
        Self::with_server(PostgresServer::get_shared(), options).await
    }

    /// Uses a dedicated Postgres server, for tests that crash it.
    pub async fn with_dedicated_server() -> Self {
        Self::with_server(PostgresServer::start(&[]), Options::default()).await
    }

    pub async fn with_server(server: Arc<PostgresServer>, options: Options) -> Self {
        static NEXT_DATABASE_NUMBER: AtomicUsize = AtomicUsize::new(0);
        let database = format!("test_{}", NEXT_DATABASE_NUMBER.fetch_add(1, Relaxed));
        expect_success(server.postgres.build_command("createdb").arg(&database).output().unwrap());
        let (sandbox, sandbox_url) = start_sandbox(options).await;
        let settings = json!({
            // Uses multiple threads even on a small machine, to expose race conditions.
            "server": {"listen": "127.0.0.1:0", "threads": 2},
            "database": {"url": server.postgres.build_url(&database)},
            "retry": {"max_attempts": 4, "initial_backoff": "50ms", "max_backoff": "200ms"},
            "circuit": {"cooldown": "300ms"},
            "log": {"level": "debug"},
            "vendors": {"acme": build_vendor_settings(&sandbox_url)},
        });
        let (dir, environment, app_key, operator_key) =
            (TempDir::new().unwrap(), Vec::new(), String::new(), String::new());
        let mut test_app = Self { server, database, sandbox, settings, environment, dir, app_key, operator_key };
        (test_app.app_key, test_app.operator_key) =
            (test_app.create_key("app", "shop"), test_app.create_key("operator", "ops"));
        test_app
    }

    /// Sets the setting at the dot-separated path `name`.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        *name.split('.').fold(&mut self.settings, |table, key| &mut table[key]) = value.into();
        self
    }

    /// Builds a `payonce` command with `args` and the current settings.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let file = tempfile::Builder::new().suffix(".toml").disable_cleanup(true).tempfile_in(&self.dir).unwrap();
        let lines =
            self.settings.as_object().unwrap().iter().map(|(name, value)| format!("{name} = {}\n", format_toml(value)));
        std::fs::write(&file, lines.collect::<String>()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_payonce"));
        command.args(args).arg("--config").arg(file.path()).env_remove("DATABASE_URL").envs(self.environment.clone());
        command
    }

    /// Runs `payonce` with `args`, asserts success, and returns its stdout.
    pub fn run_command(&self, args: &[&str]) -> String {
        expect_success(self.build_command(args).output().unwrap())
    }

    pub fn create_key(&self, role: &str, name: &str) -> String {
        self.run_command(&["keys", "create", &format!("--{role}"), name])
    }

    pub async fn start_replica(&self) -> Replica {
        self.start_replica_with(&[]).await
    }

    pub async fn start_replica_with(&self, args: &[&str]) -> Replica {
        Replica::start(self, &[&["serve"], args].concat()).await
    }

    /// Runs `sql` in the test database, and returns the result rows as text.
    pub fn run_sql(&self, sql: &str) -> String {
        expect_success(
            self.server
                .postgres
                .build_command("psql")
                .args(["-XAtq", "-d", &self.database, "-c", sql])
                .output()
                .unwrap(),
        )
    }

    pub fn dump_database(&self) -> String {
        expect_success(self.server.postgres.build_command("pg_dump").arg(&self.database).output().unwrap())
    }

    pub fn set_script(&self, card: &str, steps: &[&str]) {
        self.sandbox.script(card, steps).unwrap();
    }

    pub fn list_sends(&self, card: &str) -> Vec<sandbox::Call> {
        self.sandbox.list_calls(Some(card)).into_iter().filter(|call| call.kind.is_some()).collect()
    }

    /// Asserts that the vendor's ledger has `expected_count` entries for `card` and no violations, and that all sends
    /// with the same idempotency key had identical bodies.
    #[track_caller]
    pub fn assert_ledger_entry_count(&self, card: &str, expected_count: usize) {
        assert_eq!(self.sandbox.entries(card).len(), expected_count, "ledger entry count for {card}");
        assert_eq!(self.sandbox.get_totals().violations, 0, "ledger violation count");
        let sends = self.list_sends(card);
        assert!(sends.iter().all(|send| sends.iter().all(|other| send.key != other.key || send.body == other.body)));
    }
}

pub async fn start_sandbox(options: Options) -> (Sandbox, String) {
    let (sandbox, listener) = (Sandbox::new(options), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(sandbox.clone().serve(listener));
    (sandbox, url)
}

/// Returns the settings for a vendor at `url` that uses the default protocol.
pub fn build_vendor_settings(url: &str) -> Value {
    json!({"kind": "http", "base_url": url, "api_key": sandbox::DEFAULT_API_KEY, "key_window": "1h", "lookup": true, "timeout": "10s"})
}

#[track_caller]
fn expect_success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn format_toml(value: &Value) -> String {
    match value {
        Value::Object(table) => {
            let pairs = table
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| format!("{name:?} = {}", format_toml(value)));
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(format_toml).collect::<Vec<_>>().join(", ")),
        scalar => scalar.to_string(),
    }
}

/// Generates a private key and a self-signed certificate for 127.0.0.1, and returns their paths.
pub fn generate_certificate(dir: &Path, name: &str) -> [String; 2] {
    let [key, certificate] = ["key", "crt"].map(|extension| format!("{}/{name}.{extension}", dir.display()));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=payonce \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    expect_success(
        Command::new("openssl")
            .args(request.split(' '))
            .args(["-keyout", &key, "-out", &certificate])
            .output()
            .unwrap(),
    );
    [key, certificate]
}
