//! The path parameter extractor.

use std::str::FromStr;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;

use super::problem::{Code, Problem, Result};
use crate::domain::{Kind, OperationId};

/// A route's only path parameter. A malformed value cannot identify an object, so it results in 404.
pub struct PathParam(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathParam {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        match Path::<String>::from_request_parts(parts, state).await {
            Ok(Path(value)) if !value.contains('\0') => Ok(Self(value)),
            _ => Err(Problem::new(Code::NotFound, "No object was found: the id is invalid UTF-8 or contains NUL.")),
        }
    }
}

impl PathParam {
    /// Parses the id of a `resource`, such as `"event"`.
    pub fn parse_id<T: FromStr>(&self, resource: &str) -> Result<T> {
        self.0.parse().map_err(|_| Problem::not_found(resource, &self.0))
    }

    pub fn parse_operation_id(&self, kind: Kind) -> Result<OperationId> {
        OperationId::parse_as(&self.0, kind).ok_or_else(|| Problem::not_found(kind.into(), &self.0))
    }
}
