//! Masks API keys and card numbers in callers' free text before it is stored.

use std::sync::LazyLock;

use regex::Regex;

use super::{Metadata, Request, card};

const API_KEY_MASK: &str = "[API key]";
const MAX_METADATA_NAME_LENGTH: usize = 40;

/// Matches `po_ROLE_` and the secret, even a truncated one. `po_2027_0042`, a purchase order, does not match.
static API_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("po_(app|operator|viewer)_[0-9a-f]{24,}|po_[a-z]+_[0-9a-f]{64}").expect("the pattern is a constant")
});

/// Masks API keys and formatted card numbers. The result never has more characters than `text`.
pub fn mask_secrets(text: &str) -> String {
    if text.contains("po_") {
        card::mask_formatted_numbers(&API_KEY.replace_all(text, API_KEY_MASK))
    } else {
        card::mask_formatted_numbers(text)
    }
}

/// Applies [`mask_secrets`] to each name and value, and masks a card number whose expiry or security code is in
/// another pair. No pair is lost: names that become equal get a numeric suffix.
pub fn mask_metadata(metadata: &Metadata) -> Metadata {
    let has_card_detail =
        || metadata.iter().any(|(name, value)| card::has_labeled_card_detail(&format!("{name} {value}")));
    let mut masked = Metadata::new();
    for (name, value) in metadata {
        let is_card_number = card::is_number(value) && card::is_number_label(name) && has_card_detail();
        let masked_value = if is_card_number { card::redact(value) } else { mask_secrets(value) };
        let masked_name = mask_secrets(name);
        let (mut unique_name, mut duplicate_count) = (masked_name.clone(), 1);
        while unique_name != *name && (masked.contains_key(&unique_name) || metadata.contains_key(&unique_name)) {
            duplicate_count += 1;
            let suffix = format!(" {duplicate_count}");
            unique_name = masked_name.chars().take(MAX_METADATA_NAME_LENGTH - suffix.len()).collect();
            unique_name.push_str(&suffix);
        }
        masked.insert(unique_name, masked_value);
    }
    masked
}

/// Returns the name of a field in which `received`, which is masked, differs from `stored`. An earlier release may
/// have stored `stored` unmasked, and repeating that request is still a replay.
pub fn find_replay_difference(stored: &Request, received: &Request) -> Option<String> {
    stored.find_difference(received)?;
    let mut masked = stored.clone();
    let (text, metadata) = match &mut masked {
        Request::Payment(request) => (&mut request.description, &mut request.metadata),
        Request::Child(request) => (&mut request.reason, &mut request.metadata),
    };
    (*text, *metadata) = (text.as_deref().map(mask_secrets), mask_metadata(metadata));
    masked.find_difference(received)
}
