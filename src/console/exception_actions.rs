//! Form handlers for operator actions on one exception or in bulk.

use askama::Template;
use axum::extract::{Path, State};
use axum::response::IntoResponse;

use super::exceptions::{self, ExceptionPage};
use super::formatting::{Humanize, format_count};
use super::labels::Describe;
use super::page::{ConfirmationPage, ErrorPage, Result, redirect, render};
use super::params::Params;
use super::session::{OperatorForm, User};
use super::{PAGE_SIZE, ServicesState};
use crate::domain::{ExceptionId, Kind, ManualResolution, Operation, string_enum};
use crate::services::{BulkOutcome, ExceptionSelection, OperatorCommand};

const EXCEPTIONS_PATH: &str = "/console/exceptions";
const MAX_DISPLAYED_ERRORS: usize = 100;

string_enum! {
    /// The `action` parameter of a form. `Succeeded` and `Failed` are manual resolutions.
    pub enum FormAction { Recheck, Retry, Assign, Note, Dismiss, Succeeded, Failed }
}

impl FormAction {
    fn from_form(form: &Params) -> Result<Self> {
        match form.get_parsed::<Self>("action")?.ok_or_else(|| ErrorPage::invalid("Choose what to do."))? {
            action if action.is_resolution() && !form.contains("note") => {
                Err(ErrorPage::invalid("A verdict requires a note that states its evidence."))
            }
            action => Ok(action),
        }
    }

    fn is_resolution(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    fn to_command(self, form: &Params) -> OperatorCommand {
        match self {
            Self::Recheck => OperatorCommand::Recheck,
            Self::Retry => OperatorCommand::Retry,
            Self::Assign => OperatorCommand::Assign(form.get_owned("to")),
            Self::Note => OperatorCommand::Note(form.get_or_empty("note").into()),
            Self::Dismiss => OperatorCommand::Dismiss(form.get_owned("note")),
            Self::Succeeded | Self::Failed => OperatorCommand::Resolve(ManualResolution {
                succeeded: self == Self::Succeeded,
                note: form.get_or_empty("note").into(),
                vendor_transaction_id: form.get_owned("vendor_transaction_id"),
                override_vendor: form.contains("override_vendor"),
            }),
        }
    }

    fn get_button_label(self) -> &'static str {
        match self {
            Self::Recheck => "Ask the vendor again",
            Self::Retry => "Retry",
            Self::Assign => "Assign",
            Self::Note => "Add the note",
            Self::Dismiss => "Dismiss",
            Self::Succeeded => "Mark as succeeded",
            Self::Failed => "Mark as failed",
        }
    }

    pub fn get_success_message(self) -> &'static str {
        match self {
            Self::Recheck => "The vendor was asked. Its answer is in the timeline.",
            Self::Retry => "It will be sent again, under the same key.",
            Self::Assign => "The assignee is saved.",
            Self::Note => "The note is in the timeline.",
            Self::Dismiss => "The exception is dismissed.",
            Self::Succeeded | Self::Failed => "The exception is resolved.",
        }
    }

    /// Describes the consequence of an incorrect manual resolution of an operation of this `kind`.
    fn describe_risk(self, kind: Kind) -> Option<&'static str> {
        Some(match (self, kind) {
            (Self::Succeeded, Kind::Payment | Kind::Capture) => {
                "If the customer was not charged, the app will deliver something that nobody has paid for."
            }
            (Self::Failed, Kind::Payment | Kind::Capture) => {
                "If the customer was charged, the app may ask again, and the customer will pay twice."
            }
            (Self::Succeeded, Kind::Refund) => {
                "If a refund did not happen, the customer will never get the money back."
            }
            (Self::Failed, Kind::Refund) => "If a refund did happen, it can be made again and be paid out twice.",
            (Self::Succeeded, Kind::Cancel) => {
                "If it was captured and not released, a paid payment will show as failed."
            }
            (Self::Failed, Kind::Cancel) => "If the hold was released, the app will count on money that is not held.",
            _ => return None,
        })
    }
}

pub async fn act_on_exception(
    State(services): ServicesState,
    Path(id): Path<String>,
    OperatorForm(user, form): OperatorForm,
) -> Result {
    let stored = exceptions::get_exception(&services, &id).await?;
    let return_path = format!("{EXCEPTIONS_PATH}/{}", stored.exception.id);
    let apply_action = async {
        let action = FormAction::from_form(&form)?;
        if action.is_resolution() && !form.contains("confirmed") {
            let (question, warnings) = build_resolution_prompt(action, &stored.operation, &form);
            return Ok(render(&ConfirmationPage {
                user: &user,
                form: &form,
                question,
                warnings,
                button_label: action.get_button_label(),
                return_path: &return_path,
            }));
        }
        services.exceptions.apply_command(&user.name, stored.exception.id, action.to_command(&form)).await?;
        Ok(redirect(&format!("{return_path}?done={action}")))
    };
    match apply_action.await {
        // Renders the page again with the submitted values, so that a long note is not lost.
        Err(ErrorPage { status, message }) if status.is_client_error() => {
            let mut page = ExceptionPage::load(&services, user, &id).await?;
            (page.form, page.error_message) = (form, Some(message));
            Ok((status, render(&page)).into_response())
        }
        result => result,
    }
}

fn build_resolution_prompt(action: FormAction, operation: &Operation, form: &Params) -> (String, Vec<String>) {
    let intent = &operation.intent;
    let is_transaction_id_missing =
        operation.vendor_transaction_id().is_none() && !form.contains("vendor_transaction_id");
    let warnings = [
        action.describe_risk(intent.kind).map(String::from),
        Some(format!("The app {} is told at once that the {} {action}.", intent.app, intent.kind)),
        Some(match form.contains("override_vendor") {
            true => "You are overriding the vendor: your verdict applies regardless of the status it reports.".into(),
            false => "The vendor is queried first, if possible. A conflicting status rejects your verdict.".into(),
        }),
        (action == FormAction::Succeeded && intent.kind == Kind::Payment && is_transaction_id_missing)
            .then(|| "Without the vendor's id, this payment cannot be refunded through payonce.".into()),
    ];
    (
        format!("Mark this {} of {} as {action}?", intent.kind, intent.money.humanize()),
        warnings.into_iter().flatten().collect(),
    )
}

#[derive(Template)]
#[template(path = "bulk_result.html")]
struct BulkResultPage {
    user: User,
    form: Params,
    button_label: &'static str,
    success_count_label: String,
    error_count: i64,
    first_errors: Vec<(ExceptionId, String)>,
    resume_after: Option<ExceptionId>,
}

/// Applies the action to the selected exceptions or, if `scope` is `all`, to all that match the filter.
pub async fn act_on_exceptions(State(services): ServicesState, OperatorForm(user, form): OperatorForm) -> Result {
    let (action, applies_to_all) = (FormAction::from_form(&form)?, form.get_or_empty("scope") == "all");
    let selected_ids = form.iter().filter(|(name, _)| *name == "id").filter_map(|(_, id)| id.parse().ok());
    let (ids, filter): (Vec<ExceptionId>, _) = (selected_ids.collect(), exceptions::parse_filter(&form)?);
    if !applies_to_all && !(1..=PAGE_SIZE as usize).contains(&ids.len()) {
        return Err(ErrorPage::invalid(format!(
            "Tick from 1 to {PAGE_SIZE} exceptions, or choose all that match the filter."
        )));
    }
    if (applies_to_all || action.is_resolution()) && !form.contains("confirmed") {
        let target = if applies_to_all {
            "every open exception that matches".into()
        } else {
            format_count(ids.len() as i64, "exception")
        };
        let scope_warning = applies_to_all.then(|| {
            let reason = filter.reason.map_or("any".into(), |reason| reason.format_title());
            let assignee = filter.assignee.as_deref().unwrap_or("any");
            format!("Reason: {reason}. Assignee: {assignee}. That includes other pages, and any that open meanwhile.")
        });
        let warnings =
            [Kind::Payment, Kind::Refund].into_iter().filter_map(|kind| action.describe_risk(kind)).map(String::from);
        let (question, warnings) =
            (format!("{}: {target}?", action.get_button_label()), warnings.chain(scope_warning).collect());
        return Ok(render(&ConfirmationPage {
            user: &user,
            form: &form,
            question,
            warnings,
            button_label: action.get_button_label(),
            return_path: EXCEPTIONS_PATH,
        }));
    }
    let selection = if applies_to_all { ExceptionSelection::Filter(filter) } else { ExceptionSelection::Ids(ids) };
    let (after, command) = (form.get_parsed("after")?, action.to_command(&form));
    let BulkOutcome { done_count, failures, resume_after } =
        services.exceptions.apply_bulk_command(&user.name, selection, after, command).await?;
    let first_errors =
        failures.iter().take(MAX_DISPLAYED_ERRORS).map(|(id, error)| (*id, ErrorPage::from(error.clone()).message));
    let (first_errors, error_count, success_count_label) =
        (first_errors.collect(), failures.len() as i64, format_count(done_count as i64, "exception"));
    Ok(render(&BulkResultPage {
        user,
        form,
        button_label: action.get_button_label(),
        success_count_label,
        error_count,
        first_errors,
        resume_after,
    }))
}
