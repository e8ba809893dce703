//! Controls headless Chromium through chromedriver. Both must be on `PATH`.
//!
//! No WebDriver library is used, because the few commands that the tests need are plain JSON requests.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Client, TestResponse, poll_until, wait_until};

/// The WebDriver code point of the Enter key.
pub const ENTER: &str = "\u{e007}";
const ELEMENT_ID_FIELD: &str = "element-6066-11e4-a52e-4f735466cecf";

const CHROMIUM_FLAGS: [&str; 10] = [
    "--headless",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    session: Client,
    _driver: Driver,
}

/// Kills chromedriver and its browser on drop.
struct Driver {
    process: Child,
    dir: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let log = std::fs::File::create(dir.path().join("log")).unwrap();
        let process =
            Command::new("chromedriver").arg("--port=0").stdout(log).stderr(Stdio::null()).process_group(0).spawn();
        let driver = Driver { process: process.expect("chromedriver must be on PATH"), dir };
        let port = poll_until("chromedriver listens", async || {
            let log = std::fs::read_to_string(driver.dir.path().join("log")).unwrap();
            log.split_once("successfully on port ")?.1.split_once('.').map(|(port, _)| port.to_owned())
        });
        let url = format!("http://127.0.0.1:{}/session", port.await);

        let mut args = CHROMIUM_FLAGS.map(String::from).to_vec();
        args.push(format!("--user-data-dir={}", driver.dir.path().join("profile").display()));
        // Chromium does not start as root unless its sandbox is disabled.
        args.extend(geteuid().is_root().then(|| "--no-sandbox".into()));
        let capabilities = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let new_session = Client::new(&url, "")
            .post("", json!({"capabilities": {"alwaysMatch": capabilities}}))
            .await
            .expect_status(200);
        let session = Client::new(&format!("{url}/{}", new_session["value"]["sessionId"].as_str().unwrap()), "");
        Self { session, _driver: driver }
    }

    pub async fn open(&self, url: &str) {
        self.session.post("/url", json!({"url": url})).await.expect_status(200);
    }

    pub async fn click(&self, selector: &str) {
        self.session
            .post(&format!("{}/click", self.wait_for_element(selector).await), json!({}))
            .await
            .expect_status(200);
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.session
            .post(&format!("{}/value", self.wait_for_element(selector).await), json!({"text": text}))
            .await
            .expect_status(200);
    }

    /// Waits until the page body contains `text`.
    pub async fn wait_for_text(&self, text: &str) {
        wait_until(&format!("the page shows {text:?}"), async || {
            let body =
                self.session.build_request(Method::GET, &format!("{}/text", self.wait_for_element("body").await));
            TestResponse::fetch(body).await.json["value"].as_str().is_some_and(|body_text| body_text.contains(text))
        })
        .await;
    }

    /// Returns the script errors, failed loads and Content-Security-Policy violations logged since the previous call.
    pub async fn take_errors(&self) -> Value {
        self.session.post("/se/log", json!({"type": "browser"})).await.expect_status(200)["value"].take()
    }

    /// Waits for an element that matches `selector`, and returns the WebDriver path of the first match.
    async fn wait_for_element(&self, selector: &str) -> String {
        poll_until(&format!("an element matches {selector}"), async || {
            let response = self.session.post("/element", json!({"using": "css selector", "value": selector})).await;
            response.json["value"][ELEMENT_ID_FIELD].as_str().map(|id| format!("/element/{id}"))
        })
        .await
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}
