//! The webhook pages: endpoints with their failed deliveries, and vendor webhooks that match no operation.

use askama::Template;
use axum::extract::{Path, State};

use super::formatting::{FormatTime, Humanize};
use super::labels::ToBadge;
use super::page::{ErrorPage, Pager, Result, redirect, render};
use super::params::Params;
use super::session::{OperatorForm, User};
use super::{PAGE_SIZE, ServicesState};
use crate::domain::OperationId;
use crate::resources::redact_url;
use crate::services::{DeliveryFilter, Services};
use crate::store::{Delivery, DeliveryStatus, Endpoint, Page, VendorWebhook};

#[derive(Template)]
#[template(path = "endpoints.html")]
struct EndpointListPage {
    user: User,
    page: Page<Endpoint>,
    pager: Pager,
}

pub async fn list_endpoints(State(services): ServicesState, user: User, query: Params) -> Result {
    let page = services.webhook_endpoints.list_endpoints(None, query.get_parsed("after")?, PAGE_SIZE).await?;
    let pager = Pager::new(&page, &query, |endpoint| endpoint.id.to_string());
    Ok(render(&EndpointListPage { user, page, pager }))
}

#[derive(Template)]
#[template(path = "endpoint.html")]
struct EndpointPage {
    user: User,
    query: Params,
    endpoint: Endpoint,
    page: Page<Delivery>,
    pager: Pager,
}

impl EndpointPage {
    fn build_payment_link(operation_id: &OperationId) -> String {
        format!("/console/payments?q={}", operation_id.0)
    }
}

async fn get_endpoint(services: &Services, id: &str) -> Result<Endpoint> {
    Ok(services.webhook_endpoints.get_endpoint(None, id.parse().map_err(|_| ErrorPage::not_found())?).await?)
}

pub async fn show_endpoint(
    State(services): ServicesState,
    user: User,
    Path(id): Path<String>,
    query: Params,
) -> Result {
    let endpoint = get_endpoint(&services, &id).await?;
    let filter = DeliveryFilter { status: (!query.contains("all")).then_some(DeliveryStatus::Failed), event: None };
    let page =
        services.webhook_endpoints.list_deliveries(&endpoint, filter, query.get_parsed("after")?, PAGE_SIZE).await?;
    let pager = Pager::new(&page, &query, |delivery| delivery.id.to_string());
    Ok(render(&EndpointPage { user, query, endpoint, page, pager }))
}

pub async fn resend_event(
    State(services): ServicesState,
    Path(id): Path<String>,
    OperatorForm(_, form): OperatorForm,
) -> Result {
    let endpoint = get_endpoint(&services, &id).await?;
    let event = form.get_parsed("event")?.ok_or_else(|| ErrorPage::invalid("Choose an event to resend."))?;
    services.webhook_endpoints.redeliver_event(&endpoint, event).await?;
    Ok(redirect(&format!("/console/webhooks/{}?done=resend", endpoint.id)))
}

#[derive(Template)]
#[template(path = "unmatched_webhooks.html")]
struct UnmatchedWebhooksPage {
    user: User,
    page: Page<VendorWebhook>,
    pager: Pager,
}

pub async fn list_unmatched_webhooks(State(services): ServicesState, user: User, query: Params) -> Result {
    let page = services.vendor_webhooks.list_unmatched_webhooks(query.get_parsed("after")?, PAGE_SIZE).await?;
    let pager = Pager::new(&page, &query, |webhook| webhook.id.to_string());
    Ok(render(&UnmatchedWebhooksPage { user, page, pager }))
}
