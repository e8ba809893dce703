//! Query parsing, cursor pagination and the response body for list routes.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::form_urlencoded;
use utoipa::{IntoParams, ToSchema};

use super::body::describe_serde_error;
use super::problem::{Problem, Result};
use crate::store::Page;

const DEFAULT_LIMIT: u32 = 10;
const MAX_LIMIT: u32 = 100;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Pagination {
    #[param(value_type = Option<u32>, nullable = false, minimum = 1, maximum = 100, default = 10)]
    pub limit: u32,
    /// The id of the last object of the previous page.
    #[param(nullable = false)]
    starting_after: Option<String>,
}

impl Pagination {
    pub fn parse_cursor<T>(&self, parse_id: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let build_problem = || Problem::invalid("starting_after", "must be the id of an object in this list");
        self.starting_after.as_deref().map(|id| parse_id(id).ok_or_else(build_problem)).transpose()
    }
}

/// The query string of a list route. Rejects unknown parameters, since a misspelled filter would match everything.
pub struct ListQuery<Filter>(pub Filter, pub Pagination);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmptyParams {}

impl<S: Sync, Filter: DeserializeOwned> FromRequestParts<S> for ListQuery<Filter> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let mut pagination = Pagination { limit: DEFAULT_LIMIT, starting_after: None };
        let mut filters = form_urlencoded::Serializer::new(String::new());
        for (name, value) in form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            match &*name {
                "limit" => {
                    let limit = value.trim().parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                    pagination.limit =
                        limit.ok_or_else(|| Problem::invalid("limit", "must be an integer from 1 to 100"))?;
                }
                "starting_after" => pagination.starting_after = Some(value.into()),
                _ => drop(filters.append_pair(&name, &value)),
            }
        }
        let filters = filters.finish();
        let filter = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(form_urlencoded::parse(
            filters.as_bytes(),
        )));
        Ok(Self(filter.map_err(|error| describe_serde_error(&error))?, pagination))
    }
}

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    #[schema(example = "list")]
    object: &'static str,
    data: Vec<T>,
    /// Whether more objects follow. Pass the last id as `starting_after` to get them.
    has_more: bool,
}

pub fn build_list_response<'a, T, Resource: Serialize>(
    page: &'a Page<T>,
    to_resource: impl Fn(&'a T) -> Resource,
) -> Response {
    Json(List { object: "list", data: page.items.iter().map(to_resource).collect(), has_more: page.has_more })
        .into_response()
}
