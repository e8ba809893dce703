//! Payment orchestration that charges at most once, despite timeouts, retries and crashes. See ARCHITECTURE.md.

pub mod api;
pub mod cli;
pub mod config;
pub mod connectors;
pub mod console;
pub mod dev;
pub mod domain;
pub mod http;
pub mod jobs;
pub mod pipeline;
pub mod resources;
pub mod services;
pub mod store;
pub mod telemetry;
pub mod webhooks;

pub use dev::sandbox;
