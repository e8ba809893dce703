//! The payment list, the search and the payment detail page.

use askama::Template;
use axum::extract::{Path, State};
use strum::VariantArray;

use super::formatting::Humanize;
use super::labels::{ChargeSummary, Describe, ToBadge};
use super::page::{ErrorPage, Pager, Result, redirect, render};
use super::params::{Params, may_contain_secret};
use super::session::{User, UserForm};
use super::timeline::Timeline;
use super::{PAGE_SIZE, ServicesState};
use crate::domain::{ExceptionId, Kind, Operation, OperationId, Status};
use crate::services::Services;
use crate::store::{OperationFilter, Page};
use crate::telemetry::traces;

const MAX_SEARCH_CHARS: usize = 255;

#[derive(Template)]
#[template(path = "payments.html")]
struct PaymentListPage {
    user: User,
    query: Params,
    status: Option<Status>,
    /// The search text resembles a card number or an API key, and was removed from `query`.
    is_search_hidden: bool,
    page: Page<Operation>,
    pager: Pager,
}

/// The search form uses POST, so that a pasted card number never appears in a URL.
pub async fn search_payments(State(services): ServicesState, UserForm(user, form): UserForm) -> Result {
    let query_string = Params::default().build_query("q", form.get_or_empty("q"));
    if may_contain_secret(form.get_or_empty("q")) || form.get_or_empty("q").chars().count() > MAX_SEARCH_CHARS {
        return render_search_results(&services, user, form).await;
    }
    Ok(redirect(&format!("/console/payments{query_string}")))
}

pub async fn list_payments(State(services): ServicesState, user: User, query: Params) -> Result {
    if query.contains("q") {
        return render_search_results(&services, user, query).await;
    }
    let status = query.get_parsed("status")?;
    let filter = OperationFilter { status, ..OperationFilter::default() };
    let page =
        services.operations.list_operations(Kind::Payment, filter, None, parse_cursor(&query)?, PAGE_SIZE).await?;
    let pager = Pager::new(&page, &query, format_cursor);
    Ok(render(&PaymentListPage { user, query, status, is_search_hidden: false, page, pager }))
}

async fn render_search_results(services: &Services, user: User, query: Params) -> Result {
    let text = query.get_or_empty("q");
    if text.chars().count() > MAX_SEARCH_CHARS {
        return Err(ErrorPage::invalid(format!("A search is at most {MAX_SEARCH_CHARS} characters.")));
    }
    if let Ok(exception) = text.parse::<ExceptionId>() {
        return Ok(redirect(&format!("/console/exceptions/{exception}")));
    }
    // Some order numbers resemble card numbers, so the search runs for such text too.
    let page = services.operations.search_payments(text, parse_cursor(&query)?, PAGE_SIZE).await?;
    if let ([single_match], false) = (&page.items[..], query.contains("after")) {
        return Ok(redirect(&build_payment_path(single_match)));
    }
    let is_search_hidden = may_contain_secret(text);
    let (pager, query) =
        if is_search_hidden { Default::default() } else { (Pager::new(&page, &query, format_cursor), query) };
    Ok(render(&PaymentListPage { user, query, status: None, is_search_hidden, page, pager }))
}

fn format_cursor(payment: &Operation) -> String {
    payment.id().0.to_string()
}

fn parse_cursor(query: &Params) -> Result<Option<OperationId>> {
    Ok(query.get_parsed("after")?.map(OperationId))
}

/// Returns the path of the page of the payment that `operation` belongs to.
pub fn build_payment_path(operation: &Operation) -> String {
    format!("/console/payments/{}", operation.intent.payment_id.to_public_id(Kind::Payment))
}

#[derive(Template)]
#[template(path = "payment.html")]
struct PaymentPage {
    user: User,
    summary: ChargeSummary,
    payment: Operation,
    timeline: Timeline,
}

impl PaymentPage {
    fn trace_id(&self) -> Option<&str> {
        self.payment.intent.traceparent.as_deref().and_then(traces::get_trace_id)
    }
}

pub async fn show_payment(State(services): ServicesState, user: User, Path(id): Path<String>) -> Result {
    let (kind, id) = OperationId::parse(&id).ok_or_else(ErrorPage::not_found)?;
    let payment = services.operations.get_operation(None, kind, id).await?;
    if kind != Kind::Payment {
        return Ok(redirect(&build_payment_path(&payment)));
    }
    let timeline = Timeline::load(&services, &payment).await?;
    Ok(render(&PaymentPage {
        user,
        summary: ChargeSummary::new(&payment, &timeline.child_operations),
        payment,
        timeline,
    }))
}
