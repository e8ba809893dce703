//! The REST API's handlers and request types. They contain no SQL and no business rules.

mod alerts;
mod bulk_cancel;
mod child_operations;
mod events;
mod exceptions;
mod export;
mod fields;
mod health;
mod openapi;
mod operations;
mod payment_import;
mod payments;
mod vendor_webhooks;
mod vendors;
mod webhook_endpoints;

use std::sync::Arc;

use axum::Router;
use utoipa_axum::router::OpenApiRouter;

pub use openapi::get_description;

use crate::services::Services;

type Routes = OpenApiRouter<Arc<Services>>;
type ServicesState = axum::extract::State<Arc<Services>>;

fn build_routes() -> Routes {
    [
        payments::build_routes,
        payment_import::build_routes,
        child_operations::build_routes,
        bulk_cancel::build_routes,
        events::build_routes,
        export::build_routes,
        exceptions::build_routes,
        alerts::build_routes,
        vendors::build_routes,
        vendor_webhooks::build_routes,
        webhook_endpoints::build_routes,
    ]
    .into_iter()
    .fold(Routes::new(), |merged, build_group| merged.merge(build_group()))
}

/// The routes of a replica in the `api` role, excluding those of [`build_health_router`].
pub fn build_router(services: Arc<Services>) -> Router {
    Router::from(build_routes().with_state(services)).merge(openapi::build_docs_router())
}

/// The health probes and metrics, which every replica serves.
pub fn build_health_router(services: Arc<Services>) -> Router {
    health::build_routes().with_state(services).into()
}
