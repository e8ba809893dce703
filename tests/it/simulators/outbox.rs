//! Delivers a simulator's webhooks sequentially, with retries. Delivery can be paused.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{Protocol, WebhookEvent};
use super::{DeliveryOrder, WebhookAttempt};

const MAX_ATTEMPTS: usize = 50;
const RETRY_DELAY: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Resolves when each webhook is acknowledged or has exhausted its attempts.
pub type CompletionReceiver = oneshot::Receiver<()>;

struct Batch {
    url: String,
    events: Vec<WebhookEvent>,
    completion: oneshot::Sender<()>,
}

pub struct Outbox {
    pub target: Option<String>,
    buffered_events: Option<Vec<WebhookEvent>>,
    attempts: Arc<Mutex<Vec<WebhookAttempt>>>,
    batches: mpsc::UnboundedSender<Batch>,
    _delivery_task: AbortOnDropHandle<()>,
}

impl Outbox {
    pub fn new<P: Protocol>() -> Self {
        let (batches, queue) = mpsc::unbounded_channel();
        let attempts = Arc::default();
        let delivery_task = AbortOnDropHandle::new(tokio::spawn(deliver_batches::<P>(queue, Arc::clone(&attempts))));
        Self { target: None, buffered_events: None, attempts, batches, _delivery_task: delivery_task }
    }

    pub fn pause(&mut self) {
        self.buffered_events.get_or_insert_default();
    }

    pub fn resume(&mut self, order: DeliveryOrder) -> CompletionReceiver {
        let mut events = self.buffered_events.take().unwrap_or_default();
        match order {
            DeliveryOrder::InOrder => {}
            DeliveryOrder::Reversed => events.reverse(),
            DeliveryOrder::Twice => events.extend_from_within(..),
        }
        self.send_now(events)
    }

    pub fn send(&mut self, mut events: Vec<WebhookEvent>) -> CompletionReceiver {
        if let Some(buffered_events) = &mut self.buffered_events {
            buffered_events.append(&mut events);
        }
        self.send_now(events)
    }

    pub fn send_now(&self, events: Vec<WebhookEvent>) -> CompletionReceiver {
        let (completion, completion_receiver) = oneshot::channel();
        if let Some(url) = self.target.clone().filter(|_| !events.is_empty()) {
            // The delivery task ends only when the test's runtime is shutting down.
            self.batches.send(Batch { url, events, completion }).ok();
        }
        completion_receiver
    }

    pub fn get_attempts(&self) -> Vec<WebhookAttempt> {
        self.attempts.lock().unwrap().clone()
    }
}

async fn deliver_batches<P: Protocol>(
    mut queue: mpsc::UnboundedReceiver<Batch>,
    attempts: Arc<Mutex<Vec<WebhookAttempt>>>,
) {
    let client = build_loopback_client();
    while let Some(Batch { url, events, completion }) = queue.recv().await {
        for event in events {
            let body = event.body.to_string();
            for _ in 0..MAX_ATTEMPTS {
                let mut request = client.post(&url).header("content-type", "application/json").body(body.clone());
                if let Some((header, signature)) = P::build_signature_header(&url, &body) {
                    request = request.header(header, signature);
                }
                let status = request.send().await.ok().map(|response| response.status().as_u16());
                attempts.lock().unwrap().push(WebhookAttempt { event: event.name.clone(), status });
                if matches!(status, Some(200..300)) {
                    break;
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
        completion.send(()).ok();
    }
}

/// Builds a client that uses no proxy and follows no redirects. It skips loading root certificates, which is slow.
pub fn build_loopback_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
        .build()
        .expect("the HTTP client configuration is valid")
}
