//! The vendor's state and request processing, independent of HTTP.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use http::StatusCode;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::calls::CallLog;
use super::ledger::Ledger;
use super::records::{FinalStatus, Identifiers, OperationKind, Record, RecordIndex, Records, Status};
use super::step::{Effect, Fault, Reply, Step};
use super::{FaultConfig, InvalidFaultConfig, Options};

/// A parsed and validated POST.
#[derive(Clone)]
pub(super) struct OperationRequest {
    pub kind: OperationKind,
    pub key: String,
    pub body: String,
    pub operation_id: String,
    pub amount: u64,
    pub currency: [u8; 3],
    /// The payment method of a charge or authorization; for the other kinds, the id of the parent charge.
    pub target: String,
    pub reference: Option<String>,
    pub return_url: Option<String>,
}

/// The protocol's result object.
#[derive(Serialize)]
pub(super) struct Outcome {
    pub id: String,
    status: &'static str,
    amount: u64,
    currency: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decline_code: Option<&'static str>,
    #[serde(skip)]
    pub requires_authentication: bool,
}

/// An HTTP status and an error code.
pub(super) type ProtocolError = (StatusCode, &'static str);

/// Describes the response to a POST.
pub(super) struct ResponsePlan {
    /// `None` if the step executes nothing now.
    pub result: Option<Result<Outcome, ProtocolError>>,
    pub reply: Option<Reply>,
    /// The token that a `hold` or `late` step waits on.
    pub release: Option<CancellationToken>,
    /// The record whose idempotency key stays locked until [`Vendor::release_key`].
    pub locked_record: Option<RecordIndex>,
}

/// The calls for one payment method that are blocked until [`Vendor::release_calls`].
#[derive(Default)]
struct BlockedCalls {
    call_count: usize,
    release: CancellationToken,
    late_requests: Vec<OperationRequest>,
}

pub(super) struct Vendor {
    pub records: Records,
    pub ledger: Ledger,
    pub calls: CallLog,
    options: Options,
    conditions: FaultConfig,
    rng: StdRng,
    hasher: RandomState,
    scripts: HashMap<String, VecDeque<Step>>,
    blocked: HashMap<String, BlockedCalls>,
    /// Hashes of the idempotency keys for which the test token's transient fault was already injected.
    faulted_key_hashes: HashSet<u64>,
    locked_records: HashSet<RecordIndex>,
    processing: BTreeSet<RecordIndex>,
    /// Records that succeed after `processing_time`, oldest first.
    auto_completing: VecDeque<RecordIndex>,
    return_urls: HashMap<RecordIndex, String>,
}

impl Vendor {
    pub fn new(options: Options) -> Self {
        let conditions = FaultConfig::default();
        Self {
            records: Records::new(),
            ledger: Ledger::new(),
            calls: CallLog::new(options.call_log_size),
            options,
            rng: StdRng::seed_from_u64(conditions.seed),
            conditions,
            hasher: RandomState::new(),
            scripts: HashMap::new(),
            blocked: HashMap::new(),
            faulted_key_hashes: HashSet::new(),
            locked_records: HashSet::new(),
            processing: BTreeSet::new(),
            auto_completing: VecDeque::new(),
            return_urls: HashMap::new(),
        }
    }

    pub fn conditions(&self) -> &FaultConfig {
        &self.conditions
    }

    pub fn set_conditions(&mut self, conditions: FaultConfig) -> Result<(), InvalidFaultConfig> {
        conditions.validate()?;
        if conditions.seed != self.conditions.seed {
            self.rng = StdRng::seed_from_u64(conditions.seed);
        }
        self.conditions = conditions;
        Ok(())
    }

    pub fn set_outage(&mut self, outage: bool) {
        self.conditions.outage = outage;
    }

    pub fn set_script(&mut self, payment_method: &str, steps: VecDeque<Step>) {
        self.scripts.insert(payment_method.to_owned(), steps);
    }

    pub fn receive_request(&mut self, request: &OperationRequest) -> ResponsePlan {
        let payment_method = self.resolve_payment_method(request).to_owned();
        let step = self.select_step(request, &payment_method);
        self.calls.record_call(&request.key, &payment_method, Some((request.kind, step, &request.body)));
        let mut plan = ResponsePlan { result: None, reply: step.reply, release: None, locked_record: None };
        if let Some(effect) = step.effect.filter(|&effect| effect != Effect::Late) {
            let execution = self.find_replay(request).unwrap_or_else(|| {
                let index = self.execute_request(request, effect)?;
                self.locked_records.insert(index);
                plan.locked_record = Some(index);
                Ok(index)
            });
            plan.result = Some(execution.map(|index| self.build_outcome(index)));
        }
        let is_late = step.effect == Some(Effect::Late);
        if is_late || step.reply == Some(Reply::Fault(Fault::AwaitRelease)) {
            let blocked = self.blocked.entry(payment_method).or_default();
            blocked.call_count += 1;
            blocked.late_requests.extend(is_late.then(|| request.clone()));
            plan.release = Some(blocked.release.clone());
        }
        plan
    }

    pub fn release_key(&mut self, index: RecordIndex) {
        self.locked_records.remove(&index);
    }

    pub fn look_up_key(&mut self, key: &str) -> Result<Outcome, ProtocolError> {
        let index = self.records.find_by_key(key);
        self.calls.record_call(key, index.map_or("", |index| self.records[index].identifiers.payment_method()), None);
        if self.conditions.outage {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "service_unavailable"));
        }
        if let Some(status) = self.conditions.lookup_status.and_then(|code| StatusCode::from_u16(code).ok()) {
            return Err((status, "lookup_failed"));
        }
        index
            .filter(|&index| self.records[index].executed_at.elapsed() >= self.conditions.lookup_lag)
            .map(|index| self.build_outcome(index))
            .ok_or((StatusCode::NOT_FOUND, "not_found"))
    }

    pub fn release_calls(&mut self, payment_method: &str) -> usize {
        let blocked = self.blocked.remove(payment_method).unwrap_or_default();
        for request in &blocked.late_requests {
            if self.find_replay(request).is_none() {
                // The error is ignored because no client receives this result.
                self.execute_request(request, Effect::Ok).ok();
            }
        }
        blocked.release.cancel();
        blocked.call_count
    }

    pub fn finish_processing(&mut self, payment_method: &str, final_status: FinalStatus) -> usize {
        let has_same_method = |index: &RecordIndex| self.records[*index].identifiers.payment_method() == payment_method;
        let indexes: Vec<_> = self.processing.iter().copied().filter(has_same_method).collect();
        indexes.iter().for_each(|&index| self.finish_record(index, final_status));
        indexes.len()
    }

    /// Handles the customer's visit to a `redirect_url`. Returns the charge's `return_url`.
    pub fn authenticate(&mut self, id: &str, final_status: FinalStatus) -> Option<String> {
        let index = self.records.find_by_id(id)?;
        let return_url = self.return_urls.get(&index)?.clone();
        self.finish_record(index, final_status);
        Some(return_url)
    }

    /// Completes the records in `auto_completing` whose `processing_time` has elapsed.
    pub fn complete_due_records(&mut self) {
        while let Some(&index) = self.auto_completing.front()
            && self.records[index].executed_at.elapsed() >= self.options.processing_time
        {
            self.auto_completing.pop_front();
            self.finish_record(index, FinalStatus::Succeeded);
        }
    }

    fn find_parent_charge(&self, request: &OperationRequest) -> Option<RecordIndex> {
        self.records.find_by_id(&request.target).filter(|_| !request.kind.has_payment_method())
    }

    fn resolve_payment_method<'a>(&'a self, request: &'a OperationRequest) -> &'a str {
        if request.kind.has_payment_method() {
            return &request.target;
        }
        self.find_parent_charge(request).map_or("", |charge| self.records[charge].identifiers.payment_method())
    }

    fn select_step(&mut self, request: &OperationRequest, payment_method: &str) -> Step {
        if self.conditions.outage {
            return Step::OUTAGE;
        }
        let scripted = self.scripts.get_mut(payment_method).and_then(VecDeque::pop_front);
        scripted
            .or_else(|| {
                Step::from_token(payment_method, request.kind).filter(|step| {
                    !step.is_transient() || self.faulted_key_hashes.insert(self.hasher.hash_one(&request.key))
                })
            })
            .or_else(|| self.conditions.select_fault(self.rng.random()))
            .unwrap_or(Step::OK)
    }

    fn compute_digest(&self, request: &OperationRequest) -> u64 {
        self.hasher.hash_one((request.kind as u8, &request.body))
    }

    /// Returns the stored record, or a conflict, if the request's idempotency key is within `key_window`.
    fn find_replay(&self, request: &OperationRequest) -> Option<Result<RecordIndex, ProtocolError>> {
        let index = self.records.find_by_key(&request.key)?;
        let record = &self.records[index];
        if record.executed_at.elapsed() >= self.options.key_window {
            None
        } else if record.digest != self.compute_digest(request) {
            Some(Err((StatusCode::CONFLICT, "key_reused")))
        } else if self.locked_records.contains(&index) {
            Some(Err((StatusCode::CONFLICT, "key_in_use")))
        } else {
            Some(Ok(index))
        }
    }

    fn execute_request(&mut self, request: &OperationRequest, effect: Effect) -> Result<RecordIndex, ProtocolError> {
        if self.records.is_full() {
            return Err((StatusCode::INSUFFICIENT_STORAGE, "ledger_full"));
        }
        let status = match effect {
            Effect::Ok | Effect::Short | Effect::Late => Status::Succeeded,
            Effect::Decline => Status::Declined,
            Effect::Redirect if request.return_url.is_none() => Status::Unauthenticated,
            Effect::Processing | Effect::Clearing | Effect::Redirect => Status::Processing,
        };
        let charge = self.find_parent_charge(request);
        let inherited = charge.map(|charge| self.records[charge].identifiers.reference());
        let reference = request.reference.as_deref().or(inherited).unwrap_or_default();
        let index = self.records.add_record(Record {
            identifiers: Identifiers::new(
                &request.key,
                &request.operation_id,
                self.resolve_payment_method(request),
                reference,
            ),
            executed_at: Instant::now(),
            digest: self.compute_digest(request),
            amount: request.amount - u64::from(effect == Effect::Short),
            currency: request.currency,
            kind: request.kind,
            status,
            charge,
        });
        match status {
            Status::Succeeded => self.ledger.add_entry(&self.records, index),
            Status::Processing => _ = self.processing.insert(index),
            Status::Declined | Status::Unauthenticated => {}
        }
        match (effect, &request.return_url) {
            (Effect::Clearing, _) => self.auto_completing.push_back(index),
            (Effect::Redirect, Some(url)) => _ = self.return_urls.insert(index, url.clone()),
            _ => {}
        }
        Ok(index)
    }

    fn finish_record(&mut self, index: RecordIndex, final_status: FinalStatus) {
        if !self.processing.remove(&index) {
            return;
        }
        match final_status {
            FinalStatus::Declined => self.records[index].status = Status::Declined,
            FinalStatus::Succeeded => {
                self.records[index].status = Status::Succeeded;
                self.ledger.add_entry(&self.records, index);
            }
        }
    }

    fn build_outcome(&self, index: RecordIndex) -> Outcome {
        let record = &self.records[index];
        let (status, decline_code) = match record.status {
            Status::Succeeded => ("succeeded", None),
            Status::Processing => ("processing", None),
            Status::Declined => ("declined", Some("insufficient_funds")),
            Status::Unauthenticated => ("declined", Some("authentication_required")),
        };
        Outcome {
            id: self.records.format_id(index),
            status,
            amount: record.amount,
            currency: record.currency(),
            decline_code,
            requires_authentication: record.status == Status::Processing && self.return_urls.contains_key(&index),
        }
    }
}
