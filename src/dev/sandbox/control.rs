//! The control routes under `/sandbox/`, which let a test in another process read the ledger and inject faults.

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::protocol::{build_error_response, check_api_key};
use super::{FaultConfig, FinalStatus, InvalidFaultConfig, LedgerFilter, Sandbox, Totals};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 10_000;

pub(super) fn build_router(sandbox: Sandbox) -> Router {
    Router::new()
        .route("/sandbox/ledger", get(list_entries))
        .route("/sandbox/totals", get(get_totals))
        .route("/sandbox/calls", get(list_calls))
        .route("/sandbox/conditions", get(get_conditions).patch(update_conditions))
        .route("/sandbox/script", post(set_script))
        .route("/sandbox/release", post(release_calls))
        .route("/sandbox/finish", post(finish_results))
        .route("/sandbox/authenticate/{id}", get(authenticate_customer))
        .layer(from_fn_with_state(sandbox.clone(), require_api_key_for_writes))
        .with_state(sandbox)
}

async fn require_api_key_for_writes(State(sandbox): State<Sandbox>, request: Request, next: Next) -> Response {
    if request.method() != Method::GET
        && let Some(rejection) = check_api_key(&sandbox, request.headers())
    {
        return rejection;
    }
    next.run(request).await
}

impl IntoResponse for InvalidFaultConfig {
    fn into_response(self) -> Response {
        build_error_response(StatusCode::BAD_REQUEST, "invalid_request", &self.0)
    }
}

/// Parses `body` as JSON regardless of the content type, so that plain `curl -d` works.
fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, InvalidFaultConfig> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|error| InvalidFaultConfig(error.to_string()))
}

async fn list_entries(
    State(sandbox): State<Sandbox>,
    Query(filter): Query<LedgerFilter>,
) -> Result<Json<Value>, InvalidFaultConfig> {
    let limit = filter.limit.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&limit) {
        return Err(InvalidFaultConfig(format!("limit must be from 1 to {MAX_PAGE_SIZE}")));
    }
    let mut entries = sandbox.list_entries(&LedgerFilter { limit: Some(limit + 1), ..filter });
    let has_more = entries.len() > limit;
    entries.truncate(limit);
    Ok(Json(json!({"data": entries, "has_more": has_more})))
}

async fn get_totals(State(sandbox): State<Sandbox>) -> Json<Totals> {
    Json(sandbox.get_totals())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallFilter {
    payment_method: Option<String>,
}

async fn list_calls(State(sandbox): State<Sandbox>, Query(filter): Query<CallFilter>) -> Json<Value> {
    Json(json!({"counts": sandbox.get_call_counts(), "data": sandbox.list_calls(filter.payment_method.as_deref())}))
}

async fn get_conditions(State(sandbox): State<Sandbox>) -> Json<FaultConfig> {
    Json(sandbox.get_conditions())
}

async fn update_conditions(
    State(sandbox): State<Sandbox>,
    body: Bytes,
) -> Result<Json<FaultConfig>, InvalidFaultConfig> {
    let changes: Map<String, Value> = parse_json(&body)?;
    let mut vendor = sandbox.lock_vendor();
    let mut merged = json!(vendor.conditions());
    for (name, value) in changes {
        merged[name] = value;
    }
    vendor.set_conditions(
        serde_path_to_error::deserialize(merged).map_err(|error| InvalidFaultConfig(error.to_string()))?,
    )?;
    Ok(Json(vendor.conditions().clone()))
}

async fn set_script(State(sandbox): State<Sandbox>, body: Bytes) -> Result<StatusCode, InvalidFaultConfig> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Script {
        payment_method: String,
        steps: Vec<String>,
    }

    let Script { payment_method, steps } = parse_json(&body)?;
    sandbox.script(&payment_method, &steps)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn release_calls(State(sandbox): State<Sandbox>, body: Bytes) -> Result<Json<Value>, InvalidFaultConfig> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Release {
        payment_method: String,
    }

    let Release { payment_method } = parse_json(&body)?;
    Ok(Json(json!({"released": sandbox.release_calls(&payment_method)})))
}

async fn finish_results(State(sandbox): State<Sandbox>, body: Bytes) -> Result<Json<Value>, InvalidFaultConfig> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Finish {
        payment_method: String,
        #[serde(default)]
        status: FinalStatus,
    }

    let Finish { payment_method, status } = parse_json(&body)?;
    Ok(Json(json!({"finished": sandbox.finish_processing(&payment_method, status)})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Authentication {
    #[serde(default)]
    status: FinalStatus,
}

async fn authenticate_customer(
    State(sandbox): State<Sandbox>,
    Path(id): Path<String>,
    Query(Authentication { status }): Query<Authentication>,
) -> Response {
    match sandbox.lock_vendor().authenticate(&id, status) {
        Some(return_url) => Redirect::to(&return_url).into_response(),
        None => build_error_response(
            StatusCode::NOT_FOUND,
            "not_found",
            &format!("no charge with id {id} requires authentication"),
        ),
    }
}
