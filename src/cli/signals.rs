//! The signals that start a graceful shutdown.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Returns a token that SIGTERM, SIGINT or SIGHUP cancels. If SIGHUP is ignored, as under `nohup`, it stays ignored.
pub fn listen_for_shutdown() -> io::Result<CancellationToken> {
    let mut signals = vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    if !is_ignored(SignalKind::hangup())? {
        signals.push(signal(SignalKind::hangup())?);
    }
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        tracing::info!("stopping once the in-flight calls have completed");
        trigger.cancel();
    });
    Ok(shutdown)
}

fn is_ignored(kind: SignalKind) -> io::Result<bool> {
    // SAFETY: all-zero bytes are a valid `sigaction`. With a null second argument, the call only writes to `action`.
    let (status, action) = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(kind.as_raw_value(), std::ptr::null(), &raw mut action), action)
    };
    if status == 0 { Ok(action.sa_sigaction == libc::SIG_IGN) } else { Err(io::Error::last_os_error()) }
}
