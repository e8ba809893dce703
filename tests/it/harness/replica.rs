use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Client, TestApp, poll_until};

/// A running `payonce serve` process. Dropping it sends SIGKILL.
pub struct Replica {
    pub url: String,
    /// The client for app `shop`.
    pub app: Client,
    /// The client for operator `ops`.
    pub ops: Client,
    process: Process,
}

struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Replica {
    pub(super) async fn start(test_app: &TestApp, args: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut process =
            Process { child: test_app.build_command(args).stderr(log.reopen().unwrap()).spawn().unwrap(), log };
        let address = poll_until("the replica is listening", async || {
            assert!(process.child.try_wait().unwrap().is_none(), "the replica has exited");
            let parse_serving_line =
                |line: &str| serde_json::from_str::<Value>(line).ok().filter(|line| line["message"] == "serving");
            process
                .read_log()
                .lines()
                .find_map(parse_serving_line)
                .map(|line| line["address"].as_str().unwrap().to_owned())
        });
        let url = format!("http://{}", address.await);
        let app = Client::new(&url, &test_app.app_key);
        Self { ops: app.with_key(&test_app.operator_key), app, url, process }
    }

    pub fn read_log(&self) -> String {
        self.process.read_log()
    }

    pub fn read_peak_memory_mb(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
        let kilobytes = status.lines().find_map(|line| line.strip_circumfix("VmHWM:", "kB"));
        kilobytes.unwrap().trim().parse::<u64>().unwrap() / 1024
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// Sends SIGSTOP and waits until all threads have stopped, because threads can keep running briefly after the
    /// signal is sent.
    pub fn suspend(&self) {
        self.send_signal(Signal::STOP);
        waitid(WaitId::Pid(Pid::from_child(&self.process.child)), WaitIdOptions::STOPPED).unwrap();
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        poll_until("the replica exits", async || self.process.child.try_wait().unwrap()).await
    }

    /// Sends SIGTERM, as an orchestrator would, and asserts a successful exit.
    pub async fn stop(mut self) {
        self.send_signal(Signal::TERM);
        assert!(self.wait_for_exit().await.success());
    }
}

impl Process {
    fn read_log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.read_log();
            let last_lines: Vec<_> =
                log.lines().rev().filter(|line| !line.contains("served a request")).take(30).collect();
            last_lines.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
