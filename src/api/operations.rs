//! Handler logic shared by payments, refunds, captures and cancels: the creation response and the read routes.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::fields::{EnumValue, Label, PaymentId, Time, VendorName};
use crate::domain::{Kind, OperationId, Status};
use crate::http::headers::{Prefer, unquote_key};
use crate::http::pagination::{ListQuery, Pagination, build_list_response};
use crate::http::path::PathParam;
use crate::http::problem::{Problem, Result};
use crate::resources;
use crate::services::{Accepted, Services};
use crate::store::{ApiKey, OperationFilter};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OperationQuery {
    #[param(value_type = Option<Status>, nullable = false)]
    status: Option<EnumValue<Status>>,
    /// Payments only.
    #[param(value_type = Option<String>, nullable = false)]
    reference: Option<Label>,
    /// Payments only.
    #[param(value_type = Option<String>, nullable = false)]
    customer: Option<Label>,
    /// Refunds, captures and cancels only.
    #[param(value_type = Option<String>, nullable = false)]
    payment_id: Option<PaymentId>,
    /// For a refund, capture or cancel, `payment_id` is also required.
    #[param(value_type = Option<String>, nullable = false)]
    idempotency_key: Option<Label<512>>,
    #[param(value_type = Option<String>, nullable = false)]
    vendor: Option<VendorName>,
    #[param(value_type = Option<String>, nullable = false)]
    vendor_transaction_id: Option<Label>,
    /// Exclusive.
    #[param(value_type = Option<String>, format = DateTime, nullable = false)]
    created_after: Option<Time>,
    /// Exclusive.
    #[param(value_type = Option<String>, format = DateTime, nullable = false)]
    created_before: Option<Time>,
    /// For operators and viewers. An app can list only its own operations.
    #[param(value_type = Option<String>, nullable = false)]
    app: Option<Label>,
}

pub fn build_creation_response(Accepted { operation, is_replay }: &Accepted) -> Response {
    let location = [(header::LOCATION, ["/v1/", operation.intent.kind.into(), "s/", &operation.public_id()].concat())];
    let body = Json(resources::Operation::from(operation));
    match is_replay {
        true => (location, [("idempotent-replayed", "true")], body).into_response(),
        false => (StatusCode::CREATED, location, body).into_response(),
    }
}

pub async fn read_operation(
    services: &Services,
    caller: &ApiKey,
    kind: Kind,
    id: PathParam,
    prefer: Prefer,
) -> Result<Response> {
    let id = id.parse_operation_id(kind)?;
    let operation = services.operations.wait_for_operation(caller.app(), kind, id, prefer.wait).await?;
    Ok(Json(resources::Operation::from(&operation)).into_response())
}

pub async fn list_operations(
    services: &Services,
    caller: &ApiKey,
    kind: Kind,
    ListQuery(filter, pagination): ListQuery<OperationQuery>,
) -> Result<Response> {
    let unsupported_param = match kind {
        Kind::Payment => filter.payment_id.as_ref().map(|_| "payment_id"),
        _ => filter.reference.as_ref().map(|_| "reference").or(filter.customer.as_ref().map(|_| "customer")),
    };
    if let Some(param) = unsupported_param {
        return Err(Problem::invalid(param, format_args!("is not a filter of {kind}s")));
    }
    let into_text = |label: Option<Label>| label.map(|label| label.0);
    let idempotency_key = filter.idempotency_key.map(|key| unquote_key(&key.0));
    let filter = OperationFilter {
        app: resolve_app_filter(caller, filter.app)?,
        status: filter.status.map(|status| status.0),
        vendor: filter.vendor.map(|vendor| vendor.0.to_string()),
        reference: into_text(filter.reference),
        customer: into_text(filter.customer),
        vendor_transaction_id: into_text(filter.vendor_transaction_id),
        payment_id: filter.payment_id.map(|id| id.0),
        ids: None,
        created_after: filter.created_after.map(|time| time.0),
        created_before: filter.created_before.map(|time| time.0),
    };
    let page = services
        .operations
        .list_operations(
            kind,
            filter,
            idempotency_key.as_deref(),
            pagination.parse_cursor(|id| OperationId::parse_as(id, kind))?,
            pagination.limit,
        )
        .await?;
    Ok(build_list_response(&page, resources::Operation::from))
}

/// Returns the app to filter by: the caller's own for an app key, otherwise `requested_app`.
pub fn resolve_app_filter(caller: &ApiKey, requested_app: Option<Label>) -> Result<Option<crate::domain::Name>> {
    match (caller.app(), requested_app) {
        (Some(caller_app), Some(requested_app)) if **caller_app != requested_app.0 => {
            Err(Problem::invalid("app", "must be omitted or match the app of the API key"))
        }
        (caller_app, requested_app) => Ok(caller_app.cloned().or(requested_app.map(|name| name.0.into()))),
    }
}

pub async fn list_attempts(
    services: &Services,
    caller: &ApiKey,
    kind: Kind,
    id: PathParam,
    pagination: Pagination,
) -> Result<Response> {
    let operation = services.operations.get_operation(caller.app(), kind, id.parse_operation_id(kind)?).await?;
    let after = pagination.parse_cursor(|id| resources::Attempt::parse_number(&operation, id))?;
    let page = services.operations.list_attempts(&operation, after.unwrap_or(0), pagination.limit).await?;
    Ok(build_list_response(&page, |attempt| resources::Attempt::new(&operation, attempt)))
}

/// Defines the handlers `read_operation`, `list_operations` and `list_attempts` for one kind of operation.
macro_rules! define_read_handlers {
    ($kind:expr, $resource:ident, $tag:literal, ($list_id:literal, $list_path:literal), ($read_id:literal, $read_path:literal),
     ($attempts_id:literal, $attempts_path:literal)) => {
        /// List, newest first
        #[utoipa::path(get, path = $list_path, tag = $tag, operation_id = $list_id, params(OperationQuery, Pagination),
            responses((status = OK, description = "A page of results.", body = List<$resource>)))]
        async fn list_operations(State(services): ServicesState, AnyKey(caller): AnyKey, query: ListQuery<OperationQuery>) -> Result<Response> {
            operations::list_operations(&services, &caller, $kind, query).await
        }

        /// Read one
        #[utoipa::path(get, path = $read_path, tag = $tag, operation_id = $read_id, params(("id" = String, Path), Prefer),
            responses((status = OK, description = "The current state of the object.", body = $resource)))]
        async fn read_operation(State(services): ServicesState, AnyKey(caller): AnyKey, id: PathParam, prefer: Prefer) -> Result<Response> {
            operations::read_operation(&services, &caller, $kind, id, prefer).await
        }

        /// List its attempts, oldest first
        ///
        /// Every vendor call, vendor webhook and operator action.
        #[utoipa::path(get, path = $attempts_path, tag = $tag, operation_id = $attempts_id,
            params(("id" = String, Path), Pagination), responses((status = OK, description = "A page of results.", body = List<Attempt>)))]
        async fn list_attempts(
            State(services): ServicesState,
            AnyKey(caller): AnyKey,
            id: PathParam,
            ListQuery(EmptyParams {}, pagination): ListQuery<EmptyParams>,
        ) -> Result<Response> {
            operations::list_attempts(&services, &caller, $kind, id, pagination).await
        }
    };
}
pub(super) use define_read_handlers;
