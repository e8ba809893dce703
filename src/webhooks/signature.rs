//! Secrets and signatures, as Standard Webhooks defines them.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::domain::Timestamp;
use crate::store::{Endpoint, SigningSecret};

/// Encodes the endpoint's newest secret in the `whsec_` format that receiver libraries expect. Only the response that
/// creates the secret may include it.
pub fn encode_newest_secret(endpoint: &Endpoint) -> Option<String> {
    endpoint.secrets.first().map(|secret| format!("whsec_{}", BASE64_STANDARD.encode(secret.key)))
}

/// Returns a new secret, followed by those of `secrets` that remain active, each for at most `overlap`.
pub fn rotate_secrets(secrets: &[SigningSecret], overlap: Duration, now: Timestamp) -> Vec<SigningSecret> {
    let overlap_end = now + overlap;
    let retire_secret = |secret: &SigningSecret| SigningSecret {
        key: secret.key,
        until: Some(secret.until.unwrap_or(overlap_end).min(overlap_end)),
    };
    let new_secret = SigningSecret { key: rand::random(), until: None };
    std::iter::once(new_secret)
        .chain(secrets.iter().map(retire_secret))
        .filter(|secret| is_active(secret, now))
        .collect()
}

/// Returns the value of the `webhook-signature` header: one signature for each active secret.
pub fn sign_payload(secrets: &[SigningSecret], id: &str, now: Timestamp, body: &[u8]) -> String {
    let prefix = format!("{id}.{}.", now.seconds());
    let compute_signature = |secret: &SigningSecret| {
        let hmac = Hmac::<Sha256>::new_from_slice(&secret.key).expect("HMAC accepts a key of any length");
        format!("v1,{}", BASE64_STANDARD.encode(hmac.chain_update(&prefix).chain_update(body).finalize().into_bytes()))
    };
    secrets.iter().filter(|secret| is_active(secret, now)).map(compute_signature).collect::<Vec<_>>().join(" ")
}

fn is_active(secret: &SigningSecret, now: Timestamp) -> bool {
    secret.until.is_none_or(|until| now < until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_secret_signs_until_its_overlap_ends_and_is_never_extended() {
        let (start, hour) = (Timestamp(0), Duration::from_hours(1));
        let secrets = rotate_secrets(&rotate_secrets(&rotate_secrets(&[], hour, start), hour, start), hour * 3, start);
        let count_signatures = |hours| sign_payload(&secrets, "evt_1", start + hour * hours, b"{}").split(' ').count();
        assert_eq!([0, 1, 2, 3].map(count_signatures), [3, 2, 2, 1]);
        assert_eq!(rotate_secrets(&secrets, Duration::ZERO, start).len(), 1);
    }
}
