//! The parameters of a form or a query string.

use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use url::form_urlencoded;

use super::page::{ErrorPage, Result};
use crate::domain::{card, masking};
use crate::store::ApiKey;

/// Values are trimmed, and an empty value is treated as absent.
#[derive(Clone, Debug, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
        let pairs = form_urlencoded::parse(encoded).map(|(name, value)| {
            let value = value.replace('\0', "\u{fffd}");
            // The confirmation page renders `note` before it is stored, so secrets are masked during parsing.
            let value = if name == "note" { masking::mask_secrets(&value) } else { value };
            (name.into_owned(), value.trim_matches(is_padding).to_owned())
        });
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn get_or_empty(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn get_owned(&self, name: &str) -> Option<String> {
        self.get(name).map(String::from)
    }

    pub fn get_parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let to_error = |_| ErrorPage::invalid(format!("`{name}` has a value that this page does not know."));
        self.get(name).map(|value| value.parse().map_err(to_error)).transpose()
    }

    /// Builds the query string for the first page of the current list, with `name` set to `value`.
    pub fn build_query(&self, name: &str, value: impl AsRef<str>) -> String {
        let retained = self.iter().filter(|(key, _)| ![name, "after", "done"].contains(key));
        let replacement = Some((name, value.as_ref())).filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::for_suffix(String::from("?"), 1).extend_pairs(retained.chain(replacement)).finish()
    }
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = !;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, !> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

/// Returns whether `text` may contain a card number or an API key, which must not appear in a page, a URL or the
/// browser history.
pub fn may_contain_secret(text: &str) -> bool {
    card::redact(text) != text || ApiKey::appears_in(text)
}
