//! The digest that the first send stores, so that a re-send can be proved to be the same request.

use http::HeaderMap;
use sha2::{Digest, Sha256};

use super::http_message::HttpRequest;

/// A version of the request bytes and of their digest. Open operations store digests, so a format never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestFormat {
    /// The digest covers every fixed header.
    V1,
    /// The digest omits API version headers. Adds Stripe's `expand` and Adyen's `captureDelayHours`.
    V2,
}

/// The hash state after the account and the fixed headers, for each format.
pub(super) struct RequestHasher {
    v1_prefix: Sha256,
    v2_prefix: Sha256,
}

impl RequestHasher {
    /// `v1_headers` are the fixed headers as they were when [`RequestFormat::V1`] was current.
    pub fn new(account: &str, v1_headers: &HeaderMap, headers: &HeaderMap) -> Self {
        Self {
            v1_prefix: hash_prefix(account, v1_headers, |_| true),
            v2_prefix: hash_prefix(account, headers, |name| !name.ends_with("version")),
        }
    }

    /// `http_request` is `None` if it could not be built.
    pub fn compute_digest(&self, format: RequestFormat, http_request: Option<&HttpRequest>) -> u64 {
        let mut hash = match format {
            RequestFormat::V1 => self.v1_prefix.clone(),
            RequestFormat::V2 => self.v2_prefix.clone(),
        };
        if let Some(HttpRequest { method, url, idempotency_key, body, .. }) = http_request {
            let texts = [method.as_str(), url.as_str(), idempotency_key.as_deref().unwrap_or_default()];
            hash_fields(&mut hash, texts.map(str::as_bytes).into_iter().chain([&body[..]]));
        }
        u64::from_be_bytes(*hash.finalize().first_chunk().expect("SHA-256 gives 32 bytes"))
    }
}

fn hash_prefix(account: &str, headers: &HeaderMap, is_included: fn(&str) -> bool) -> Sha256 {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value));
    let mut headers: Vec<_> = headers.filter(|(name, _)| is_included(name)).collect();
    headers.sort();
    let mut hash = Sha256::new();
    hash_fields(&mut hash, [account.as_bytes()]);
    hash_fields(&mut hash, headers.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]));
    hash
}

fn hash_fields<'a>(hash: &mut Sha256, fields: impl IntoIterator<Item = &'a [u8]>) {
    for field in fields {
        hash.update((field.len() as u32).to_be_bytes());
        hash.update(field);
    }
}
