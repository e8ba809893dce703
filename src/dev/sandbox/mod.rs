//! A mock vendor that implements the default protocol, supports fault injection and keeps its own ledger.
//!
//! It shares no logic with the rest of the crate, so it can serve as a test oracle. See `docs/sandbox.md`.

mod calls;
mod conditions;
mod control;
mod ledger;
mod protocol;
mod records;
mod step;
mod vendor;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Body;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use calls::{Call, CallCounts};
pub use conditions::FaultConfig;
pub use ledger::{LedgerEntry, LedgerFilter, Sum, Totals, Violation};
pub use records::{FinalStatus, OperationKind};
pub use step::Step;
use vendor::Vendor;

pub const DEFAULT_API_KEY: &str = "sandbox";

#[derive(Clone)]
pub struct Options {
    pub api_key: String,
    /// How long an idempotency key is retained. After that, a request with the same key executes again.
    pub key_window: Duration,
    /// How long `tok_processing` takes to succeed.
    pub processing_time: Duration,
    /// The capacity of the call log that [`Sandbox::calls`] reads.
    pub call_log_size: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            api_key: DEFAULT_API_KEY.to_owned(),
            key_window: Duration::from_hours(24),
            processing_time: Duration::from_secs(3),
            call_log_size: 10_000,
        }
    }
}

/// A script or a [`FaultConfig`] value that fails validation.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidFaultConfig(String);

/// A handle to one sandbox vendor. Clones share its state.
#[derive(Clone)]
pub struct Sandbox {
    api_key: Arc<str>,
    vendor: Arc<Mutex<Vendor>>,
}

impl Sandbox {
    pub fn new(options: Options) -> Self {
        Self { api_key: options.api_key.as_str().into(), vendor: Arc::new(Mutex::new(Vendor::new(options))) }
    }

    /// Serves `listener` until the future is dropped, which also closes every open connection.
    pub async fn serve(self, mut listener: TcpListener) -> io::Result<()> {
        let control = TowerToHyperService::new(control::build_router(self.clone()));
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            while connections.try_join_next().is_some() {}
            let (sandbox, control) = (self.clone(), control.clone());
            // Uses hyper directly, because only a service error closes a connection without a response.
            let service = service_fn(move |request: http::Request<Incoming>| {
                let (sandbox, control) = (sandbox.clone(), control.clone());
                async move {
                    if request.uri().path().starts_with("/sandbox/") {
                        let Ok(response) = control.call(request).await;
                        return Ok(response);
                    }
                    protocol::handle_request(&sandbox, request.map(Body::new)).await
                }
            });
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    // This is also the idle timeout. It exceeds a client pool's, so only an injected fault closes a
                    // connection.
                    .header_read_timeout(Duration::from_mins(10))
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .map_err(io::Error::other)
            });
        }
    }

    /// Sets one [`Step`] for each of the next POSTs for `payment_method`, such as `["ok+drop", "503"]`.
    pub fn script(&self, payment_method: &str, steps: &[impl AsRef<str>]) -> Result<(), InvalidFaultConfig> {
        let steps = steps.iter().map(|step| step.as_ref().parse()).collect::<Result<_, _>>()?;
        self.lock_vendor().set_script(payment_method, steps);
        Ok(())
    }

    /// Unblocks the `hold` calls for `payment_method` and executes its `late` calls. Returns the number of calls.
    pub fn release_calls(&self, payment_method: &str) -> usize {
        self.lock_vendor().release_calls(payment_method)
    }

    /// Completes the processing operations of `payment_method` with `final_status`. Returns the number of operations.
    pub fn finish_processing(&self, payment_method: &str, final_status: FinalStatus) -> usize {
        self.lock_vendor().finish_processing(payment_method, final_status)
    }

    pub fn get_conditions(&self) -> FaultConfig {
        self.lock_vendor().conditions().clone()
    }

    /// Applies `change` to the fault-injection settings. If the result is invalid, they stay unchanged.
    pub fn configure(&self, change: impl FnOnce(&mut FaultConfig)) -> Result<(), InvalidFaultConfig> {
        let mut conditions = self.get_conditions();
        change(&mut conditions);
        self.lock_vendor().set_conditions(conditions)
    }

    pub fn set_outage(&self, outage: bool) {
        self.lock_vendor().set_outage(outage);
    }

    /// Returns the ledger entries that match `filter`, oldest first.
    pub fn list_entries(&self, filter: &LedgerFilter) -> Vec<LedgerEntry> {
        let vendor = self.lock_vendor();
        vendor.ledger.list_entries(&vendor.records, filter)
    }

    /// Returns the ledger entries for `payment_method`, oldest first.
    pub fn entries(&self, payment_method: &str) -> Vec<LedgerEntry> {
        self.list_entries(&LedgerFilter { payment_method: Some(payment_method.to_owned()), ..LedgerFilter::default() })
    }

    pub fn get_totals(&self) -> Totals {
        self.lock_vendor().ledger.totals()
    }

    /// Returns the logged calls, oldest first, optionally filtered by `payment_method`.
    pub fn list_calls(&self, payment_method: Option<&str>) -> Vec<Call> {
        self.lock_vendor().calls.list_recent(payment_method)
    }

    pub fn get_call_counts(&self) -> CallCounts {
        self.lock_vendor().calls.counts()
    }

    /// Locks the vendor state and completes the records that are due, which makes a timer unnecessary.
    fn lock_vendor(&self) -> MutexGuard<'_, Vendor> {
        let mut vendor = self.vendor.lock().expect("the sandbox mutex is poisoned, so the ledger may be inconsistent");
        vendor.complete_due_records();
        vendor
    }
}
