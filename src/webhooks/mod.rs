//! Delivers the event feed to webhook endpoints, at least once.
//!
//! Each endpoint has a cursor on the feed. The `dispatcher` leases the endpoints that have pending events and spawns a
//! `worker` for each. A worker makes its requests through the `sender`, within the limits of the endpoint's `throttle`,
//! and only to addresses that pass the `address_filter`.

mod address_filter;
mod context;
mod dispatcher;
mod headers;
mod sender;
mod settings;
mod signature;
mod throttle;
mod worker;

pub use address_filter::{AddressError, AddressFilter};
pub use dispatcher::DeliveryDispatcher;
pub use headers::parse_headers;
pub use settings::WebhookSettings;
pub use signature::{encode_newest_secret, rotate_secrets};
