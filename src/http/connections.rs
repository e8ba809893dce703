//! Tracks open connections, and closes idle and unauthenticated ones when they would displace others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::Extensions;
use tokio_util::sync::CancellationToken;

use crate::services::{Admission, lock};

/// The limit on connections that have made no authenticated request within `AUTHENTICATION_GRACE_PERIOD`.
const MAX_ANONYMOUS_CONNECTIONS: usize = 1024;
const AUTHENTICATION_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The limit on the declared sizes of the bodies that are being read for unauthenticated requests.
const MAX_ANONYMOUS_BODY_BYTES: usize = 32 * 1024 * 1024;
/// Closes a connection whose client has stopped reading a response. It exceeds the idle timeout between requests.
const SEND_TIMEOUT: Duration = Duration::from_secs(80);

#[derive(Default)]
pub struct ConnectionRegistry {
    next_id: AtomicU64,
    connections: Mutex<HashMap<u64, Arc<Connection>>>,
    anonymous_bodies: Mutex<AnonymousBodies>,
}

#[derive(Default)]
struct AnonymousBodies {
    total_bytes: usize,
    /// The last entry is the largest body, and the oldest of that size.
    by_size: BTreeMap<(usize, Reverse<u64>), CancellationToken>,
}

/// Available to extractors as a request extension. HTTP/1.1 has one request in progress on each connection.
pub struct Connection {
    id: u64,
    registry: Arc<ConnectionRegistry>,
    state: Mutex<ConnectionState>,
    pub close_requested: CancellationToken,
}

struct ConnectionState {
    admission: Option<Admission>,
    has_authenticated: bool,
    active_at: Instant,
}

impl ConnectionRegistry {
    /// Call [`Connection::unregister`] when the connection ends.
    pub fn register_connection(self: &Arc<Self>) -> Arc<Connection> {
        let state =
            Mutex::new(ConnectionState { admission: None, has_authenticated: false, active_at: Instant::now() });
        let id = self.next_id.fetch_add(1, Relaxed);
        let connection =
            Arc::new(Connection { id, registry: self.clone(), state, close_requested: CancellationToken::new() });
        lock(&self.connections).insert(id, connection.clone());
        connection
    }

    /// Returns `(has_authenticated, idle_time, close_requested)` of each connection that has no admitted request, the
    /// unauthenticated first and then the longest idle.
    fn list_idle_connections(&self) -> Vec<(bool, Duration, CancellationToken)> {
        let describe = |connection: &Arc<Connection>| {
            let state = lock(&connection.state);
            state
                .admission
                .is_none()
                .then(|| (state.has_authenticated, state.active_at.elapsed(), connection.close_requested.clone()))
        };
        let mut idle: Vec<_> = lock(&self.connections).values().filter_map(describe).collect();
        idle.sort_unstable_by_key(|(has_authenticated, idle_time, _)| (*has_authenticated, Reverse(*idle_time)));
        idle
    }

    /// At the connection limit, evicts 1/32 of the idle connections, which amortizes the scan.
    pub fn evict_idle_connections(&self) {
        let idle = self.list_idle_connections();
        idle.iter().take(idle.len().div_ceil(32)).for_each(|(_, _, close_requested)| close_requested.cancel());
    }

    /// Enforces `MAX_ANONYMOUS_CONNECTIONS` and `SEND_TIMEOUT`.
    pub fn close_expired_connections(&self) {
        let idle = self.list_idle_connections();
        let excess_count = idle
            .partition_point(|(has_authenticated, ..)| !has_authenticated)
            .saturating_sub(MAX_ANONYMOUS_CONNECTIONS);
        for (index, (_, idle_time, close_requested)) in idle.into_iter().enumerate() {
            if idle_time > if index < excess_count { AUTHENTICATION_GRACE_PERIOD } else { SEND_TIMEOUT } {
                close_requested.cancel();
            }
        }
    }
}

pub fn get_connection(request_extensions: &Extensions) -> &Arc<Connection> {
    request_extensions.get().expect("`serve` adds the connection to every request")
}

impl Connection {
    pub fn unregister(&self) {
        lock(&self.registry.connections).remove(&self.id);
    }

    /// Holds `admission` until [`Self::finish_request`]. Meanwhile the connection is not evicted.
    pub fn start_request(&self, admission: Admission) {
        let mut state = lock(&self.state);
        (state.admission, state.has_authenticated) = (Some(admission), true);
    }

    pub fn has_authenticated(&self) -> bool {
        lock(&self.state).has_authenticated
    }

    pub fn get_admission(&self) -> Option<Admission> {
        lock(&self.state).admission.clone()
    }

    pub fn finish_request(&self) -> Option<Admission> {
        let mut state = lock(&self.state);
        state.active_at = Instant::now();
        state.admission.take()
    }

    pub fn record_progress(&self) {
        lock(&self.state).active_at = Instant::now();
    }

    /// Counts a body that is read before authentication, until the guard is dropped. If the budget is exhausted, closes the
    /// connections with the largest bodies instead of rejecting this one, which would let stalled requests block sign-in
    /// and vendors' webhooks.
    pub fn reserve_anonymous_body(&self, byte_count: usize) -> AnonymousBodyGuard<'_> {
        let (key, mut bodies) = ((byte_count, Reverse(self.id)), lock(&self.registry.anonymous_bodies));
        bodies.by_size.insert(key, self.close_requested.clone());
        bodies.total_bytes += byte_count;
        while bodies.total_bytes > MAX_ANONYMOUS_BODY_BYTES
            && let Some(((evicted_bytes, _), close_requested)) = bodies.by_size.pop_last()
        {
            bodies.total_bytes -= evicted_bytes;
            close_requested.cancel();
        }
        AnonymousBodyGuard { registry: &self.registry, key }
    }
}

pub struct AnonymousBodyGuard<'a> {
    registry: &'a ConnectionRegistry,
    key: (usize, Reverse<u64>),
}

impl Drop for AnonymousBodyGuard<'_> {
    fn drop(&mut self) {
        let mut bodies = lock(&self.registry.anonymous_bodies);
        if bodies.by_size.remove(&self.key).is_some() {
            bodies.total_bytes -= self.key.0;
        }
    }
}
