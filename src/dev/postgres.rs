//! The private, durable Postgres server used by `payonce dev`, the tests, the drill and the benchmark.
//!
//! It runs the installed binaries on a directory that contains `data/`, `postgres.log` and two lock files. It listens
//! on loopback only, requires a random password, and has no Unix socket, whose path could exceed the length limit.

mod directory;
mod installation;
mod server;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, geteuid};

use directory::DataDirectory;
use installation::{Installation, run_command};
use server::Server;

const USER: &str = "postgres";
const FAST_SHUTDOWN: Signal = Signal::INT;
const IMMEDIATE_SHUTDOWN: Signal = Signal::QUIT;

/// Returns the persistent data directory: `/var/lib/payonce` for root, whose home the `postgres` user cannot access,
/// and otherwise `payonce` in the user's XDG data directory.
pub fn get_default_data_directory() -> Result<PathBuf> {
    if geteuid().is_root() {
        return Ok("/var/lib/payonce".into());
    }
    let data_home = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data_home = data_home.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data_home.context("cannot determine the data directory: set HOME or XDG_DATA_HOME")?.join("payonce"))
}

/// A server that stops on drop, or when this process exits for any reason. Its methods block.
pub struct Postgres {
    server: Mutex<Option<Server>>,
    installation: Installation,
    directory: DataDirectory,
    settings: Vec<String>,
    password: String,
    port: u16,
}

impl Postgres {
    /// Starts the database in `dir`, which is created on first use. Uses a free port unless `settings` contains `port`.
    pub fn start(dir: impl AsRef<Path>, settings: &[(&str, &str)]) -> Result<Self> {
        let directory = DataDirectory::lock(dir.as_ref())?;
        let installation = Installation::find(directory.read_major_version()?)?;
        let password = directory.ensure_initialized(&installation)?;
        let fixed_port = settings.iter().find(|(name, _)| *name == "port").map(|(_, port)| port.parse());
        let fixed_port = fixed_port.transpose().context("the setting `port` is not a port number")?;
        let settings = settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut postgres = Self { server: Mutex::new(None), installation, directory, settings, password, port: 0 };
        let mut retries_left = 3;
        loop {
            postgres.port = fixed_port.map_or_else(find_free_port, Ok)?;
            match postgres.restart() {
                // Another process bound the port between the availability check and Postgres's bind.
                Err(_) if fixed_port.is_none() && retries_left > 0 && !is_port_free(postgres.port) => retries_left -= 1,
                result => return result.map(|()| postgres),
            }
        }
    }

    /// Returns the superuser's URL for `database`, including the password. The database `postgres` always exists.
    pub fn build_url(&self, database: &str) -> String {
        format!("postgres://{USER}:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn data_dir(&self) -> &Path {
        &self.directory.data
    }

    /// Builds a command for `program`, such as `psql` or `pg_ctl`, that runs as the server's user and connects to it.
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = self.installation.build_command(program);
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string()).env("PGDATA", self.data_dir());
        command.env("PGUSER", USER).env("PGPASSWORD", &self.password);
        command
    }

    /// Copies the running database to `dir`, which [`Self::start`] accepts. `options` are passed to `pg_basebackup`;
    /// `--write-recovery-conf` makes the copy a standby.
    pub fn create_base_backup(&self, dir: impl AsRef<Path>, options: &[&str]) -> Result<()> {
        let backup = DataDirectory::lock(dir.as_ref())?;
        ensure!(backup.read_major_version()?.is_none(), "{} already contains a database", dir.as_ref().display());
        backup.populate_atomically(&self.installation, |data| {
            run_command(
                self.build_command("pg_basebackup").arg("--checkpoint=fast").args(options).arg("--pgdata").arg(data),
            )?;
            Ok(())
        })
    }

    /// Stops the server immediately, with no checkpoint: the next start recovers from the write-ahead log.
    pub fn crash(&self) -> Result<()> {
        shut_down_server(&mut self.lock_server(), IMMEDIATE_SHUTDOWN)
    }

    /// Shuts the server down cleanly, if it is running.
    pub fn stop(&self) -> Result<()> {
        shut_down_server(&mut self.lock_server(), FAST_SHUTDOWN)
    }

    /// Starts the server again on the same port, stopping it first if it is running.
    pub fn restart(&self) -> Result<()> {
        let mut server = self.lock_server();
        shut_down_server(&mut server, FAST_SHUTDOWN)?;
        let mut command = self.build_command("postgres");
        // If a setting occurs twice, the last value takes precedence.
        let settings = ["max_connections=300"].into_iter().chain(self.settings.iter().map(String::as_str));
        for setting in settings.chain(["listen_addresses=127.0.0.1", "unix_socket_directories="]) {
            command.args(["-c", setting]);
        }
        *server = Some(Server::start(command, &self.directory)?);
        Ok(())
    }

    fn lock_server(&self) -> MutexGuard<'_, Option<Server>> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::warn!("the private Postgres did not stop cleanly: {error:#}");
        }
    }
}

fn shut_down_server(server: &mut Option<Server>, signal: Signal) -> Result<()> {
    server.take().map_or(Ok(()), |server| server.stop(signal))
}

/// Finds a port below the ephemeral range, so that no outgoing connection binds it while the server is stopped.
fn find_free_port() -> Result<u16> {
    let mut candidates = std::iter::repeat_with(|| rand::random_range(20_000..32_000)).take(100);
    candidates.find(|&port| is_port_free(port)).context("cannot find a free port on 127.0.0.1")
}

fn is_port_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
