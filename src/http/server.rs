//! The HTTP/1.1 server: the accept loop, connection limits and graceful shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::connections::ConnectionRegistry;
use super::middleware::build_service;

/// Also the idle timeout of a connection. It exceeds the usual 60 s of load balancers, which return 502 if the server
/// closes a connection as they reuse it.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 32 * 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// At the connection limit, the time for evicted connections to close before more are evicted.
const EVICTION_INTERVAL: Duration = Duration::from_millis(20);
/// How long requests in progress may take to finish after shutdown begins.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The `[server]` settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    pub listen: SocketAddr,
    /// The limit on authenticated requests in progress, excluding those in `Prefer: wait`. Further requests get 503.
    pub max_requests: usize,
    /// The limit on requests in `Prefer: wait`. Further ones get the current state of their operation.
    pub max_waiters: usize,
    /// The limit on open connections. A further connection displaces idle ones.
    pub max_connections: usize,
    pub threads: usize,
}

impl Default for ServerSettings {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            max_requests: 2048,
            max_waiters: 2048,
            max_connections: 8192,
            threads,
        }
    }
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Serves `router` behind the middleware stack until `shutdown` is canceled.
pub async fn serve(mut listener: TcpListener, router: Router, settings: &ServerSettings, shutdown: CancellationToken) {
    let service = TowerToHyperService::new(build_service(router));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_READ_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .writev(false);

    let (permits, connections) = (Arc::new(Semaphore::new(settings.max_connections)), GracefulShutdown::new());
    let registry = Arc::<ConnectionRegistry>::default();
    let accept_loop = async {
        loop {
            // axum's `accept` retries after errors such as file descriptor exhaustion.
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            let permit = acquire_connection_permit(&permits, &registry).await;
            let (connection, service) = (registry.register_connection(), service.clone());
            let extension = connection.clone();
            let service = service_fn(move |mut request| {
                request.extensions_mut().insert(extension.clone());
                service.call(request)
            });
            let serve_connection = connections.watch(builder.serve_connection(TokioIo::new(stream), service));
            tokio::spawn(async move {
                connection.close_requested.run_until_cancelled(serve_connection).await;
                connection.unregister();
                drop(permit);
            });
        }
    };
    let sweep_loop = async {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            registry.close_expired_connections();
        }
    };
    tokio::select! {
        () = accept_loop => {}
        () = sweep_loop => {}
        () = shutdown.cancelled() => {}
    }
    drop(listener);
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, connections.shutdown()).await;
}

async fn acquire_connection_permit(permits: &Arc<Semaphore>, registry: &ConnectionRegistry) -> OwnedSemaphorePermit {
    loop {
        if permits.available_permits() == 0 {
            registry.evict_idle_connections();
        }
        if let Ok(Ok(permit)) = tokio::time::timeout(EVICTION_INTERVAL, permits.clone().acquire_owned()).await {
            return permit;
        }
    }
}
