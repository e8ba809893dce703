//! Derives each route's OpenAPI security requirements from the key extractor in its handler's signature.

use utoipa::openapi::security::SecurityRequirement;
use utoipa_axum::router::UtoipaMethodRouter;

use crate::http::auth::KeyExtractor;
use crate::store::Role;

/// Like `utoipa_axum::routes!`, for one handler whose second parameter is a key extractor.
macro_rules! authorized_route {
    ($handler:ident) => {
        $crate::api::openapi::security::add_security(utoipa_axum::routes!($handler), $handler)
    };
}
pub(in crate::api) use authorized_route;

/// A handler whose second parameter, after the state, is a key extractor.
pub trait AuthorizedHandler<Parameters> {
    const ROLES: &'static [Role];
}

macro_rules! impl_authorized_handler {
    ($($extractor:ident),*) => {
        impl<Handler, Output, State, Key, $($extractor),*> AuthorizedHandler<(State, Key, $($extractor),*)> for Handler
        where
            Handler: Fn(State, Key, $($extractor),*) -> Output,
            Key: KeyExtractor,
        {
            const ROLES: &'static [Role] = Key::ROLES;
        }
    };
}

impl_authorized_handler!();
impl_authorized_handler!(T1);
impl_authorized_handler!(T1, T2);
impl_authorized_handler!(T1, T2, T3);
impl_authorized_handler!(T1, T2, T3, T4);

/// Adds the roles that `Handler` accepts to the security requirements and the description of `route`.
pub fn add_security<S, Parameters, Handler: AuthorizedHandler<Parameters>>(
    mut route: UtoipaMethodRouter<S>,
    _: Handler,
) -> UtoipaMethodRouter<S> {
    let roles: Vec<_> = Handler::ROLES.iter().map(Role::to_string).collect();
    let (_, paths, _) = &mut route;
    for item in paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten() {
            operation.security = Some(roles.iter().map(|role| SecurityRequirement::new("api_key", [role])).collect());
            let description = operation.description.as_deref().unwrap_or_default();
            operation.description = Some(format!("{description}\n\nKeys: {}.", roles.join(", ")).trim().into());
        }
    }
    route
}
