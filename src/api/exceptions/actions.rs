//! Operator actions on exceptions. Each is recorded in the operation's attempt log with the operator's name.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ExceptionFilter, build_resource};
use crate::api::fields::{EnumValue, Parsed};
use crate::api::openapi::security::authorized_route;
use crate::api::{Routes, ServicesState};
use crate::domain::{self, ExceptionId, string_enum};
use crate::http::auth::OperatorKey;
use crate::http::body::{JsonBody, OptionalJsonBody};
use crate::http::pagination::EmptyParams;
use crate::http::path::PathParam;
use crate::http::problem::{Code, Problem, Result};
use crate::resources::{Exception, ResolutionStatus};
use crate::services::{ExceptionSelection, OperatorCommand};

pub fn build_routes() -> Routes {
    Routes::new()
        .routes(authorized_route!(resolve_exception))
        .routes(authorized_route!(recheck_exception))
        .routes(authorized_route!(retry_exception))
        .routes(authorized_route!(assign_exception))
        .routes(authorized_route!(note_exception))
        .routes(authorized_route!(dismiss_exception))
        .routes(authorized_route!(act_on_exceptions))
}

string_enum! {
    #[schema(as = VerdictOutcome)]
    pub enum ResolveOutcome { Succeeded, Failed }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Verdict, example = json!({"outcome": "failed", "note": "Not in the vendor's dashboard."}))]
struct ResolveRequest {
    #[schema(value_type = ResolveOutcome)]
    outcome: EnumValue<ResolveOutcome>,
    /// The evidence for the outcome.
    #[schema(min_length = 1, max_length = 2000)]
    note: String,
    /// From the vendor's dashboard. A payment cannot be refunded through payonce without one.
    vendor_transaction_id: Option<String>,
    /// Overrides the status that the vendor reports, for example after a charge was reversed manually.
    #[serde(default)]
    override_vendor: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"assignee": "finance"}))]
struct Assignment {
    /// Null to unassign.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required, max_length = 255)]
    assignee: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"note": "Asked the vendor's support."}))]
struct Note {
    #[schema(min_length = 1, max_length = 2000)]
    note: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Dismissal {
    #[schema(max_length = 2000)]
    note: Option<String>,
}

impl From<ResolveRequest> for OperatorCommand {
    fn from(ResolveRequest { outcome, note, vendor_transaction_id, override_vendor }: ResolveRequest) -> Self {
        Self::Resolve(domain::ManualResolution {
            succeeded: outcome.0 == ResolveOutcome::Succeeded,
            note,
            vendor_transaction_id,
            override_vendor,
        })
    }
}

/// Defines the handler of one action. The handlers differ only in the command that they execute.
macro_rules! define_action_handler {
    ($(#[$doc:meta])* $name:ident, $path:literal, $(body = $schema:ty,)? |$body:pat_param, $extractor:ty| $command:expr) => {
        $(#[$doc])*
        #[utoipa::path(post, path = $path, tag = "Exceptions", params(("id" = String, Path)), $(request_body = $schema,)?
            responses((status = OK, description = "The updated exception.", body = Exception)))]
        async fn $name(State(services): ServicesState, OperatorKey(operator): OperatorKey, id: PathParam, $body: $extractor) -> Result<Response> {
            let stored = services.exceptions.apply_command(&operator.name, id.parse_id("exception")?, $command).await?;
            Ok(Json(build_resource(&services, &stored)).into_response())
        }
    };
}

define_action_handler!(
    /// Resolve an exception manually
    ///
    /// Stops further sends and queries the vendor first. Returns 409 `call_in_flight` while a send holds a lease, and
    /// `vendor_disagrees` if the vendor reports a different outcome. An outcome that differs from a final status
    /// corrects that status.
    resolve_exception, "/v1/exceptions/{id}/resolve", body = ResolveRequest, |JsonBody(request), JsonBody<ResolveRequest>| request.into()
);
define_action_handler!(
    /// Query the vendor again now
    recheck_exception, "/v1/exceptions/{id}/recheck", |_body, OptionalJsonBody<EmptyParams>| OperatorCommand::Recheck
);
define_action_handler!(
    /// Allow more sends
    ///
    /// Resets the attempt limit and resends with the same vendor key. Returns 409 `resend_unsafe` if the key may have
    /// expired at the vendor.
    retry_exception, "/v1/exceptions/{id}/retry", |_body, OptionalJsonBody<EmptyParams>| OperatorCommand::Retry
);
define_action_handler!(
    /// Assign an exception
    assign_exception, "/v1/exceptions/{id}/assign", body = Assignment, |JsonBody(body), JsonBody<Assignment>| OperatorCommand::Assign(body.assignee)
);
define_action_handler!(
    /// Add a note
    note_exception, "/v1/exceptions/{id}/notes", body = Note, |JsonBody(body), JsonBody<Note>| OperatorCommand::Note(body.note)
);
define_action_handler!(
    /// Dismiss an exception
    ///
    /// Requires the operation to be final. Otherwise, resolve the exception.
    dismiss_exception, "/v1/exceptions/{id}/dismiss", body = Option<Dismissal>,
    |OptionalJsonBody(body), OptionalJsonBody<Dismissal>| OperatorCommand::Dismiss(body.note)
);

/// Exactly one of the actions, each with the body of its own route.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"filter": {"reason": "retries_exhausted", "vendor": "acme"}, "retry": {}}))]
struct BulkAction {
    filter: ExceptionFilter,
    resolve: Option<ResolveRequest>,
    #[schema(value_type = Option<Object>)]
    recheck: Option<EmptyParams>,
    #[schema(value_type = Option<Object>)]
    retry: Option<EmptyParams>,
    assign: Option<Assignment>,
    note: Option<Note>,
    dismiss: Option<Dismissal>,
    /// The `resume_after` of the previous response.
    #[schema(value_type = Option<String>)]
    resume_after: Option<Parsed<ExceptionId>>,
}

#[derive(Serialize, ToSchema)]
struct BulkActionResult {
    #[schema(example = "bulk_action")]
    object: &'static str,
    #[schema(example = 120)]
    done: usize,
    refused: Vec<RefusedAction>,
    /// Set if the 20-second time limit was reached. Repeat the request with this value to continue.
    #[schema(required)]
    resume_after: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct RefusedAction {
    #[schema(example = "exc_0b6c5e1d2f3a4b7c9d8e1f2a3b4c5d6e")]
    id: String,
    code: Code,
    detail: String,
}

/// Apply an action to all matching open exceptions
///
/// The action is validated for each exception as on its own route. `override_vendor` is rejected, and a dismissal skips
/// each `contradiction` and `provisional_failure`.
#[utoipa::path(post, path = "/v1/exceptions/bulk", tag = "Exceptions", request_body = BulkAction,
    responses((status = OK, description = "The number of applied actions, and the rejected ones.", body = BulkActionResult)))]
async fn act_on_exceptions(
    State(services): ServicesState,
    OperatorKey(operator): OperatorKey,
    JsonBody(request): JsonBody<BulkAction>,
) -> Result<Json<BulkActionResult>> {
    let commands = [
        request.resolve.map(OperatorCommand::from),
        request.recheck.map(|_| OperatorCommand::Recheck),
        request.retry.map(|_| OperatorCommand::Retry),
        request.assign.map(|body| OperatorCommand::Assign(body.assignee)),
        request.note.map(|body| OperatorCommand::Note(body.note)),
        request.dismiss.map(|body| OperatorCommand::Dismiss(body.note)),
    ];
    let Ok([command]) = <[OperatorCommand; 1]>::try_from(commands.into_iter().flatten().collect::<Vec<_>>()) else {
        return Err(Problem::new(
            Code::InvalidRequest,
            "Exactly one of `resolve`, `recheck`, `retry`, `assign`, `note` and `dismiss` is required.",
        ));
    };
    if request.filter.status.as_ref().is_some_and(|status| status.0 != ResolutionStatus::Open) {
        return Err(Problem::invalid(
            "filter.status",
            "must be `open`, because a resolved exception accepts no actions",
        ));
    }
    let (selection, after) = (ExceptionSelection::Filter(request.filter.into()), request.resume_after.map(|id| id.0));
    let outcome = services.exceptions.apply_bulk_command(&operator.name, selection, after, command).await?;
    let build_rejection = |(id, error): (ExceptionId, _)| {
        let Problem { code, detail, .. } = Problem::from(error);
        RefusedAction { id: id.to_string(), code, detail }
    };
    Ok(Json(BulkActionResult {
        object: "bulk_action",
        done: outcome.done_count,
        refused: outcome.failures.into_iter().map(build_rejection).collect(),
        resume_after: outcome.resume_after.map(|id| id.to_string()),
    }))
}
