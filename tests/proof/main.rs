//! Checks the guarantees on the real transition function, with a vendor's ledger as the test oracle.
//!
//! `system` holds one payment and drives it as the pipeline does, `vendor` keeps the ledger, and `invariants` compares
//! the two. `model` explores every interleaving of events within a bound; `simulation` runs long random executions. See
//! docs/guarantees.md.

mod invariants;
mod model;
mod reference_model;
mod simulation;
mod system;
mod vendor;

/// Parses the environment variable `name` as an integer, if it is set.
fn read_env_integer(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a non-negative integer, got {text:?}")))
}
