//! The HTTP server, middleware, extractors and error responses that `api` and `console` share.

pub mod auth;
pub mod body;
mod body_drain;
pub mod connections;
mod error_mapping;
pub mod headers;
mod middleware;
pub mod pagination;
pub mod path;
pub mod problem;
mod request_monitor;
mod response_limit;
mod server;

pub use server::{ServerSettings, bind, serve};
