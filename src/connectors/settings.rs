//! One `[vendors.NAME]` table.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::{Host, Url};

use super::adyen::CaptureMode;
use super::http_message::BaseUrl;
use super::mapped::Mapping;
use crate::domain::Name;

const MAX_IN_FLIGHT: usize = 65_536;
/// Below the shortest limit for an online card authorization: 4 days 18 hours, for a merchant-initiated Visa payment.
const DEFAULT_AUTHORIZATION_WINDOW: Duration = Duration::from_hours(4 * 24);
/// Covers a bank debit, which can take a week with weekends and holidays.
const DEFAULT_MAX_PROCESSING_WITH_LOOKUP: Duration = Duration::from_hours(14 * 24);
/// Shorter, because only an operator can recover from a lost webhook.
const DEFAULT_MAX_PROCESSING_WITHOUT_LOOKUP: Duration = Duration::from_hours(3 * 24);

/// A flat struct instead of a tagged enum, so that serde can parse numbers from environment variables and name the key
/// in an error.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VendorSettings {
    pub(super) kind: Protocol,
    base_url: Option<String>,
    api_key: SecretString,
    webhook_secret: Option<Secrets>,
    /// Identifies the account of the credentials. Changing it stops re-sends, because the new account has not seen
    /// their idempotency keys.
    pub(super) account: Option<String>,
    #[serde(default)]
    allow_http: bool,
    pub(super) proxy: Option<SecretString>,

    #[serde(default, with = "humantime_serde")]
    pub(super) key_window: Option<Duration>,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub(super) timeout: Duration,
    #[serde(default, with = "humantime_serde")]
    max_processing: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub(super) hold_window: Option<Duration>,
    #[serde(default = "default_redirect_window", with = "humantime_serde")]
    pub(super) redirect_window: Duration,

    /// The maximum number of concurrent calls per process.
    #[serde(default = "default_max_in_flight")]
    pub max_in_flight: usize,
    /// Calls per second. [`Vendor::rate_limit`](super::Vendor::rate_limit) falls back to the connector's default.
    pub rate_limit: Option<f64>,
    /// The apps that may use this vendor. `None` allows every app.
    pub apps: Option<Vec<String>>,

    pub(super) lookup: Option<bool>,
    pub(super) mapping: Option<Box<Mapping>>,
    pub(super) merchant_account: Option<String>,
    pub(super) capture_mode: Option<CaptureMode>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "must be a string or a list of strings")]
enum Secrets {
    One(SecretString),
    Many(Vec<SecretString>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(super) enum Protocol {
    Http,
    Stripe,
    Adyen,
}

fn default_timeout() -> Duration {
    Duration::from_secs(20)
}

fn default_redirect_window() -> Duration {
    Duration::from_hours(1)
}

fn default_max_in_flight() -> usize {
    256
}

impl VendorSettings {
    /// Validates the settings that are common to all kinds. Each connector validates its own.
    pub(super) fn validate(&self) -> Result<(), InvalidSetting> {
        let kind_specific_keys = [
            ("lookup", self.lookup.is_some(), Protocol::Http),
            ("mapping", self.mapping.is_some(), Protocol::Http),
            ("merchant_account", self.merchant_account.is_some(), Protocol::Adyen),
            ("capture_mode", self.capture_mode.is_some(), Protocol::Adyen),
        ];
        for (key, is_set, required_kind) in kind_specific_keys {
            ensure(
                !is_set || required_kind == self.kind,
                key,
                format!("is only valid for kind \"{required_kind}\", not \"{}\"", self.kind),
            )?;
        }
        ensure(!self.get_api_key().is_empty(), "api_key", "is empty")?;
        let has_empty_secret =
            self.get_webhook_secrets().is_some_and(|secrets| secrets.is_empty() || secrets.contains(&""));
        ensure(!has_empty_secret, "webhook_secret", "is empty, or has an empty item")?;
        let timeout_range = Duration::from_millis(10)..=Duration::from_mins(10);
        ensure(timeout_range.contains(&self.timeout), "timeout", "must be from 10ms to 10m")?;
        ensure(!self.get_max_processing().is_zero(), "max_processing", "must be more than 0s")?;
        ensure(!self.get_authorization_window().is_zero(), "hold_window", "must be more than 0s")?;
        ensure(!self.redirect_window.is_zero(), "redirect_window", "must be more than 0s")?;
        let in_flight_range = 1..=MAX_IN_FLIGHT;
        ensure(
            in_flight_range.contains(&self.max_in_flight),
            "max_in_flight",
            format!("must be from 1 to {MAX_IN_FLIGHT}"),
        )?;
        let is_rate_valid = self.rate_limit.is_none_or(|rate| (0.001..=1e6).contains(&rate));
        ensure(is_rate_valid, "rate_limit", "must be from 0.001 to 1000000 calls per second")?;
        ensure(self.apps.as_ref().is_none_or(|apps| !apps.is_empty()), "apps", "is empty: omit it to allow all apps")
    }

    pub(super) fn get_api_key(&self) -> &str {
        self.api_key.expose_secret().trim()
    }

    /// Returns every accepted webhook secret, or `None` if `webhook_secret` is not set.
    pub(super) fn get_webhook_secrets(&self) -> Option<Vec<&str>> {
        let secrets = match self.webhook_secret.as_ref()? {
            Secrets::One(secret) => std::slice::from_ref(secret),
            Secrets::Many(secrets) => secrets,
        };
        Some(secrets.iter().map(|secret| secret.expose_secret().trim()).collect())
    }

    pub(super) fn get_authorization_window(&self) -> Duration {
        self.hold_window.unwrap_or(DEFAULT_AUTHORIZATION_WINDOW)
    }

    pub(super) fn get_max_processing(&self) -> Duration {
        let has_lookup = self.kind == Protocol::Stripe || self.lookup == Some(true);
        let default =
            if has_lookup { DEFAULT_MAX_PROCESSING_WITH_LOOKUP } else { DEFAULT_MAX_PROCESSING_WITHOUT_LOOKUP };
        self.max_processing.unwrap_or(default)
    }

    pub(super) fn list_secrets(&self) -> impl Iterator<Item = &str> {
        [self.get_api_key()].into_iter().chain(self.get_webhook_secrets().unwrap_or_default())
    }

    pub(super) fn require_setting<T>(&self, key: &str, value: Option<T>) -> Result<T, InvalidSetting> {
        value.ok_or_else(|| InvalidSetting::new(key, format!("is required for kind \"{}\"", self.kind)))
    }

    /// Returns `key_window` or `default`. Fails if it exceeds `key_retention`, the time for which the vendor stores an
    /// idempotency key.
    pub(super) fn get_key_window(
        &self,
        default: Duration,
        key_retention: Duration,
    ) -> Result<Duration, InvalidSetting> {
        let window = self.key_window.unwrap_or(default);
        let problem = format!(
            "must be at most {}, the time for which the vendor stores an idempotency key",
            humantime::format_duration(key_retention)
        );
        ensure(window <= key_retention, "key_window", problem).map(|()| window)
    }

    pub(super) fn parse_base_url(&self, default: Option<&str>) -> Result<BaseUrl, InvalidSetting> {
        let url =
            self.parse_secure_url("base_url", self.require_setting("base_url", self.base_url.as_deref().or(default))?)?;
        ensure(url.query().is_none() && url.fragment().is_none(), "base_url", "must not have a query or a fragment")?;
        Ok(BaseUrl::new(&url))
    }

    /// Parses a URL to which credentials will be sent, and rejects it if it is insecure.
    pub(super) fn parse_secure_url(&self, key: &str, text: &str) -> Result<Url, InvalidSetting> {
        let url = Url::parse(text).map_err(|cause| InvalidSetting::new(key, format!("is not a URL: {cause}")))?;
        ensure(matches!(url.scheme(), "http" | "https"), key, "must start with https://")?;
        ensure(url.username().is_empty() && url.password().is_none(), key, "must not contain credentials")?;
        let is_secure = url.scheme() == "https" || is_loopback(&url) || self.allow_http;
        ensure(is_secure, key, "must be https, unless it is loopback or allow_http = true")?;
        Ok(url)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("vendors.{vendor}.{} {}", invalid.key, invalid.problem)]
pub struct SettingsError {
    vendor: Name,
    invalid: InvalidSetting,
}

/// A key in the vendor's table, and the reason why its value is invalid.
#[derive(Debug)]
pub(super) struct InvalidSetting {
    key: String,
    problem: String,
}

impl InvalidSetting {
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }

    pub fn into_settings_error(self, vendor: Name) -> SettingsError {
        SettingsError { vendor, invalid: self }
    }
}

pub(super) fn ensure(
    condition: bool,
    key: impl Into<String>,
    problem: impl Into<String>,
) -> Result<(), InvalidSetting> {
    if condition { Ok(()) } else { Err(InvalidSetting::new(key, problem)) }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
