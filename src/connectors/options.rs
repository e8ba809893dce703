//! Validation of `vendor_options`: the names that are allowed, and when the caller must set the parameter.

use super::connector::Connector;
use super::{Unsupported, VendorRequest};
use crate::domain::{Kind, card};

/// Rejects the first option whose name fails `is_allowed`.
pub(super) fn validate_option_names(
    request: &VendorRequest,
    is_allowed: impl Fn(&str) -> bool,
) -> Result<(), Unsupported> {
    let Some((name, _)) = request.list_options().find(|(name, _)| !is_allowed(name)) else { return Ok(()) };
    let name: String = card::redact(name).chars().take(64).collect();
    let (vendor, kind) = (request.vendor_name, request.kind);
    Err(Unsupported::new("vendor_options", format!("`{name}` is not an option of a {kind} at vendor `{vendor}`.")))
}

/// Rejects a request that would silently drop the payment's transfer or splits. It applies at intake only, so that an
/// operation that was already accepted is still sent.
pub(super) fn require_explicit_options(connector: &dyn Connector, request: &VendorRequest) -> Result<(), Unsupported> {
    let mut names = request.payment.options.into_iter().flat_map(|options| options.keys());
    let Some(name) = names.find(|name| connector.is_third_party_option(name)) else { return Ok(()) };
    if let Some(params) = request.get_payment_params() {
        let Some(index) = params.fallbacks.iter().position(|route| route.vendor_options.is_none()) else {
            return Ok(());
        };
        let message = format!(
            "The option `{name}` moves money to a third party, and is not passed to a fallback. Set \
             `fallbacks[{index}].vendor_options` to that vendor's equivalent, or to {{}} to charge without it."
        );
        return Err(Unsupported::new("fallbacks", message));
    }
    let kind = request.kind;
    // A capture of the full amount inherits the payment's transfer or splits.
    let is_partial_capture = kind == Kind::Capture && request.is_partial;
    if (kind == Kind::Refund || is_partial_capture) && request.options.is_none() {
        let message = format!(
            "The payment has the option `{name}`, which moves money to a third party. Set `vendor_options` to say how \
             this {kind} is divided, or to {{}} for the vendor's default."
        );
        return Err(Unsupported::new("vendor_options", message));
    }
    Ok(())
}
