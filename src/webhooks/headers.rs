//! Validates the custom headers of an endpoint. Their values are secret, so no error message includes one.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};

const MAX_HEADERS: usize = 20;
const MAX_TOTAL_BYTES: usize = 8 * 1024;

/// The headers that payonce sets, and those that affect the framing or routing of a request.
const RESERVED_NAMES: [&str; 10] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "te",
    "traceparent",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "user-agent",
];
const RESERVED_PREFIXES: [&str; 3] = ["content-", "proxy-", "webhook-"];

/// The error completes a sentence that starts with "The headers".
pub fn parse_headers(custom_headers: &BTreeMap<String, String>) -> Result<HeaderMap, String> {
    let total_bytes: usize = custom_headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    if custom_headers.len() > MAX_HEADERS || total_bytes > MAX_TOTAL_BYTES {
        return Err(format!("must have at most {MAX_HEADERS} entries and {} KiB in total", MAX_TOTAL_BYTES / 1024));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in custom_headers {
        let name = HeaderName::try_from(name.trim()).or(Err("must have names without spaces or colons"))?;
        if RESERVED_NAMES.contains(&name.as_str())
            || RESERVED_PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
        {
            return Err(format!("must not include {name}, which is a reserved header"));
        }
        let value = HeaderValue::try_from(value.trim()).ok().filter(|value| value.as_bytes().is_ascii());
        let mut value = value.ok_or_else(|| format!("must have a single-line ASCII value for {name}"))?;
        value.set_sensitive(true);
        if headers.insert(&name, value).is_some() {
            return Err(format!("must not include {name} twice"));
        }
    }
    Ok(headers)
}
