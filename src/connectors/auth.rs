//! The authentication header: a static credential, or an OAuth2 access token that is fetched and cached.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::http_message::{HttpRequest, Response};
use super::json;
use super::settings::InvalidSetting;
use crate::domain::NotSentReason;

/// Used if the token response has no `expires_in`.
const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_mins(5);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_hours(24);

pub(super) struct Auth {
    pub header_name: HeaderName,
    /// With OAuth2, this value is sent only to the token endpoint.
    pub header_value: HeaderValue,
    pub token_cache: Option<TokenCache>,
}

impl Auth {
    pub fn from_header(header_name: HeaderName, secret: &str) -> Result<Self, InvalidSetting> {
        let value = build_sensitive_header(secret)
            .ok_or_else(|| InvalidSetting::new("api_key", "contains characters that are invalid in an HTTP header"))?;
        Ok(Self { header_name, header_value: value, token_cache: None })
    }

    pub fn bearer(secret: &str) -> Result<Self, InvalidSetting> {
        Self::from_header(AUTHORIZATION, &format!("Bearer {secret}"))
    }

    pub fn basic(username: &str, password: &str) -> Result<Self, InvalidSetting> {
        Self::from_header(AUTHORIZATION, &format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))))
    }

    /// The client credentials grant of RFC 6749, section 4.4.
    pub fn oauth2(token_url: Url, client_id: &str, secret: &str, scope: Option<&str>) -> Result<Self, InvalidSetting> {
        let fields = [("grant_type", "client_credentials")].into_iter().chain(scope.map(|scope| ("scope", scope)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let token_request = HttpRequest::post_form(token_url, None, form);
        let token_cache = TokenCache { token_request, fetch_lock: Default::default(), cached_token: Mutex::default() };
        Ok(Self { token_cache: Some(token_cache), ..Self::basic(client_id, secret)? })
    }

    /// Returns the secret part of the static header as it is sent, so that it can be masked if the vendor echoes it.
    pub fn get_credential(&self) -> Option<&str> {
        self.header_value.to_str().ok()?.rsplit(' ').next()
    }

    pub fn get_cached_token(&self) -> Option<String> {
        let cached_token = self.token_cache.as_ref()?.lock_token();
        cached_token.as_ref()?.value.to_str().ok()?.strip_prefix("Bearer ").map(String::from)
    }
}

pub(super) struct TokenCache {
    pub token_request: HttpRequest,
    /// Locked during a fetch, so that concurrent calls share one token request.
    pub fetch_lock: tokio::sync::Mutex<()>,
    cached_token: Mutex<Option<Token>>,
}

struct Token {
    value: HeaderValue,
    renew_at: Instant,
}

impl TokenCache {
    pub fn get_valid_token(&self) -> Option<HeaderValue> {
        self.lock_token().as_ref().filter(|token| Instant::now() < token.renew_at).map(|token| token.value.clone())
    }

    /// Caches and returns the access token in the token endpoint's `response`.
    pub fn store_token(&self, response: &Response) -> Result<HeaderValue, (NotSentReason, String)> {
        let token =
            response.json["access_token"].as_str().filter(|token| response.status.is_success() && !token.is_empty());
        let Some(value) = token.and_then(|token| build_sensitive_header(&format!("Bearer {token}"))) else {
            let reason = match response.status.as_u16() {
                429 => NotSentReason::Throttled,
                408 | 500.. => NotSentReason::Unreachable,
                _ => NotSentReason::Setup,
            };
            let cause = response.json["error"].as_str().unwrap_or("no access_token in the response");
            return Err((reason, format!("HTTP {}, {cause}", response.status.as_u16())));
        };
        let seconds = json::to_text(&response.json["expires_in"]).and_then(|seconds| seconds.parse().ok());
        let lifetime = seconds.map_or(DEFAULT_TOKEN_LIFETIME, Duration::from_secs).min(MAX_TOKEN_LIFETIME);
        *self.lock_token() = Some(Token { value: value.clone(), renew_at: Instant::now() + lifetime * 3 / 4 });
        Ok(value)
    }

    /// Expires the cached token if it is `rejected_token`, so that the next call fetches a new one.
    pub fn invalidate_token(&self, rejected_token: &HeaderValue) {
        if let Some(token) = self.lock_token().as_mut().filter(|token| token.value == rejected_token) {
            token.renew_at = Instant::now();
        }
    }

    fn lock_token(&self) -> MutexGuard<'_, Option<Token>> {
        self.cached_token.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn build_sensitive_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
