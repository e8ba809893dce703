//! Keeps one unresponsive database connection from blocking the work that other connections could do.

use std::time::Duration;

/// A statement that takes longer than this may be on a dead connection.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts a second attempt if the first has stalled, and returns the first result. `start_attempt` must be safe to repeat.
pub async fn run_hedged<F: Future>(start_attempt: impl Fn() -> F) -> F::Output {
    let second_attempt = async {
        tokio::time::sleep(STALL_TIMEOUT).await;
        start_attempt().await
    };
    tokio::select! {
        biased;
        output = start_attempt() => output,
        output = second_attempt => output,
    }
}
