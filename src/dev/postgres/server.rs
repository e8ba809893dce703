//! The lifecycle of one `postgres` process.

use std::fs::{self, TryLockError};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::directory::DataDirectory;

const LOG_FILE: &str = "postgres.log";
/// Long enough to replay the write-ahead log after a crash under load.
const WAIT_TIMEOUT: Duration = Duration::from_mins(5);

/// Waits for EOF on stdin, which occurs however this process exits, and then signals its process group, which includes
/// the server. Linux's parent-death signal is unsuitable: it fires when the spawning *thread* exits. SIGTERM covers a
/// server that has just started and still ignores SIGQUIT, as the children of a background job do.
const WATCHDOG_SCRIPT: &str = "trap '' QUIT; read -r _; kill -s QUIT 0; kill -s TERM 0";

pub(super) struct Server {
    postgres: Child,
    watchdog: Child,
}

impl Server {
    /// Returns once the server accepts connections.
    pub fn start(mut command: Command, directory: &DataDirectory) -> Result<Self> {
        // Every server process inherits this lock file as stdin, so the lock is released only when the last one exits.
        let server_lock = directory.open_file("server.lock")?;
        wait_until("the previous Postgres in this directory to exit", || match server_lock.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            locked => Ok(locked.map(|()| true)?),
        })?;
        let log = directory.open_file(LOG_FILE)?;
        log.set_len(0)?;

        // A separate process group also prevents Ctrl-C from stopping the database before the service has drained.
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", WATCHDOG_SCRIPT]).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut watchdog = watchdog.spawn().context("cannot run sh")?;
        command.process_group(watchdog.id().cast_signed()).stdin(server_lock).stdout(log.try_clone()?).stderr(log);
        let postgres = command.spawn().inspect_err(|_| _ = watchdog.wait()).context("cannot run postgres")?;

        let mut server = Self { postgres, watchdog };
        wait_until("Postgres to start", || server.is_ready(directory))?;
        Ok(server)
    }

    pub fn stop(mut self, signal: Signal) -> Result<()> {
        if self.postgres.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.postgres), signal)?;
        }
        wait_until("Postgres to stop", || Ok(self.postgres.try_wait()?.is_some()))
    }

    /// Reads `postmaster.pid` instead of connecting to the port, on which another server might be listening.
    fn is_ready(&mut self, directory: &DataDirectory) -> Result<bool> {
        if let Some(status) = self.postgres.try_wait()? {
            let log = fs::read(directory.root.join(LOG_FILE))?;
            bail!("Postgres did not start ({status}):\n{}", String::from_utf8_lossy(&log).trim());
        }
        let pid_file = fs::read_to_string(directory.data.join("postmaster.pid")).unwrap_or_default();
        let mut lines = pid_file.lines().map(str::trim);
        let pid_matches = lines.next() == Some(&self.postgres.id().to_string());
        Ok(pid_matches && matches!(lines.next_back(), Some("ready" | "standby")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the watchdog's stdin, which makes it terminate a server that is still running.
        self.watchdog.wait().ok();
        self.postgres.wait().ok();
    }
}

fn wait_until(description: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !is_done()? {
        ensure!(
            Instant::now() < deadline,
            "timed out waiting for {description} after {}",
            humantime::format_duration(WAIT_TIMEOUT)
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
