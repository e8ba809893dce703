//! The exception list and the exception detail page.

use askama::Template;
use axum::extract::{Path, State};
use strum::VariantArray;

use super::exception_actions::FormAction;
use super::formatting::{FormatTime, Humanize, format_count};
use super::labels::{Describe, ToBadge, describe_effect};
use super::page::{ErrorPage, Pager, Result, render};
use super::params::Params;
use super::payments::build_payment_path;
use super::session::User;
use super::timeline::Timeline;
use super::{PAGE_SIZE, ServicesState};
use crate::domain::{Exception, Kind, Money, Operation, Outcome, Purpose, Reason, Timestamp};
use crate::resources::{self, ResolutionStatus};
use crate::services::{AllowedActions, Services};
use crate::store::{ExceptionFilter, Page, StoredException};

#[derive(Template)]
#[template(path = "exceptions.html")]
struct ExceptionListPage {
    user: User,
    query: Params,
    filter: ExceptionFilter,
    page: Page<StoredException>,
    pager: Pager,
}

impl ExceptionListPage {
    fn is_open(&self) -> bool {
        self.filter.is_open == Some(true)
    }
}

pub fn parse_filter(params: &Params) -> Result<ExceptionFilter> {
    Ok(ExceptionFilter {
        is_open: Some(params.get_parsed("status")? != Some(ResolutionStatus::Resolved)),
        reason: params.get_parsed("reason")?,
        assignee: params.get_owned("assignee"),
        ..ExceptionFilter::default()
    })
}

pub async fn list_exceptions(State(services): ServicesState, user: User, query: Params) -> Result {
    let (filter, order) = (parse_filter(&query)?, query.get_parsed("order")?.unwrap_or_default());
    let page = services.exceptions.list_exceptions(&filter, order, query.get_parsed("after")?, PAGE_SIZE).await?;
    let pager = Pager::new(&page, &query, |stored| stored.exception.id.to_string());
    Ok(render(&ExceptionListPage { user, query, filter, page, pager }))
}

#[derive(Template)]
#[template(path = "exception.html")]
pub struct ExceptionPage {
    user: User,
    exception: Exception,
    operation: Operation,
    payment: Operation,
    allowed_actions: AllowedActions,
    timeline: Timeline,
    /// The submitted values of a rejected form. `error_message` has the reason.
    pub form: Params,
    pub error_message: Option<String>,
    completed_action: Option<FormAction>,
}

pub async fn get_exception(services: &Services, id: &str) -> Result<StoredException> {
    Ok(services.exceptions.get_exception(id.parse().map_err(|_| ErrorPage::not_found())?).await?)
}

pub async fn show_exception(
    State(services): ServicesState,
    user: User,
    Path(id): Path<String>,
    query: Params,
) -> Result {
    Ok(render(&ExceptionPage {
        completed_action: query.get_parsed("done")?,
        ..ExceptionPage::load(&services, user, &id).await?
    }))
}

impl ExceptionPage {
    pub async fn load(services: &Services, user: User, id: &str) -> Result<Self> {
        let stored = get_exception(services, id).await?;
        let payment =
            services.operations.get_operation(None, Kind::Payment, stored.operation.intent.payment_id).await?;
        let (allowed_actions, timeline) =
            (services.exceptions.get_allowed_actions(&stored).await?, Timeline::load(services, &payment).await?);
        let (StoredException { exception, operation }, form) = (stored, Params::default());
        Ok(Self {
            user,
            exception,
            operation,
            payment,
            allowed_actions,
            timeline,
            form,
            error_message: None,
            completed_action: None,
        })
    }

    fn list_known_facts(&self) -> Vec<String> {
        let (intent, operation) = (&self.operation.intent, &self.operation);
        let describe_first_send = |first_sent_at: Timestamp| {
            format!(
                "It was first sent to {} on {}, and always under one key.",
                operation.vendor(),
                first_sent_at.humanize()
            )
        };
        let reported_transaction = self.exception.vendor_transaction.as_ref().and_then(|transaction| {
            Some(format!("{} reports {} for {}.", transaction.vendor, transaction.money?.humanize(), transaction.id))
        });
        let describe_amount = |amount| format!("It reports {}.", Money { amount, ..intent.money }.humanize());
        let facts = [
            Some(self.exception.reason.describe().into()),
            self.operation.is_unsent().then(|| "No money has moved.".into()),
            operation
                .execution_status()
                .is_final()
                .then(|| format!("Our record says that the {} {}.", intent.kind, operation.execution_status())),
            operation.fingerprint().map(|fingerprint| describe_first_send(fingerprint.first_sent_at)),
            (operation.send_count() > 0)
                .then(|| format!("{} may have executed.", format_count(operation.send_count().into(), "send"))),
            operation.last_vendor_outcome().or(operation.last_outcome()).map(|outcome| outcome.describe().into()),
            reported_transaction.or(operation.partial_amount().map(describe_amount)),
        ];
        facts.into_iter().flatten().collect()
    }

    fn list_open_questions(&self) -> Vec<String> {
        let operation = &self.operation;
        let question = match self.exception.reason {
            Reason::Contradiction => "Which is right: our record, or the vendor's latest report.".into(),
            Reason::Mismatch => "Why the vendor moved another amount than we asked for.".into(),
            Reason::ProvisionalFailure => "Whether the vendor's own retry will succeed.".into(),
            _ if operation.execution_status().is_final() || self.operation.is_unsent() => {
                "Nothing about the money is in doubt.".into()
            }
            _ => format!("Whether {}.", describe_effect(&self.operation)),
        };
        let can_settle = self.exception.reason != Reason::Contradiction;
        let next_lookup =
            operation.next_call().filter(|next| next.purpose == Purpose::Lookup && can_settle).map(|next| {
                let relative_time = next.at.max(self.user.now).format_relative(&self.user.now);
                format!("payonce keeps asking the vendor, next {relative_time}. An answer settles it without you.")
            });
        [question].into_iter().chain(next_lookup).collect()
    }

    fn describe_next_step(&self) -> &'static str {
        resources::get_next_step(&self.exception, &self.operation)
    }

    fn describe_effect(&self) -> &'static str {
        describe_effect(&self.operation)
    }

    fn build_vendor_key(&self) -> String {
        self.operation.vendor_key(self.operation.step())
    }

    fn get_outcome_to_override(&self) -> Option<Outcome> {
        let operation = &self.operation;
        let needs_override = self.operation.requires_override(true);
        operation.last_vendor_outcome().or(needs_override.then(|| operation.last_outcome().unwrap_or(Outcome::NotSent)))
    }

    fn build_payment_path(&self) -> String {
        build_payment_path(&self.operation)
    }
}
