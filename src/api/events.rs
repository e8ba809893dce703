//! The event feed.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::fields::Parsed;
use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::domain::EventType;
use crate::http::auth::AnyKey;
use crate::http::pagination::{List, ListQuery, Pagination, build_list_response};
use crate::http::path::PathParam;
use crate::http::problem::Result;
use crate::resources::Event;
use crate::store::EventFilter;

pub fn build_routes() -> Routes {
    Routes::new().routes(authorized_route!(list_events)).routes(authorized_route!(read_event))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct EventQuery {
    #[serde(rename = "type")]
    #[param(value_type = Option<String>, nullable = false, example = "payment.succeeded")]
    event_type: Option<Parsed<EventType>>,
}

/// List events, oldest first
///
/// A client that always passes the last id it received as `starting_after` misses no event. An app reads its own
/// events; operators and viewers read all events.
#[utoipa::path(get, path = "/v1/events", tag = "Events", params(EventQuery, Pagination),
    responses((status = OK, description = "A page of results.", body = List<Event>)))]
async fn list_events(
    State(services): ServicesState,
    AnyKey(caller): AnyKey,
    ListQuery(filter, pagination): ListQuery<EventQuery>,
) -> Result<Response> {
    let filter = EventFilter {
        app: caller.app().cloned(),
        types: filter.event_type.into_iter().map(|event_type| event_type.0).collect(),
    };
    let after = pagination.parse_cursor(|id| id.parse().ok())?.unwrap_or_default();
    Ok(build_list_response(&services.events.list_events(&filter, after, pagination.limit).await?, Event::from))
}

/// Read an event
#[utoipa::path(get, path = "/v1/events/{id}", tag = "Events", params(("id" = String, Path)),
    responses((status = OK, description = "The event.", body = Event)))]
async fn read_event(State(services): ServicesState, AnyKey(caller): AnyKey, id: PathParam) -> Result<Response> {
    let filter = EventFilter { app: caller.app().cloned(), types: Vec::new() };
    let event = services.events.get_event(&filter, id.parse_id("event")?).await?;
    Ok(Json(Event::from(&event)).into_response())
}
