//! API key authentication and authorization. The key extractor in a handler's signature is the only definition of the
//! roles that may call it: the OpenAPI description is derived from the same signature.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::body::{DEFAULT_MAX_BYTES, get_max_body_bytes};
use super::connections::get_connection;
use super::problem::{Code, Problem, Result};
use crate::services::{self, Services};
use crate::store::{ApiKey, Role};

/// An extractor that accepts only API keys with one of `ROLES`.
pub trait KeyExtractor {
    const ROLES: &'static [Role];
}

fn get_bearer_token(parts: &Parts) -> Result<&str> {
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| Problem::new(Code::Unauthorized, "Send an API key as `Authorization: Bearer KEY`."))
}

fn authorize_key(parts: &Parts, services: &Services, key: Option<Arc<ApiKey>>, roles: &[Role]) -> Result<Arc<ApiKey>> {
    let key = key.ok_or_else(Problem::unknown_key)?;
    if !roles.contains(&key.role) {
        return Err(Problem::wrong_role(key.role, roles));
    }
    admit_request(parts, services, &key)?;
    Ok(key)
}

/// Counts the request against the limits of the owner of `key`, until its handler returns.
pub fn admit_request(parts: &Parts, services: &Services, key: &ApiKey) -> services::Result<()> {
    let admission = services.admission.admit_key(key, get_max_body_bytes(&parts.headers, DEFAULT_MAX_BYTES))?;
    get_connection(&parts.extensions).start_request(admission);
    Ok(())
}

impl Problem {
    pub fn unknown_key() -> Self {
        Self::new(Code::Unauthorized, "The API key is unknown or revoked.")
    }

    pub fn wrong_role(actual: Role, allowed: &[Role]) -> Self {
        let allowed = allowed.iter().map(|role| format!("`{role}`")).collect::<Vec<_>>().join(" or ");
        Self::new(Code::Forbidden, format!("The API key has the role `{actual}`, but this route requires {allowed}."))
    }
}

macro_rules! define_key_extractor {
    ($name:ident, [$($role:ident),*]) => {
        define_key_extractor!($name, [$($role),*], find_key);
    };
    ($name:ident, [$($role:ident),*], $find_key:ident) => {
        #[doc = concat!("An API key with one of these roles: ", stringify!($($role),*), ".")]
        pub struct $name(pub Arc<ApiKey>);

        impl KeyExtractor for $name {
            const ROLES: &'static [Role] = &[$(Role::$role),*];
        }

        impl<S: Sync> FromRequestParts<S> for $name
        where
            Arc<Services>: FromRef<S>,
        {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                let services = Arc::<Services>::from_ref(state);
                let key = services.authentication.$find_key(get_bearer_token(parts)?).await?;
                authorize_key(parts, &services, key, Self::ROLES).map(Self)
            }
        }
    };
}

define_key_extractor!(AnyKey, [App, Operator, Viewer]);
define_key_extractor!(AppKey, [App]);
define_key_extractor!(AppOrOperatorKey, [App, Operator]);
define_key_extractor!(OperatorKey, [Operator]);
define_key_extractor!(OperatorOrViewerKey, [Operator, Viewer]);
define_key_extractor!(MetricsKey, [Operator, Viewer], find_key_or_cached);
