//! The operator console: server-rendered pages that use the same components as the API. It contains no SQL and no money
//! rules.
//!
//! Each page is a struct in this module and a file in `templates/`. Every page works without JavaScript.

mod charts;
mod exception_actions;
mod exceptions;
mod export;
mod formatting;
mod labels;
mod overview;
mod page;
mod params;
mod payments;
mod session;
mod timeline;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};

use crate::services::Services;
use page::ErrorPage;

type ServicesState = axum::extract::State<Arc<Services>>;

const HOME_PATH: &str = "/console";
/// Rows per page in every list.
const PAGE_SIZE: u32 = 50;
const CSP_DIRECTIVES: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn build_router(services: Arc<Services>) -> Router {
    let serve_asset = |content_type: &'static str, body: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], body))
    };
    Router::new()
        .route(HOME_PATH, get(overview::show_overview))
        .route("/console/", get(async || Redirect::to(HOME_PATH)))
        .route("/console/sign-in", get(session::show_sign_in).post(session::sign_in))
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/vendors/{name}/pause", post(overview::pause_vendor))
        .route("/console/vendors/{name}/resume", post(overview::resume_vendor))
        .route("/console/search", post(payments::search_payments))
        .route("/console/payments", get(payments::list_payments))
        .route("/console/payments/{id}", get(payments::show_payment))
        .route("/console/exceptions", get(exceptions::list_exceptions).post(exception_actions::act_on_exceptions))
        .route("/console/exceptions/{id}", get(exceptions::show_exception).post(exception_actions::act_on_exception))
        .route("/console/webhooks", get(webhooks::list_endpoints))
        .route("/console/webhooks/{id}", get(webhooks::show_endpoint).post(webhooks::resend_event))
        .route("/console/unmatched-webhooks", get(webhooks::list_unmatched_webhooks))
        .route("/console/export", get(export::show_export))
        .route("/console/export.csv", get(export::download_export))
        .route("/console/assets/base.css", serve_asset("text/css", include_str!("assets/base.css")))
        .route("/console/assets/parts.css", serve_asset("text/css", include_str!("assets/parts.css")))
        .route("/console/assets/console.js", serve_asset("text/javascript", include_str!("assets/console.js")))
        .route("/console/assets/icon.svg", serve_asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/console/{*other}", get(async || ErrorPage::not_found()))
        .layer(axum::middleware::map_response(add_security_headers))
        .with_state(services)
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CSP_DIRECTIVES),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
