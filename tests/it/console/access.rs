//! Tests of console authentication, authorization and output escaping.

use serde_json::json;

use super::{ConsoleClient, assert_contains_all, create_exhausted_payment, get_location};
use crate::harness::{Client, TestApp, TestResponse};

const PAGES: [&str; 7] = [
    "/console",
    "/console/payments",
    "/console/exceptions",
    "/console/webhooks",
    "/console/unmatched-webhooks",
    "/console/export",
    "/console/export.csv?from=2027-01&to=2027-01",
];

#[tokio::test]
async fn only_operator_and_viewer_keys_can_sign_in() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let anonymous = ConsoleClient::open_sign_in_page(&replica).await;
    for page in PAGES {
        assert!(get_location(&anonymous.get(page).await).starts_with("/console/sign-in"), "{page}");
    }
    for key in ["", "po_operator_0451", &replica.app.key] {
        let response = anonymous.post("/console/sign-in", &[("key", key)]).await;
        assert!(response.status == 403 && !response.text.contains("po_app") && !response.text.contains("0451"));
    }
    let padded_key = format!("\u{feff} {}\r\n", replica.ops.key);
    for (next, expected_location) in [("/console/export", "/console/export"), ("//shop.example/console", "/console")] {
        assert_eq!(
            get_location(&anonymous.post("/console/sign-in", &[("key", &padded_key), ("next", next)]).await),
            expected_location
        );
    }
    assert_eq!(anonymous.get("/console").await.status, 303, "the pre-login cookie must not authenticate a session");
}

#[tokio::test]
async fn cookie_is_secure_except_over_http_on_loopback() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let console = ConsoleClient::open_sign_in_page(&replica).await;
    for (header, value, is_secure) in
        [("origin", &*replica.url, false), ("origin", "https://pay.example", true), ("host", "pay.example", true)]
    {
        let response = TestResponse::fetch(
            console.build_form_request("/console/sign-in", &[("key", &replica.ops.key)]).header(header, value),
        )
        .await;
        let cookie = response.headers["set-cookie"].to_str().unwrap();
        assert_contains_all(cookie, &["HttpOnly", "SameSite=Lax", "Path=/console"]);
        assert_eq!(cookie.contains("Secure"), is_secure, "{value}");
    }
}

#[tokio::test]
async fn session_is_shared_by_replicas_and_ends_on_sign_out_revocation_or_expiry() {
    let test_app = TestApp::new().await;
    let (first, second, key) =
        (test_app.start_replica().await, test_app.start_replica().await, test_app.create_key("operator", "ana"));
    let revoked = ConsoleClient { client: Client::new(&second.url, ""), ..ConsoleClient::sign_in(&first, &key).await };
    let (signed_out, active) =
        (ConsoleClient::sign_in(&first, &first.ops.key).await, ConsoleClient::sign_in(&first, &first.ops.key).await);
    assert_contains_all(&revoked.get_page("/console").await, &["<b>ana</b>"]);
    assert!(!test_app.dump_database().contains(revoked.cookie.split_once('=').unwrap().1));

    test_app.run_command(&["keys", "revoke", &key]);
    signed_out.post("/console/sign-out", &[]).await;
    for (console, status) in [(&revoked, 303), (&signed_out, 303), (&active, 200)] {
        assert_eq!(console.get("/console").await.status, status);
    }
    test_app.run_sql("UPDATE sessions SET expires_at = now()");
    assert_eq!(active.get("/console").await.status, 303);
}

#[tokio::test]
async fn forms_reject_viewers_and_invalid_csrf_tokens() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (payment, exception) = create_exhausted_payment(&test_app, &replica, "card", 1999).await;
    let viewer = ConsoleClient::sign_in(&replica, &test_app.create_key("viewer", "vic")).await;
    let operator = ConsoleClient::sign_in(&replica, &replica.ops.key).await;
    let forged =
        [viewer.csrf_token.clone(), String::new()].map(|csrf_token| ConsoleClient { csrf_token, ..operator.clone() });

    let detail_path = format!("/console/exceptions/{exception}");
    let resolve_form = [("action", "failed"), ("note", "Seen."), ("confirmed", "on"), ("id", &exception)];
    for path in [&detail_path, "/console/exceptions", "/console/vendors/acme/pause", "/console/vendors/acme/resume"] {
        for console in [&viewer, &forged[0], &forged[1]] {
            assert_eq!(console.post(path, &resolve_form).await.status, 403, "{path}");
        }
    }
    for path in ["/console/sign-in", "/console/sign-out", "/console/search"] {
        assert_eq!(forged[0].post(path, &[("key", &replica.ops.key)]).await.status, 403, "{path}");
    }
    assert_eq!(replica.app.get_operation(&payment).await["status"], "unknown");
    assert_eq!(replica.ops.list("/v1/vendors").await[0]["paused"], false);

    for page in PAGES.into_iter().chain([&*detail_path]) {
        // The only POST forms are search and sign-out.
        assert!(viewer.get_page(page).await.matches(r#"method="post""#).count() <= 2, "{page}");
    }
}

#[tokio::test]
async fn user_supplied_text_is_html_escaped() {
    const MARKUP: &str = r#""><script>alert('x')</script>"#;
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let fields = json!({"reference": MARKUP, "customer": MARKUP, "description": MARKUP, "metadata": {MARKUP: MARKUP}});
    let payment = replica.app.create_payment_with(&format!("tok_wrong_amount{MARKUP}"), fields).await;
    let exception = replica.ops.wait_for_exception(&payment, "mismatch").await;
    let (ops, detail_path) = (
        ConsoleClient::sign_in(&replica, &replica.ops.key).await,
        format!("/console/exceptions/{}", exception["id"].as_str().unwrap()),
    );
    let pages = [
        ops.submit_form(&detail_path, &[("action", "assign"), ("to", MARKUP)]).await,
        ops.submit_form(&detail_path, &[("action", "note"), ("note", MARKUP)]).await,
        ops.submit_form(&detail_path, &[("action", "failed"), ("note", MARKUP), (MARKUP, MARKUP)]).await,
        ops.submit_form("/console/search", &[("q", &format!("no {MARKUP}"))]).await,
        ops.submit_form("/console/search", &[("q", MARKUP)]).await,
        ops.get_page("/console/payments").await,
        ops.get_page(&format!("/console/exceptions?assignee={MARKUP}")).await,
    ];
    for page in pages {
        assert!(page.contains("alert(") && !page.contains("<script>") && !page.contains(" style="), "{page}");
    }
    let policy = &ops.get(&detail_path).await.headers["content-security-policy"];
    assert!(policy.to_str().is_ok_and(|policy| policy.starts_with("default-src 'none'") && !policy.contains("unsafe")));
}

#[tokio::test]
async fn card_number_in_a_search_is_neither_rendered_nor_logged() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (ops, card) = (ConsoleClient::sign_in(&replica, &replica.ops.key).await, "4242 4242 4242 4242");
    let link = format!("/console/payments?q={card}");
    for response in [ops.post("/console/search", &[("q", card)]).await, ops.get(&link).await] {
        assert_contains_all(&response.text, &["looks like a card number"]);
        assert!(!response.text.contains("4242 4242") && !response.text.contains("4242+"));
    }
    assert_eq!(get_location(&ConsoleClient::open_sign_in_page(&replica).await.get(&link).await), "/console/sign-in");
    assert!(!replica.read_log().contains("4242 4242") && !replica.read_log().contains("4242%20"));
}
