//! Tests of `payonce dev` and `payonce health`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Client, TestApp, get_id, wait_until};

const PAYONCE: &str = env!("CARGO_BIN_EXE_payonce");

struct DevProcess {
    child: Child,
    /// The lines of stdout, up to the last `curl` command.
    lines: Vec<String>,
}

impl DevProcess {
    fn start(dir: &Path, flags: &[&str]) -> Self {
        let mut command = Command::new(PAYONCE);
        command.arg("dev").args(flags).env("PAYONCE_DATA_DIR", dir).env("PAYONCE__SERVER__LISTEN", "127.0.0.1:0");
        command.env("PAYONCE__LOG__LEVEL", "warn");
        let mut dev = Self { child: command.stdout(Stdio::piped()).spawn().unwrap(), lines: Vec::new() };
        let mut stdout_lines = BufReader::new(dev.child.stdout.as_mut().unwrap()).lines();
        while dev.lines.iter().filter(|line| line.starts_with("curl ")).count() < 2 {
            dev.lines.push(stdout_lines.next().expect("dev has exited").unwrap().trim().into());
        }
        dev
    }

    fn get_printed_value(&self, label: &str) -> String {
        self.lines.iter().find_map(|line| line.strip_prefix(label)).unwrap().trim().into()
    }

    fn create_app_client(&self) -> Client {
        Client::new(self.get_printed_value("API docs").trim_end_matches("/docs"), &self.get_printed_value("App key"))
    }

    /// Runs the printed `curl` command at `index` in a shell.
    fn run_printed_curl(&self, index: usize) -> Value {
        let line = self.lines.iter().filter(|line| line.starts_with("curl ")).nth(index).unwrap();
        let output = Command::new("sh").args(["-c", line]).env("no_proxy", "127.0.0.1").output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"))
    }

    fn send_sigint(mut self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for DevProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[tokio::test]
async fn the_printed_curl_charges_once_and_data_and_keys_survive_a_restart() {
    let dir = TempDir::with_prefix("payonce-test-").unwrap();
    let dev = DevProcess::start(dir.path(), &[]);
    let payment = get_id(&dev.run_printed_curl(0));
    let paid = dev.create_app_client().wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(dev.run_printed_curl(0), paid);
    let ledger = dev.run_printed_curl(1);
    assert_eq!(ledger["data"].as_array().unwrap().len(), 1, "{ledger}");
    assert_eq!(ledger["data"][0]["amount"], 1999);

    let get_keys = |dev: &DevProcess| [dev.get_printed_value("App key"), dev.get_printed_value("Operator key")];
    let first_keys = get_keys(&dev);
    dev.send_sigint();
    let dev = DevProcess::start(dir.path(), &[]);
    assert_eq!(get_keys(&dev), first_keys);
    assert_eq!(dev.create_app_client().get_operation(&payment).await, paid);
    dev.send_sigint();
}

#[tokio::test]
async fn demo_creates_payments_and_exceptions_for_the_console() {
    let dir = TempDir::with_prefix("payonce-test-").unwrap();
    let dev = DevProcess::start(dir.path(), &["--demo"]);
    assert!(dev.get_printed_value("Console").contains("/console"));
    let operator = dev.create_app_client().with_key(&dev.get_printed_value("Operator key"));
    for path in ["/v1/refunds", "/v1/exceptions?reason=mismatch", "/v1/exceptions?reason=retries_exhausted"] {
        wait_until(path, async || !operator.list(path).await.is_empty()).await;
    }
    dev.send_sigint();
}

#[test]
#[ignore = "needs Debian, and unshare with user namespaces"]
fn dev_prints_install_instructions_if_postgres_is_missing() {
    let (dir, empty) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    // The bind mount is visible only in this process's mount namespace.
    let script = r#"mount --bind "$1" /usr/lib/postgresql && PATH=$1 exec "$0" dev"#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, PAYONCE]).arg(empty.path());
    let output = unshare.env("PAYONCE_DATA_DIR", dir.path()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains("apt-get install postgresql"), "{stderr}");
}

#[tokio::test]
async fn health_passes_only_while_the_replica_is_ready() {
    let mut test_app = TestApp::with_dedicated_server().await;
    let replica = test_app.start_replica().await;
    test_app.set("server.listen", replica.url.replace("http://127.0.0.1", "0.0.0.0"));
    assert_eq!(test_app.run_command(&["health"]), "ok");

    let get_health_error = || {
        let output = test_app.build_command(&["health"]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    test_app.server.postgres.crash().unwrap();
    assert!(get_health_error().contains("database_unavailable"));
    drop(replica);
    assert!(get_health_error().contains("no response"));
}
