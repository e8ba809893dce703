//! Stateful simulators of Stripe, Adyen and Square on loopback, written from the vendors' documentation.
//!
//! They share no code with the connectors, so they are an independent test oracle. Tests control all of them through
//! [`Simulator`]. If `PAYONCE_VENDOR_SPECS` names a directory of the vendors' OpenAPI documents, the traffic is
//! validated against those.

mod adyen;
mod control;
mod form;
mod openapi;
mod outbox;
mod protocol;
mod scenarios;
mod server;
mod square;
mod store;
mod stripe;

pub use adyen::Adyen;
pub use control::*;
pub use server::start;
pub use square::Square;
pub use stripe::Stripe;
