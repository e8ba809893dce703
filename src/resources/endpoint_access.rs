//! Access control for an endpoint's credentials, which include the path and the query of its URL.

use url::Url;

use crate::store::{ApiKey, Endpoint, Role};

const REDACTED: &str = "[redacted]";

/// An app owns its endpoints, and all operators own the operators' endpoints. A viewer owns none.
pub fn is_owner(caller: &ApiKey, endpoint: &Endpoint) -> bool {
    match &endpoint.app {
        Some(app) => caller.app() == Some(app),
        None => caller.role == Role::Operator,
    }
}

/// Returns the scheme, host and port of `url`, with a placeholder for any other part.
pub fn redact_url(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return REDACTED.into() };
    let root = format!("{}/", url.origin().ascii_serialization());
    if url.as_str() == root { root } else { root + REDACTED }
}

#[cfg(test)]
mod tests {
    use super::redact_url;

    #[test]
    fn redact_url_keeps_only_the_origin() {
        for suffix in ["/services/T1/B2/token", "?token=1", "/#token", "/;token"] {
            assert_eq!(
                redact_url(&format!("https://shop.example:8443{suffix}")),
                "https://shop.example:8443/[redacted]"
            );
        }
        assert_eq!(redact_url("https://user:token@shop.example/"), "https://shop.example/[redacted]");
        assert_eq!(redact_url("https://shop.example/"), "https://shop.example/");
        assert_eq!(redact_url("token"), "[redacted]");
    }
}
