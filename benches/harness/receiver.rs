//! The apps' webhook receiver.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use serde_json::json;
use tokio::net::TcpStream;

use super::http::{Connection, Message};
use super::{Server, TestEnvironment};

/// The setting that allows payonce to deliver webhooks to a loopback address.
pub const ALLOW_LOOPBACK: (&str, &str) = ("webhooks.allow_networks", "127.0.0.1/32");

pub struct Receiver {
    state: Arc<ReceiverState>,
    _server: Server,
}

#[derive(Default)]
struct ReceiverState {
    is_failing: AtomicBool,
    events: Mutex<HashSet<u64>>,
}

impl Receiver {
    /// Starts the receiver, and registers it as each app's webhook endpoint through `replica`.
    pub async fn register(environment: &TestEnvironment, replica: SocketAddr) -> Result<Self> {
        let state = Arc::new(ReceiverState::default());
        let shared = state.clone();
        let server = Server::start("receiver", async move |mut listener| {
            loop {
                tokio::spawn(shared.clone().serve_connection(axum::serve::Listener::accept(&mut listener).await.0));
            }
        })?;
        let endpoint = json!({"url": format!("http://{}/events", server.address)});
        let mut connection = Connection::open(replica).await?;
        for key in &environment.app_keys {
            connection
                .send_expecting_success(&Message::post("/v1/webhook-endpoints", key, endpoint.to_string()))
                .await?;
        }
        Ok(Self { state, _server: server })
    }

    /// While `is_failing` is set, records no events, and returns 500 or closes the connection.
    pub fn set_failing(&self, is_failing: bool) {
        self.state.is_failing.store(is_failing, Relaxed);
    }

    /// Returns the numbers of the events that were acknowledged with a 200.
    pub fn lock_events(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.state.lock_events()
    }
}

impl ReceiverState {
    async fn serve_connection(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::from_stream(stream)?;
        loop {
            let event = connection.read_message().await?.header("webhook-id").and_then(parse_event_number);
            let status = match event {
                None => "400 Bad Request",
                Some(event) if !self.is_failing.load(Relaxed) => {
                    self.lock_events().insert(event);
                    "200 OK"
                }
                Some(event) if event.is_multiple_of(4) => return Ok(()),
                Some(_) => "500 Internal Server Error",
            };
            connection.write_message(&Message::response(status)).await?;
        }
    }

    fn lock_events(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.events.lock().expect("the events mutex is poisoned")
    }
}

pub fn parse_event_number(id: &str) -> Option<u64> {
    id.strip_prefix("evt_")?.parse().ok()
}
