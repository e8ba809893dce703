//! Sign-in, sign-out and the session extractors. A handler's extractor determines the role that it requires.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use cookie::{Cookie, SameSite};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::Url;

use super::page::{ErrorPage, Result, redirect, render};
use super::params::{Params, may_contain_secret};
use super::{HOME_PATH, ServicesState};
use crate::domain::{Name, Timestamp};
use crate::http::auth::admit_request;
use crate::http::body::RawBody;
use crate::services::Services;
use crate::store::Role;

const COOKIE_NAME: &str = "payonce_session";
const SESSION_LIFETIME: Duration = Duration::from_hours(12);
const SIGN_IN_PATH: &str = "/console/sign-in";

/// The secret in the session cookie. One is issued before sign-in, to protect the sign-in form against CSRF, and is
/// replaced at sign-in.
struct SessionToken(String);

impl SessionToken {
    fn generate() -> Self {
        Self(hex::encode(rand::random::<[u8; 32]>()))
    }

    fn from_headers(headers: &HeaderMap) -> Option<Self> {
        // Other sites on this host may have set non-ASCII cookies.
        let header_values = headers.get_all(COOKIE).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let session_cookie =
            header_values.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == COOKIE_NAME);
        session_cookie.map(|cookie| Self(cookie.value().into()))
    }

    /// Another site can make the browser send the cookie but cannot read it, so it cannot derive this token.
    fn derive_csrf_token(&self) -> String {
        hex::encode(Sha256::new().chain_update("csrf:").chain_update(&self.0).finalize())
    }

    fn verify_csrf_token(&self, form: &Params) -> bool {
        self.derive_csrf_token().as_bytes().ct_eq(form.get_or_empty("csrf").as_bytes()).into()
    }

    /// Uses `SameSite=Lax`, so that a link from another site, such as a chat or a ticket, opens with the session.
    fn set_cookie(&self, request_headers: &HeaderMap, response: Response) -> Response {
        let cookie = Cookie::build((COOKIE_NAME, &self.0)).path(HOME_PATH).http_only(true).same_site(SameSite::Lax);
        ([(SET_COOKIE, cookie.secure(!is_http_loopback(request_headers)).to_string())], response).into_response()
    }
}

/// `Origin` takes precedence, because a proxy may have rewritten `Host`.
fn is_http_loopback(request_headers: &HeaderMap) -> bool {
    let get_header = |name| request_headers.get(name).and_then(|value| value.to_str().ok());
    let origin = get_header(ORIGIN).map(String::from).or_else(|| get_header(HOST).map(|host| format!("http://{host}")));
    origin
        .and_then(|origin| Url::parse(&origin).ok())
        .is_some_and(|url| url.scheme() == "http" && crate::connectors::is_loopback(&url))
}

/// An authenticated operator or viewer.
pub struct User {
    pub name: Name,
    pub is_operator: bool,
    /// The time of the request. Relative times on the page are computed from it.
    pub now: Timestamp,
    token: SessionToken,
}

impl User {
    pub fn csrf_token(&self) -> String {
        self.token.derive_csrf_token()
    }
}

impl FromRequestParts<Arc<Services>> for User {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Result<Self, Response> {
        let token = SessionToken::from_headers(&parts.headers).ok_or_else(|| redirect_to_sign_in(parts))?;
        let key = services
            .authentication
            .find_session_key(&token.0)
            .await
            .map_err(|error| ErrorPage::from(error).into_response())?;
        let key = key.ok_or_else(|| redirect_to_sign_in(parts))?;
        admit_request(parts, services, &key).map_err(|error| ErrorPage::from(error).into_response())?;
        Ok(Self { name: key.name.clone(), is_operator: key.role == Role::Operator, now: services.now(), token })
    }
}

fn redirect_to_sign_in(parts: &Parts) -> Response {
    let query = Params::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let can_redirect_back = parts.method == Method::GET && !query.iter().any(|(_, value)| may_contain_secret(value));
    match parts.uri.path_and_query().filter(|requested_path| can_redirect_back && requested_path.as_str() != HOME_PATH)
    {
        Some(requested_path) => {
            redirect(&format!("{SIGN_IN_PATH}{}", Params::default().build_query("next", requested_path.as_str())))
        }
        None => redirect(SIGN_IN_PATH),
    }
}

/// A form with a valid CSRF token, from an authenticated user.
pub struct UserForm(pub User, pub Params);

impl FromRequest<Arc<Services>> for UserForm {
    type Rejection = Response;

    async fn from_request(request: Request, services: &Arc<Services>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let user = User::from_request_parts(&mut parts, services).await?;
        let form = read_form(Request::from_parts(parts, body)).await.map_err(ErrorPage::into_response)?;
        if !user.token.verify_csrf_token(&form) {
            let message = "This form is from another site or an earlier session. Reload its page and try again.";
            return Err(ErrorPage::forbidden(message).into_response());
        }
        Ok(Self(user, form))
    }
}

/// A [`UserForm`] from an operator. Every handler that modifies data requires it.
pub struct OperatorForm(pub User, pub Params);

impl FromRequest<Arc<Services>> for OperatorForm {
    type Rejection = Response;

    async fn from_request(request: Request, services: &Arc<Services>) -> Result<Self, Response> {
        match UserForm::from_request(request, services).await? {
            UserForm(user, form) if user.is_operator => Ok(Self(user, form)),
            _ => {
                Err(ErrorPage::forbidden("A viewer can change nothing. This needs an operator's key.").into_response())
            }
        }
    }
}

async fn read_form(request: Request) -> Result<Params> {
    let body = <RawBody>::from_request(request, &()).await;
    let RawBody(body) = body.map_err(|_| ErrorPage::invalid("A form must be under 64 KiB, and arrive within 10 s."))?;
    Ok(Params::parse(&body))
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    csrf_token: String,
    next: &'a str,
    error_message: Option<&'a str>,
}

fn render_sign_in(request_headers: &HeaderMap, params: &Params, error_message: Option<&str>) -> Response {
    let existing_token = SessionToken::from_headers(request_headers);
    let (has_cookie, token) = (existing_token.is_some(), existing_token.unwrap_or_else(SessionToken::generate));
    let page =
        render(&SignInPage { csrf_token: token.derive_csrf_token(), next: get_redirect_target(params), error_message });
    if has_cookie { page } else { token.set_cookie(request_headers, page) }
}

/// Returns the `next` parameter if it is a console path, which prevents an open redirect, and otherwise `HOME_PATH`.
fn get_redirect_target(params: &Params) -> &str {
    let is_console_path = |path: &&str| path.starts_with(HOME_PATH) && path.bytes().all(|byte| byte.is_ascii_graphic());
    params
        .get("next")
        .filter(is_console_path)
        .filter(|path| !path.contains("..") && !path.contains('\\'))
        .unwrap_or(HOME_PATH)
}

pub async fn show_sign_in(headers: HeaderMap, query: Params) -> Response {
    render_sign_in(&headers, &query, None)
}

pub async fn sign_in(State(services): ServicesState, request: Request) -> Result {
    let headers = request.headers().clone();
    let form = read_form(request).await?;
    let reject = |error_message| {
        Ok((StatusCode::FORBIDDEN, render_sign_in(&headers, &form, Some(error_message))).into_response())
    };
    if !SessionToken::from_headers(&headers).is_some_and(|token| token.verify_csrf_token(&form)) {
        return reject("Please try again. The console needs cookies, and HTTPS unless it is on this machine.");
    }
    match services.authentication.find_key(form.get_or_empty("key")).await? {
        None => reject("That key is unknown or revoked."),
        Some(key) if key.role == Role::App => reject("That is an app's key. Use an operator's or a viewer's."),
        Some(key) => {
            let token = SessionToken::generate();
            let _admission = services.admission.admit_key(&key, 0)?;
            services.authentication.create_session(&token.0, &key, SESSION_LIFETIME).await?;
            tracing::info!(key = %key.id, name = %key.name, "signed in to the console");
            Ok(token.set_cookie(&headers, redirect(get_redirect_target(&form))))
        }
    }
}

pub async fn sign_out(State(services): ServicesState, UserForm(user, _): UserForm) -> Result {
    services.authentication.delete_session(&user.token.0).await?;
    Ok(redirect(SIGN_IN_PATH))
}
