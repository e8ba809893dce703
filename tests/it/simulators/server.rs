//! Request handling that all vendors share: validation, scripted faults, idempotency, execution and response.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, request::Parts};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::openapi::RecordedTraffic;
use super::outbox::Outbox;
use super::protocol::{ApiResponse, Fault, Protocol, Request, WebhookEvent};
use super::store::{IssuerDecision, PaymentStore};
use super::{Account, Behaviour, CallOutcome, Command, Decline, History, RecordedCall, Simulator, form};

/// Serves `protocol` on a free loopback port until the returned simulator is dropped.
pub async fn start<P: Protocol>(protocol: P) -> Box<dyn Simulator> {
    let (listener, origin) = bind_loopback().await;
    let state = VendorState {
        store: PaymentStore::default(),
        scripts: HashMap::new(),
        idempotency_records: HashMap::new(),
        blocked_calls: Vec::new(),
        calls: Vec::new(),
        traffic: RecordedTraffic::default(),
        outbox: Outbox::new::<P>(),
    };
    let vendor = Arc::new(Vendor { protocol, origin, state: Mutex::new(state) });
    let router = Router::new().fallback(handle_request::<P>).with_state(Arc::clone(&vendor));
    Box::new(RunningSimulator { vendor, _server: serve(listener, router) })
}

/// Binds a free loopback port. Returns the listener and its origin.
pub async fn bind_loopback() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is available");
    let origin = format!("http://{}", listener.local_addr().expect("the listener is bound"));
    (listener, origin)
}

pub fn serve(listener: TcpListener, router: Router) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async {
        axum::serve(listener, router).await.expect("the server runs until it is aborted")
    }))
}

struct RunningSimulator<P> {
    vendor: Arc<Vendor<P>>,
    _server: AbortOnDropHandle<()>,
}

struct Vendor<P> {
    protocol: P,
    origin: String,
    state: Mutex<VendorState>,
}

struct VendorState {
    store: PaymentStore,
    scripts: HashMap<String, VecDeque<Behaviour>>,
    idempotency_records: HashMap<String, IdempotencyRecord>,
    /// Dropping a sender unblocks its call.
    blocked_calls: Vec<oneshot::Sender<()>>,
    calls: Vec<RecordedCall>,
    traffic: RecordedTraffic,
    outbox: Outbox,
}

struct IdempotencyRecord {
    request: (String, Value),
    /// `None` while the first call runs.
    response: Option<ApiResponse>,
    duplicate_count: u32,
}

enum Disposition {
    Reject(ApiResponse),
    Replay(ApiResponse),
    Execute { unblock_signal: Option<oneshot::Receiver<()>> },
}

async fn handle_request<P: Protocol>(State(vendor): State<Arc<Vendor<P>>>, parts: Parts, body: Bytes) -> Response {
    let content_type = parts.headers.get("content-type").and_then(|value| value.to_str().ok());
    let params = match parts.method.as_str() {
        "GET" => form::parse(parts.uri.query().unwrap_or_default().as_bytes()),
        _ => P::decode_body(content_type.unwrap_or_default(), &body),
    };
    let (method, path) = (parts.method.to_string(), parts.uri.path().to_owned());
    let request = Request { origin: vendor.origin.clone(), method, path, headers: parts.headers, params };
    // Runs in a separate task, because a vendor keeps processing after the client disconnects.
    match tokio::spawn(async move { vendor.process_request(request).await })
        .await
        .expect("the simulator does not panic")
    {
        Some(ApiResponse { status, headers, body }) => {
            (StatusCode::from_u16(status).expect("the HTTP status is valid"), AppendHeaders(headers), Json(body))
                .into_response()
        }
        None => {
            let failing_stream =
                futures_util::stream::iter([Err::<Bytes, _>(std::io::Error::other("scripted connection drop"))]);
            Body::from_stream(failing_stream).into_response()
        }
    }
}

impl<P: Protocol> Vendor<P> {
    fn lock_state(&self) -> MutexGuard<'_, VendorState> {
        self.state.lock().unwrap()
    }

    /// Returns the response, or `None` if the scripted behaviour drops it.
    async fn process_request(&self, request: Request) -> Option<ApiResponse> {
        let (call_index, behaviour, disposition) = self.lock_state().receive_request::<P>(&request);
        let replayed = matches!(disposition, Disposition::Replay(_));
        let mut response = match disposition {
            Disposition::Reject(response) | Disposition::Replay(response) => response,
            Disposition::Execute { unblock_signal } => {
                if let Some(unblock_signal) = unblock_signal {
                    unblock_signal.await.ok();
                }
                let (response, completion) = {
                    let mut state = self.lock_state();
                    let response = state.execute(&self.protocol, &request, behaviour);
                    let events = state.take_events::<P>(P::get_idempotency_key(&request));
                    let is_webhook_first = behaviour == Behaviour::WebhookFirst;
                    let completion =
                        if is_webhook_first { state.outbox.send_now(events) } else { state.outbox.send(events) };
                    (response, is_webhook_first.then_some(completion))
                };
                if let Some(completion) = completion {
                    completion.await.ok();
                }
                response
            }
        };
        let replayed = replayed && behaviour != Behaviour::ErrorAfter;
        if behaviour == Behaviour::ErrorAfter {
            response = P::build_fault_response(Fault::Internal);
        }
        if let Some(key) = P::get_idempotency_key(&request) {
            response = P::add_idempotency_headers(response, key, replayed);
        }
        let outcome = match behaviour {
            Behaviour::DropResponse | Behaviour::DropDeclineResponse => CallOutcome::Dropped,
            _ if replayed => CallOutcome::Replayed(response.status),
            _ => CallOutcome::Responded(response.status),
        };
        let mut state = self.lock_state();
        state.calls[call_index].outcome = outcome;
        state.traffic.responses.push((request, response.clone()));
        (outcome != CallOutcome::Dropped).then_some(response)
    }
}

impl VendorState {
    /// Records `request` and selects its behaviour and disposition, under one lock.
    fn receive_request<P: Protocol>(&mut self, request: &Request) -> (usize, Behaviour, Disposition) {
        let validation = P::validate_request(request, &self.store);
        self.traffic.requests.push(request.clone());
        self.calls.push(RecordedCall {
            method: request.method.clone(),
            path: request.path.clone(),
            params: request.params.clone(),
            key: P::get_idempotency_key(request).map(str::to_owned),
            card: validation.clone().ok().flatten(),
            outcome: CallOutcome::InProgress,
        });
        let (behaviour, disposition) = match validation {
            Ok(card) => self.select_disposition::<P>(request, card),
            Err(error_response) => (Behaviour::Succeed, Disposition::Reject(error_response)),
        };
        (self.calls.len() - 1, behaviour, disposition)
    }

    fn select_disposition<P: Protocol>(&mut self, request: &Request, card: Option<String>) -> (Behaviour, Disposition) {
        let key = P::get_idempotency_key(request);
        let is_known_key = key.is_some_and(|key| self.idempotency_records.contains_key(key));
        let behaviour = card
            .and_then(|card| {
                self.scripts.get_mut(&card)?.pop_front_if(|next| !is_known_key || next.is_transport_fault())
            })
            .unwrap_or(Behaviour::Succeed);
        let fingerprint = (request.path.clone(), request.params.clone());
        let disposition = match (behaviour, key.and_then(|key| self.idempotency_records.get_mut(key))) {
            (Behaviour::ErrorBefore, _) => Disposition::Reject(P::build_fault_response(Fault::Internal)),
            (Behaviour::RateLimit, _) => Disposition::Reject(P::build_fault_response(Fault::RateLimited)),
            (_, Some(record)) if P::COMPARES_REQUESTS && record.request != fingerprint => {
                Disposition::Reject(P::build_fault_response(Fault::KeyReused))
            }
            (_, Some(IdempotencyRecord { response: Some(response), .. })) => Disposition::Replay(response.clone()),
            (_, Some(IdempotencyRecord { response: None, duplicate_count, .. })) => {
                *duplicate_count += 1;
                Disposition::Reject(P::build_fault_response(Fault::KeyInUse(*duplicate_count)))
            }
            (_, None) => {
                if let Some(key) = key {
                    self.idempotency_records.insert(
                        key.to_owned(),
                        IdempotencyRecord { request: fingerprint, response: None, duplicate_count: 0 },
                    );
                }
                Disposition::Execute { unblock_signal: (behaviour == Behaviour::Block).then(|| self.block_call()) }
            }
        };
        (behaviour, disposition)
    }

    fn block_call(&mut self) -> oneshot::Receiver<()> {
        let (sender, unblock_signal) = oneshot::channel();
        self.blocked_calls.push(sender);
        unblock_signal
    }

    fn execute<P: Protocol>(&mut self, protocol: &P, request: &Request, behaviour: Behaviour) -> ApiResponse {
        let decision = match behaviour {
            Behaviour::Decline(decline) => IssuerDecision::Decline(decline),
            Behaviour::DropDeclineResponse => IssuerDecision::Decline(Decline::Soft),
            Behaviour::Processing => IssuerDecision::Defer,
            Behaviour::Challenge => IssuerDecision::Challenge,
            _ => IssuerDecision::Approve,
        };
        let (response, is_stored) = if let Behaviour::StoredError { executed } = behaviour {
            if executed {
                protocol.execute(request, &mut self.store, decision);
            }
            (P::build_fault_response(Fault::Internal), true)
        } else if behaviour == Behaviour::AccountError {
            (P::build_fault_response(Fault::AccountDisabled), P::STORES_ERRORS)
        } else {
            let response = protocol.execute(request, &mut self.store, decision);
            let is_stored = P::STORES_ERRORS || response.status < 300;
            (response, is_stored)
        };
        if let Some((key, record)) =
            P::get_idempotency_key(request).and_then(|key| self.idempotency_records.remove_entry(key))
            && is_stored
        {
            self.idempotency_records.insert(key, IdempotencyRecord { response: Some(response.clone()), ..record });
        }
        response
    }

    fn take_events<P: Protocol>(&mut self, key: Option<&str>) -> Vec<WebhookEvent> {
        let events: Vec<_> = self.store.changes.drain(..).flat_map(|change| P::build_events(&change, key)).collect();
        self.traffic.events.extend_from_slice(&events);
        events
    }
}

#[async_trait]
impl<P: Protocol> Simulator for RunningSimulator<P> {
    fn get_account(&self) -> Account {
        P::get_account(&self.vendor.origin)
    }

    async fn enqueue_behaviours(&self, card: &str, behaviours: &[Behaviour]) {
        self.vendor.lock_state().scripts.entry(card.to_owned()).or_default().extend(behaviours);
    }

    async fn run_command(&self, command: Command<'_>) -> anyhow::Result<()> {
        let completion = {
            let mut state = self.vendor.lock_state();
            let mut resumed = None;
            match command {
                Command::UnblockCalls => {
                    anyhow::ensure!(!state.blocked_calls.is_empty(), "no call is blocked");
                    state.blocked_calls.clear();
                }
                Command::ExpireKeys => state.idempotency_records.retain(|_, record| record.response.is_none()),
                Command::SetLookupLag(is_lagging) => state.store.set_lookup_lag(is_lagging),
                Command::CompletePending { card, succeed } => state.store.complete_pending(card, succeed)?,
                Command::ReverseLatest { card } => state.store.reverse_latest(card, P::REVERSIBLE_KINDS)?,
                Command::SetWebhookUrl(url) => state.outbox.target = Some(url.to_owned()),
                Command::PauseWebhooks => state.outbox.pause(),
                Command::ResumeWebhooks(order) => resumed = Some(state.outbox.resume(order)),
            }
            let events = state.take_events::<P>(None);
            resumed.unwrap_or_else(|| state.outbox.send(events))
        };
        completion.await.ok();
        Ok(())
    }

    async fn get_history(&self) -> History {
        let state = self.vendor.lock_state();
        History {
            ledger: state.store.ledger.clone(),
            calls: state.calls.clone(),
            webhooks: state.outbox.get_attempts(),
        }
    }

    fn find_violations(&self) -> Vec<String> {
        let traffic = self.vendor.lock_state().traffic.clone();
        P::SPEC_SOURCE.find_violations(&traffic)
    }
}
