//! A running `payonce serve`.

use std::net::SocketAddr;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::TestEnvironment;

const PROCESS_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it sends SIGKILL.
pub struct Replica {
    pub address: SocketAddr,
    pub pid: u32,
    child: Child,
}

/// The log line that a replica writes once it is listening.
#[derive(Deserialize)]
struct ListeningLogLine {
    address: SocketAddr,
}

impl Replica {
    pub async fn start(environment: &TestEnvironment) -> Result<Self> {
        let (file, log_path) = tempfile::Builder::new()
            .prefix("replica-")
            .suffix(".log")
            .tempfile_in(&environment.log_directory)?
            .keep()?;
        let mut child = Command::from(environment.build_command(&["serve"])).stderr(file).kill_on_drop(true).spawn()?;
        let pid = child.id().context("the replica has no process id")?;
        let wait_for_address = async {
            loop {
                let (exit_status, lines) = (child.try_wait()?, std::fs::read_to_string(&log_path)?);
                if let Some(ListeningLogLine { address }) =
                    lines.lines().find_map(|line| serde_json::from_str(line).ok())
                {
                    return Ok(address);
                }
                if let Some(status) = exit_status {
                    bail!("the replica did not start ({status}): {}", lines.trim());
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        let address =
            timeout(PROCESS_TIMEOUT, wait_for_address).await.context("the replica did not start within 60s")??;
        Ok(Self { address, pid, child })
    }

    /// Fails if the process has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| bail!("a replica exited unexpectedly ({status})"))
    }

    pub fn send_signal(&mut self, signal: Signal) -> Result<()> {
        self.ensure_running()?;
        Ok(kill_process(Pid::from_raw(self.pid.cast_signed()).context("the replica's pid is 0")?, signal)?)
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.signal_and_wait(Signal::KILL).await.map(drop)
    }

    /// Sends SIGTERM, as an orchestrator would, and fails unless the exit status is 0.
    pub async fn stop(&mut self) -> Result<()> {
        let status = self.signal_and_wait(Signal::TERM).await?;
        ensure!(status.success(), "a replica did not stop cleanly ({status})");
        Ok(())
    }

    /// A variant of [`Self::stop`] for `Drop`, which can neither await nor return an error.
    pub fn stop_blocking(&mut self) {
        let (_, started_at) = (self.send_signal(Signal::TERM), Instant::now());
        while self.ensure_running().is_ok() && started_at.elapsed() < PROCESS_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    async fn signal_and_wait(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.send_signal(signal)?;
        Ok(timeout(PROCESS_TIMEOUT, self.child.wait()).await.context("a replica did not stop within 60s")??)
    }
}
