//! Latency of the console's pages and search on a large database.

use anyhow::{Context, Result, ensure};

use crate::harness::http::{Connection, Message};
use crate::reads::{ReadCase, replay_random_payments};
use crate::table::{Row, Timings};
use crate::{Bench, MILLION};

const SIGN_IN_PATH: &str = "/console/sign-in";

const PAGES: [ReadCase; 15] = [
    ("the overview of an hour", |_| "/console".into(), false),
    ("the overview of a day", |_| "/console?range=day".into(), false),
    ("the newest payments", |_| "/console/payments".into(), false),
    ("a deep page", |payment| format!("/console/payments?after={}", payment.id.trim_start_matches("pay_")), false),
    ("failed payments", |_| "/console/payments?status=failed".into(), false),
    ("a payment", |payment| format!("/console/payments/{}", payment.id), true),
    ("a search by payment id", |payment| build_search_path(&payment.id), true),
    ("a search by reference", |payment| build_search_path(&payment.reference), true),
    ("a search by idempotency key", |payment| build_search_path(&payment.idempotency_key), true),
    ("a search by customer", |payment| build_search_path(&payment.customer), false),
    ("a search by the vendor's id", |payment| build_search_path(&payment.vendor_transaction_id), true),
    ("a search with no results", |payment| build_search_path(&format!("{}-x", payment.reference)), false),
    ("exceptions, with none open", |_| "/console/exceptions".into(), false),
    ("unmatched webhooks, with none", |_| "/console/unmatched-webhooks".into(), false),
    ("the export's form", |_| "/console/export".into(), false),
];

fn build_search_path(query: &str) -> String {
    format!("/console/payments?q={query}")
}

impl Bench {
    pub async fn run_console(&mut self) -> Result<()> {
        let (deployment, count) = (self.get_large_deployment(MILLION).await?, self.scale_count(50).max(5));
        let session = sign_in(&mut deployment.connect().await?, &deployment.environment.operator_key).await?;
        self.add_row(Row::new(
            format!("The console, slowest of {count}: payments stored"),
            deployment.payment_count() as f64,
            "",
        ));
        for (name, build_path, must_contain_payment) in PAGES {
            let (stored, _) = replay_random_payments(&deployment, count).await?;
            let (mut connection, mut timings) = (deployment.connect().await?, Timings::default());
            for payment in &stored {
                let page = timings.measure(fetch_page(&mut connection, &build_path(payment), &session)).await?;
                ensure!(!must_contain_payment || page.contains(&payment.id), "{name} does not show {}", payment.id);
            }
            self.add_row(Row::from_duration(format!("  {name}"), timings.compute_percentile(100)).with_maximum(100.0));
        }
        Ok(())
    }
}

/// Returns the session's cookie.
pub async fn sign_in(connection: &mut Connection, key: &str) -> Result<String> {
    let extract_cookie = |response: &Message| {
        let cookie = response.header("set-cookie").and_then(|cookie| cookie.split(';').next());
        cookie.map(String::from).with_context(|| format!("no Set-Cookie header in {response}"))
    };
    let form = connection.send_expecting_success(&Message::request("GET", SIGN_IN_PATH, String::new())).await?;
    let csrf = form.body.split_once(r#"name="csrf" value=""#).and_then(|(_, rest)| rest.split('"').next());
    let fields = format!("csrf={}&key={key}", csrf.context("the sign-in form has no CSRF token")?);
    let request =
        Message::request("POST", SIGN_IN_PATH, fields).with_header("content-type", "application/x-www-form-urlencoded");
    extract_cookie(&connection.send_request(&request.with_header("cookie", &extract_cookie(&form)?)).await?)
}

/// Follows the redirect from a single search result to the payment's page, which is included in the measured time.
async fn fetch_page(connection: &mut Connection, path: &str, session: &str) -> Result<String> {
    let build_get = |path: &str| Message::request("GET", path, String::new()).with_header("cookie", session);
    let mut response = connection.send_request(&build_get(path)).await?;
    if let Some(payment) = response.header("location").filter(|location| location.starts_with("/console/payments/")) {
        response = connection.send_request(&build_get(payment)).await?;
    }
    ensure!(response.status() == 200, "{path} returned {response}");
    Ok(response.body)
}
