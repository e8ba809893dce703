//! Development tools: the sandbox vendor, a private Postgres server and the demo's traffic generator.

pub mod demo;
pub mod postgres;
pub mod sandbox;
