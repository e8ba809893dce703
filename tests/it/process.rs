//! Tests of closed output streams and SIGHUP handling.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{TestApp, poll_until, wait_until};

/// Kills the process when it is dropped.
struct ChildGuard(Child);

impl ChildGuard {
    /// Sets `sighup_handler` explicitly, because the test runner may itself be running under `nohup`.
    fn spawn(command: &mut Command, sighup_handler: libc::sighandler_t) -> Self {
        // SAFETY: `signal` is async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGHUP, sighup_handler);
                Ok(())
            });
        }
        Self(command.spawn().unwrap())
    }

    fn send_sighup(&self) {
        kill_process(Pid::from_child(&self.0), Signal::HUP).unwrap();
    }

    async fn wait_for_exit(&mut self) -> ExitStatus {
        poll_until("the process exits", async || self.0.try_wait().unwrap()).await
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Connects standard output and standard error to a pipe that has no reader.
fn close_output(command: &mut Command) -> &mut Command {
    let (_, writer) = std::io::pipe().unwrap();
    command.stdout(writer.try_clone().unwrap()).stderr(writer)
}

// The sandbox must respond while this thread is blocked on a command.
#[tokio::test(flavor = "multi_thread")]
async fn commands_keep_their_exit_code_when_output_is_closed() {
    let mut test_app = TestApp::new().await;
    let (replica, viewer_key) = (test_app.start_replica().await, test_app.create_key("viewer", "vic"));
    test_app.set("server.listen", replica.url.trim_start_matches("http://"));
    let assert_exit_code = |arguments: &[&str], expected: i32| {
        assert_eq!(
            close_output(&mut test_app.build_command(arguments)).status().unwrap().code(),
            Some(expected),
            "{arguments:?}"
        );
    };
    for command in ["--help", "--version", "openapi", "migrate", "check", "health"] {
        assert_exit_code(&[command], 0);
    }
    assert_exit_code(&["keys", "list"], 0);
    assert_exit_code(&["keys", "revoke", &viewer_key], 0);
    assert_exit_code(&["keys", "revoke", "key_unknown"], 1);
    assert_exit_code(&["keys", "create", "--viewer", "unread"], 1);
    assert_exit_code(&["unknown-command"], 2);
    replica.stop().await;
    assert_exit_code(&["recover"], 0);
}

#[tokio::test]
async fn sighup_drains_a_worker_whose_output_is_closed() {
    let test_app = TestApp::new().await;
    test_app.set_script("card", &["ok+hold"]);
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let payment_id = api.app.create_payment("card").await;
    let mut worker = ChildGuard::spawn(close_output(&mut test_app.build_command(&["serve"])), libc::SIG_DFL);
    wait_until("the call is in flight", async || !test_app.list_sends("card").is_empty()).await;
    worker.send_sighup();
    test_app.sandbox.release_calls("card");
    assert!(worker.wait_for_exit().await.success());
    assert_eq!(api.app.get_operation(&payment_id).await["status"], "succeeded");
}

#[tokio::test]
async fn sighup_stays_ignored_if_it_was_ignored_at_start() {
    let test_app = TestApp::new().await;
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let mut worker = ChildGuard::spawn(test_app.build_command(&["serve"]).stderr(Stdio::null()), libc::SIG_IGN);
    for card in ["first", "second", "third"] {
        api.app.wait_for_final_status(&api.app.create_payment(card).await, "succeeded").await;
        worker.send_sighup();
    }
    assert_eq!(worker.0.try_wait().unwrap(), None);
}

#[tokio::test]
async fn sighup_stops_dev_cleanly() {
    let data_directory = tempfile::TempDir::with_prefix("payonce-test-").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_payonce"));
    command.arg("dev").env("PAYONCE_DATA_DIR", data_directory.path()).env("PAYONCE__SERVER__LISTEN", "127.0.0.1:0");
    let mut dev = ChildGuard::spawn(close_output(&mut command).stdout(Stdio::piped()), libc::SIG_DFL);
    let mut lines = BufReader::new(dev.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("payonce is running")));
    drop(lines);
    dev.send_sighup();
    assert!(dev.wait_for_exit().await.success());
}
