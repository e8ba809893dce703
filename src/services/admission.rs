//! Admission control: divides a replica's requests, waiters, response memory and database connections among its callers.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use governor::{DefaultDirectRateLimiter, Quota};
use serde::Deserialize;

use super::budget::{Budget, Permit, Share};
use super::{Error, Result};
use crate::domain::{Name, Operation};
use crate::pipeline::lock;
use crate::store::{ApiKey, ConnectionQuota, ConnectionQuotas, Role, Store};

/// A request or a waiter counts once more for each this many bytes that it holds.
const BYTES_PER_WEIGHT: usize = 8 * 1024;
/// The limit on large response bodies that clients have not read yet.
const MAX_RESPONSE_BYTES: usize = 48 * 1024 * 1024;

/// The settings in `[apps.NAME]`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppSettings {
    /// Requests per second, on each replica.
    pub rate_limit: Option<NonZeroU32>,
}

pub struct AdmissionSettings {
    pub max_requests: usize,
    pub max_waiters: usize,
    /// By app name, in lower case.
    pub apps: BTreeMap<String, AppSettings>,
}

/// The keys of one role and name are one caller. A vendor has no role.
type CallerId = (Option<Role>, Name);

struct Caller {
    requests: Arc<Share>,
    response_bytes: Arc<Share>,
    waiter_budget: Arc<Budget>,
    /// By vendor, so that the waiters of an unavailable vendor do not displace the caller's other waiters.
    waiters: Mutex<HashMap<Name, Arc<Share>>>,
    connections: ConnectionQuota,
    rate_limiter: Option<DefaultDirectRateLimiter>,
}

pub struct AdmissionService {
    requests: Arc<Budget>,
    waiters: Arc<Budget>,
    response_bytes: Arc<Budget>,
    connections: ConnectionQuotas,
    apps: BTreeMap<String, AppSettings>,
    callers: Mutex<HashMap<CallerId, Arc<Caller>>>,
}

impl AdmissionService {
    pub fn new(store: &Store, settings: AdmissionSettings) -> Self {
        Self {
            requests: Budget::new(settings.max_requests),
            waiters: Budget::new(settings.max_waiters),
            response_bytes: Budget::new(MAX_RESPONSE_BYTES),
            connections: store.database.quotas().clone(),
            apps: settings.apps,
            callers: Mutex::default(),
        }
    }

    /// Also activates the caller's connection quota for the current task.
    pub fn admit_key(&self, key: &ApiKey, body_bytes: usize) -> Result<Admission> {
        self.admit_caller((Some(key.role), key.name.clone()), body_bytes)
    }

    /// Like [`Self::admit_key`], for a webhook whose signature has been verified.
    pub fn admit_vendor(&self, vendor: &str, body_bytes: usize) -> Result<Admission> {
        self.admit_caller((None, vendor.into()), body_bytes)
    }

    fn admit_caller(&self, id: CallerId, body_bytes: usize) -> Result<Admission> {
        let caller = lock(&self.callers).entry(id).or_insert_with_key(|id| self.create_caller(id)).clone();
        if caller.rate_limiter.as_ref().is_some_and(|limiter| limiter.check().is_err()) {
            return Err(Error::RateLimited);
        }
        let permit = caller.requests.try_acquire(compute_weight(body_bytes)).ok_or(Error::Overloaded)?;
        caller.connections.activate();
        Ok(Admission(Arc::new((caller, Mutex::new(permit)))))
    }

    fn create_caller(&self, (role, name): &CallerId) -> Arc<Caller> {
        let app_settings = self.apps.get(&name.to_lowercase()).filter(|_| *role == Some(Role::App));
        let rate_limit = app_settings.and_then(|settings| settings.rate_limit);
        Arc::new(Caller {
            requests: self.requests.create_share(),
            response_bytes: self.response_bytes.create_share(),
            waiter_budget: self.waiters.clone(),
            waiters: Mutex::default(),
            connections: match role {
                None => self.connections.vendor_webhooks.clone(),
                Some(Role::Operator) => self.connections.operators.clone(),
                Some(Role::App | Role::Viewer) => self.connections.create_reader_quota(),
            },
            rate_limiter: rate_limit.map(|rate| DefaultDirectRateLimiter::direct(Quota::per_second(rate))),
        })
    }
}

/// The permit of one request in progress.
#[derive(Clone)]
pub struct Admission(Arc<(Arc<Caller>, Mutex<Permit>)>);

impl Admission {
    /// Exchanges the request's permit for a waiter's. Returns false if the caller has too many waiters.
    pub(super) fn try_start_waiting(&self, operation: &Operation) -> bool {
        let (caller, permit) = &*self.0;
        let metadata_bytes =
            operation.intent.request.metadata().iter().map(|(name, value)| name.len() + value.len()).sum();
        let (mut permit, mut waiters) = (lock(permit), lock(&caller.waiters));
        let share = waiters.entry(operation.vendor().clone()).or_insert_with(|| caller.waiter_budget.create_share());
        share.try_acquire(permit.weight.max(compute_weight(metadata_bytes))).map(|waiter| *permit = waiter).is_some()
    }

    pub fn reserve_response_bytes(&self, byte_count: usize) -> Result<Permit> {
        self.0.0.response_bytes.try_acquire(byte_count).ok_or(Error::Overloaded)
    }
}

fn compute_weight(byte_count: usize) -> usize {
    1 + byte_count / BYTES_PER_WEIGHT
}
