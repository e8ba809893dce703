//! A mapped vendor behind OAuth2 client credentials.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::start_server;
use crate::harness::{TestApp, merge_fields};

#[derive(Default)]
struct TokenIssuer {
    request_count: AtomicUsize,
    /// Each token has the index of its request. Tokens with a lower index than this are revoked.
    min_valid_index: AtomicUsize,
}

/// Builds a vendor whose first token request fails.
fn build_vendor_router(issuer: Arc<TokenIssuer>) -> Router {
    let token_issuer = Arc::clone(&issuer);
    let issue_token = async move |headers: HeaderMap, form: String| {
        assert_eq!(headers["authorization"], "Basic c2hvcDpjbGllbnQtc2VjcmV0");
        assert_eq!(form, "grant_type=client_credentials&scope=pay+refund");
        match token_issuer.request_count.fetch_add(1, SeqCst) {
            0 => Err(StatusCode::SERVICE_UNAVAILABLE),
            index => Ok(Json(json!({"access_token": format!("access-token-{index}"), "expires_in": 3600}))),
        }
    };
    let create_charge = async move |headers: HeaderMap, Json(body): Json<Value>| {
        let token = headers["authorization"].to_str().unwrap();
        if token.strip_prefix("Bearer access-token-").unwrap().parse::<usize>().unwrap()
            < issuer.min_valid_index.load(SeqCst)
        {
            return (StatusCode::UNAUTHORIZED, Json(json!({"error": {"code": "revoked", "message": token}})));
        }
        (StatusCode::OK, Json(merge_fields(json!({"id": body["operation_id"], "status": "succeeded"}), body)))
    };
    Router::new().route("/token", post(issue_token)).route("/charges", post(create_charge))
}

#[tokio::test]
async fn access_token_is_shared_refreshed_after_401_and_redacted() {
    let (issuer, mut test_app) = (Arc::new(TokenIssuer::default()), TestApp::new().await);
    let url = start_server(build_vendor_router(Arc::clone(&issuer))).await;
    let auth =
        json!({"scheme": "oauth2", "token_url": format!("{url}token"), "client_id": "shop", "scope": "pay refund"});
    test_app
        .set("vendors.acme.base_url", url)
        .set("vendors.acme.api_key", "client-secret")
        .set("vendors.acme.mapping.auth", auth);
    let app = &test_app.start_replica().await.app;

    let complete_payment =
        async |card: String| app.wait_for_final_status(&app.create_payment(&card).await, "succeeded").await;
    join_all((0..8).map(|index| complete_payment(format!("card_{index}")))).await;
    assert_eq!(
        issuer.request_count.load(SeqCst),
        2,
        "expected one failed token request and one shared by all payments"
    );

    issuer.min_valid_index.store(2, SeqCst);
    let payment = app.create_payment("later").await;
    app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(app.get_attempt_summary(&payment).await, ["send not_sent", "send succeeded"]);
    assert_eq!(app.list_attempts(&payment).await[0]["detail"], "revoked: Bearer [secret]");
    assert!(!app.list_event_types().await.contains(&"payment.unknown".into()));
}
