//! Loads the settings. In increasing precedence: a TOML file, `DATABASE_URL`, and `PAYONCE__SECTION__KEY` variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::{Config, Environment, File, FileFormat, Map, Value, ValueKind};
use serde::Deserialize;

use crate::connectors::{Vendor, VendorSettings};
use crate::domain::{Name, RetryPolicy};
use crate::http::ServerSettings;
use crate::jobs::{AlertSettings, RetentionSettings};
use crate::pipeline::{CircuitSettings, PipelineOptions};
use crate::services::{AdmissionSettings, AppSettings};
use crate::store::DatabaseSettings;
use crate::telemetry::logs::LogSettings;
use crate::webhooks::WebhookSettings;

/// Settings whose value is a list, which is comma-separated in an environment variable.
const LIST_SETTINGS: [&str; 3] = ["apps", "allow_networks", "schedule"];
/// Settings whose value is a case-insensitive enum variant.
const ENUM_SETTINGS: [&str; 8] = ["level", "format", "kind", "capture_mode", "amounts", "scheme", "method", "encoding"];
const WEBHOOK_SECRET: &str = "webhook_secret";
/// The origin that the `config` crate gives to values from environment variables.
const ENVIRONMENT_ORIGIN: &str = "the environment";
/// A shorter item is probably a fragment of one secret that contains a comma, and would be a weak signing key.
const MIN_LISTED_SECRET_BYTES: usize = 8;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub default_vendor: Option<String>,
    pub server: ServerSettings,
    pub database: DatabaseSettings,
    pub retry: RetryPolicy,
    pub circuit: CircuitSettings,
    pub alerts: AlertSettings,
    pub retention: RetentionSettings,
    pub apps: BTreeMap<String, AppSettings>,
    pub webhooks: WebhookSettings,
    pub log: LogSettings,
    pub vendors: BTreeMap<String, VendorSettings>,
}

impl Settings {
    pub fn load(file: Option<&Path>, environment: impl Iterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut variables: Map<String, String> = environment
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        if let Some(url) = variables.remove("DATABASE_URL").filter(|url| !url.is_empty())
            && !variables.contains_key("PAYONCE__DATABASE__URL_FILE")
        {
            variables.entry("PAYONCE__DATABASE__URL".into()).or_insert(url);
        }
        let environment_source = Environment::with_prefix("PAYONCE").separator("__").source(Some(variables));
        let layers = [read_file(file)?, Config::builder().add_source(environment_source).build()?];
        let mut merged = Config::builder();
        for mut layer in layers {
            normalize_values(&mut layer.cache, "")?;
            merged = merged.add_source(layer);
        }
        let settings: Self = merged
            .build()?
            .try_deserialize()
            .map_err(|error| anyhow!("invalid setting: {}", format_error_without_value(&error)))?;
        settings.validate()?;
        Ok(settings)
    }

    fn validate(&self) -> Result<()> {
        let counts = [
            ("retry.max_attempts", self.retry.max_attempts as usize, 1),
            ("server.max_requests", self.server.max_requests, 1),
            ("server.max_waiters", self.server.max_waiters, 1),
            ("server.max_connections", self.server.max_connections, 1),
            ("database.max_connections", self.database.max_connections as usize, 4),
        ];
        for (name, count, minimum) in counts {
            ensure!((minimum..=1_000_000).contains(&count), "{name} must be from {minimum} to 1000000");
        }
        ensure!((1..=1024).contains(&self.server.threads), "server.threads must be from 1 to 1024");
        let durations = [
            ("retry.max_elapsed", self.retry.max_elapsed),
            ("retry.initial_backoff", self.retry.initial_backoff),
            ("retry.max_backoff", self.retry.max_backoff),
            ("retention.unmatched_webhooks", self.retention.unmatched_webhooks),
            ("circuit.cooldown", self.circuit.cooldown),
            ("alerts.backlog_age", self.alerts.backlog_age),
            ("alerts.low_priority_backlog_age", self.alerts.low_priority_backlog_age),
        ];
        for (name, duration) in durations {
            ensure!(
                (Duration::from_millis(1)..=Duration::from_hours(365 * 24)).contains(&duration),
                "{name} must be from 1ms to 365d"
            );
        }
        ensure!(
            self.retry.initial_backoff <= self.retry.max_backoff,
            "retry.initial_backoff must not exceed retry.max_backoff"
        );
        self.webhooks.validate()
    }

    pub fn build_vendors(&self) -> Result<Vec<Vendor>> {
        ensure!(
            !self.vendors.is_empty(),
            "no vendor is configured: add a [vendors.NAME] section, or try `payonce dev`"
        );
        let build_vendor = |(name, settings): (&String, &VendorSettings)| {
            let has_valid_characters =
                name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte));
            ensure!(
                has_valid_characters && (1..=40).contains(&name.len()),
                "vendors.{name}: the name must have 1 to 40 characters from a-z, 0-9, - and _"
            );
            Ok(Vendor::new(name.as_str().into(), settings.clone())?)
        };
        self.vendors.iter().map(build_vendor).collect()
    }

    /// Also validates the vendors and `default_vendor`.
    pub fn build_pipeline_options(&self, is_worker: bool) -> Result<PipelineOptions> {
        let vendors = self.build_vendors()?;
        self.get_default_vendor()?;
        Ok(PipelineOptions { vendors, retry_policy: self.retry, circuit: self.circuit, is_worker })
    }

    pub fn build_admission_settings(&self) -> AdmissionSettings {
        let ServerSettings { max_requests, max_waiters, .. } = self.server;
        AdmissionSettings { max_requests, max_waiters, apps: self.apps.clone() }
    }

    /// If `default_vendor` is not set and there is only one vendor, returns that one.
    pub fn get_default_vendor(&self) -> Result<Option<Name>> {
        match self.default_vendor.as_ref().map(|name| name.trim().to_lowercase()) {
            Some(name) if self.vendors.contains_key(&name) => Ok(Some(name.into())),
            Some(name) => bail!("default_vendor is {name:?}, but there is no [vendors.{name}]"),
            None => Ok(self.vendors.keys().next().filter(|_| self.vendors.len() == 1).map(Name::from)),
        }
    }
}

fn read_file(file: Option<&Path>) -> Result<Config> {
    let Some(path) = file else { return Ok(Config::default()) };
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Config::builder().add_source(File::from_str(&text, FileFormat::Toml)).build().map_err(|error| {
        // The parser's message quotes the invalid line, which may contain a secret.
        let message = error.to_string();
        let lines = message
            .lines()
            .filter(|line| !line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|'));
        anyhow!("{}: {}", path.display(), lines.collect::<Vec<_>>().join(": "))
    })
}

/// Reads each `KEY_file` into `KEY`, splits comma-separated lists, and converts enum values and vendor names to lower
/// case.
fn normalize_values(value: &mut Value, path: &str) -> Result<()> {
    let ValueKind::Table(table) = &mut value.kind else { return Ok(()) };
    for (mut name, mut value) in std::mem::take(table) {
        if matches!(path, "vendors." | "apps.") {
            name = name.to_lowercase();
        }
        match (name.strip_suffix("_file").filter(|_| path.matches('.').count() <= 3), &value.kind) {
            (Some(key), ValueKind::String(file)) => {
                let text =
                    std::fs::read_to_string(file).with_context(|| format!("{path}{name}: cannot read {file}"))?;
                let text = text.trim_start_matches('\u{feff}').trim();
                value = if key == WEBHOOK_SECRET { split_secrets(text, path)? } else { text.into() };
                name = key.into();
            }
            (None, ValueKind::String(text)) if name == WEBHOOK_SECRET && value.origin() == Some(ENVIRONMENT_ORIGIN) => {
                value = split_secrets(text, path)?;
            }
            (None, ValueKind::String(list)) if LIST_SETTINGS.contains(&name.as_str()) => {
                value = list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into();
            }
            (None, ValueKind::String(variant))
                if ENUM_SETTINGS.contains(&name.as_str()) && !path.ends_with(".headers.") =>
            {
                value = variant.trim().to_lowercase().into();
            }
            _ => normalize_values(&mut value, &format!("{path}{name}."))?,
        }
        ensure!(table.insert(name.clone(), value).is_none(), "{path}{name} is set twice");
    }
    Ok(())
}

/// Splits the text of a variable or file into secrets, at commas and line breaks.
fn split_secrets(text: &str, path: &str) -> Result<Value> {
    let secrets: Vec<_> = text.split([',', '\n']).map(str::trim).filter(|secret| !secret.is_empty()).collect();
    ensure!(
        secrets.len() <= 1 || secrets.iter().all(|secret| secret.len() >= MIN_LISTED_SECRET_BYTES),
        "{path}{WEBHOOK_SECRET} is a list with an item of under {MIN_LISTED_SECRET_BYTES} bytes. \
         A secret that contains a comma must be set in the settings file"
    );
    Ok(secrets.into())
}

/// Formats `error` without the rejected value, which may be a secret that was set under the wrong key.
fn format_error_without_value(error: &config::ConfigError) -> String {
    match error {
        config::ConfigError::Type { expected, key, .. } => {
            format!("{} must be {expected}", key.as_deref().unwrap_or("the value"))
        }
        error => error.to_string(),
    }
}
