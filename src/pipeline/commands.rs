//! The changes that can be made to a payment aggregate. A command is rerun on a reloaded copy after a version conflict.

use std::sync::Arc;
use std::time::Duration;

use super::{ClusterState, Error, Result, VendorRegistry, VendorRuntime};
use crate::connectors::{PreparedRequest, VendorRequest};
use crate::domain::{
    Call, CallResult, ChildRequest, Effects, Evidence, Input, Jitter, Kind, Name, NotSentReason, Origin,
    PaymentAggregate, Purpose, RetryPolicy, TransitionContext, TransitionError, VendorCapabilities,
};
use crate::store::{Database, VendorWebhook};

/// Used for a vendor that was removed from the settings. Nothing is sent under them.
const REMOVED_VENDOR_CAPABILITIES: VendorCapabilities = VendorCapabilities {
    key_window: Duration::MAX,
    lookup: true,
    two_step: false,
    timeout: Duration::from_secs(20),
    max_processing: Duration::from_hours(72),
    authorization_window: Duration::from_hours(7 * 24),
    is_authorization_window_configured: false,
    redirect_window: Duration::from_hours(1),
};

pub enum Command {
    Apply(Input),
    /// Leases the call that is due.
    Lease(LeaseRequest),
    /// Records the result of a call, and optionally leases the next one.
    EndCall(Call, CallResult, Option<LeaseRequest>),
    /// Ends the call with this token as not sent, in case its lease was committed without an acknowledgement.
    ReleaseLease {
        lease_token: u32,
    },
    SweepDeadline,
    /// Only applies a pending restore, which every command does first.
    ApplyRestore,
    ApplyWebhook(Box<VendorWebhook>),
    CreateChild(Box<NewChild>, Option<LeaseRequest>),
}

impl Command {
    /// Removes the request for a lease, and keeps the rest of the command.
    pub(super) fn remove_lease(&mut self) {
        match self {
            Self::Lease(_) => *self = Self::ApplyRestore,
            Self::EndCall(_, _, lease) | Self::CreateChild(_, lease) => *lease = None,
            _ => {}
        }
    }
}

pub struct NewChild {
    pub origin: Origin,
    pub kind: Kind,
    pub request: ChildRequest,
    /// Set by a bulk cancel, which must not release an authorization.
    pub only_if_unsent: bool,
}

/// Requests the lease of a call to `vendor`.
#[derive(Clone)]
pub struct LeaseRequest {
    pub vendor: Name,
    /// Random. Identifies the leased call to its worker.
    pub lease_token: u32,
    /// Leases a lookup even if a send is due.
    pub lookup_first: bool,
}

pub struct CommandResult {
    pub aggregate: PaymentAggregate,
    pub has_changed: bool,
    /// The request whose digest was checked when a send was leased.
    pub(super) request: Option<PreparedRequest>,
}

/// Runs commands in memory. It supplies the domain with the time, the settings and the vendor's capabilities.
pub struct CommandExecutor {
    database: Database,
    vendors: Arc<VendorRegistry>,
    cluster: Arc<ClusterState>,
    retry_policy: RetryPolicy,
}

impl CommandExecutor {
    pub fn new(
        database: Database,
        vendors: Arc<VendorRegistry>,
        cluster: Arc<ClusterState>,
        retry_policy: RetryPolicy,
    ) -> Self {
        Self { database, vendors, cluster, retry_policy }
    }

    pub fn build_context(&self, aggregate: &PaymentAggregate) -> TransitionContext {
        let capabilities = match self.vendors.get(aggregate.operation().vendor()) {
            Some(vendor) => vendor.connector.get_capabilities(&VendorRequest::from(aggregate)),
            None => REMOVED_VENDOR_CAPABILITIES,
        };
        // It matters only after a restore, so other payments do not take the lock.
        let fallbacks_checked = aggregate.payment.maybe_sent_since().is_some()
            && self.cluster.read_snapshot(|cluster| cluster.fallbacks_checked);
        let (now, jitter) = (self.database.now(), Jitter(rand::random()));
        TransitionContext { capabilities, policy: self.retry_policy, now, jitter, fallbacks_checked }
    }

    /// Returns `None` if no replica has `name` in its settings. Fails with a retryable error if only other replicas do,
    /// as during a rolling deployment.
    pub fn find_vendor(&self, name: &Name) -> Result<Option<&VendorRuntime>> {
        match self.vendors.get(name) {
            None if self.cluster.read_snapshot(|cluster| cluster.has_vendor(name)) => {
                Err(Error::VendorNotLoaded(name.clone()))
            }
            vendor => Ok(vendor.map(Arc::as_ref)),
        }
    }

    /// Returns the prepared request if `command` leased a send.
    pub(super) fn execute_command(
        &self,
        command: &Command,
        aggregate: &mut PaymentAggregate,
        effects: &mut Effects,
    ) -> Result<Option<PreparedRequest>> {
        self.apply_pending_restore(aggregate, effects)?;
        match command {
            Command::Lease(_) | Command::ApplyRestore => {}
            Command::Apply(input) => self.apply_input(input, aggregate, effects)?,
            Command::EndCall(call, result, _) => {
                self.apply_input(&Input::CallEnded(*call, result.clone()), aggregate, effects)?
            }
            Command::ReleaseLease { lease_token } => {
                if let Some(call) = aggregate.operation().call().filter(|call| call.lease_token == *lease_token) {
                    let result = build_aborted_result("The commit of the lease was not acknowledged.");
                    self.apply_input(&Input::CallEnded(call, result), aggregate, effects)?;
                }
            }
            Command::SweepDeadline => self.sweep_deadline(aggregate, effects)?,
            Command::ApplyWebhook(webhook) => {
                let input = match webhook.report.clone() {
                    Some(result) if webhook.vendor == *aggregate.operation().vendor() => Input::Webhook(result),
                    Some(result) => Input::OtherVendorWebhook(webhook.vendor.clone(), result),
                    None => Input::Notice(webhook.summary.clone()),
                };
                self.apply_input(&input, aggregate, effects)?;
            }
            // The child exists, so this is a replay.
            Command::CreateChild(..) if aggregate.child.is_some() => return Ok(None),
            Command::CreateChild(child, _) => self.create_child(child, aggregate, effects)?,
        }
        match command {
            Command::Lease(lease) | Command::EndCall(_, _, Some(lease)) | Command::CreateChild(_, Some(lease)) => {
                self.lease_call(lease, aggregate, effects)
            }
            _ => Ok(None),
        }
    }

    fn apply_input(&self, input: &Input, aggregate: &mut PaymentAggregate, effects: &mut Effects) -> Result<()> {
        Ok(aggregate.apply(input, self.build_context(aggregate), effects)?)
    }

    /// Marks the operation as possibly sent if it has been open since before the last restore. Every command starts
    /// with this, so safety does not depend on the progress of the recovery job.
    fn apply_pending_restore(&self, aggregate: &mut PaymentAggregate, effects: &mut Effects) -> Result<()> {
        let (operation, restore_id) = (aggregate.operation(), self.cluster.restore_id());
        if operation.restore_id() == restore_id || operation.execution_status().is_final() {
            return Ok(());
        }
        // Whether a vendor can look an operation up may depend on whether it may have executed.
        let context = self.build_context(&aggregate.with_possible_execution());
        Ok(aggregate.apply(&Input::Restored { restore_id }, context, effects)?)
    }

    /// Leases the call that is due, if it goes to the vendor of `lease`.
    pub(super) fn lease_call(
        &self,
        lease: &LeaseRequest,
        aggregate: &mut PaymentAggregate,
        effects: &mut Effects,
    ) -> Result<Option<PreparedRequest>> {
        let operation = aggregate.operation();
        let next_call = operation.next_call().filter(|_| *operation.vendor() == lease.vendor);
        let (Some(next_call), Some(vendor)) = (next_call, self.vendors.get(&lease.vendor)) else { return Ok(None) };
        let request = (next_call.purpose == Purpose::Send)
            .then(|| vendor.connector.prepare_request(&VendorRequest::from(&*aggregate)));
        let digest = request.as_ref().map_or(0, PreparedRequest::digest);
        let input = Input::Start { lease_token: lease.lease_token, digest, lookup_first: lease.lookup_first };
        self.apply_input(&input, aggregate, effects)?;
        Ok(request)
    }

    fn sweep_deadline(&self, aggregate: &mut PaymentAggregate, effects: &mut Effects) -> Result<()> {
        let Some(cancel) = aggregate.create_expiry_cancel(self.database.now(), self.cluster.restore_id()) else {
            return self.apply_input(&Input::Deadline, aggregate, effects);
        };
        *aggregate = cancel;
        Ok(aggregate.schedule_first_call(self.build_context(aggregate), effects)?)
    }

    fn create_child(&self, child: &NewChild, aggregate: &mut PaymentAggregate, effects: &mut Effects) -> Result<()> {
        let needs_vendor = !aggregate.payment.is_unsent();
        if needs_vendor && child.only_if_unsent {
            return Err(TransitionError::InvalidState("The payment has been sent.").into());
        }
        *aggregate = aggregate.create_child(&child.origin, child.kind, child.request.clone(), self.database.now())?;
        if needs_vendor {
            let vendor = self.find_vendor(aggregate.operation().vendor())?;
            let vendor =
                vendor.ok_or(TransitionError::InvalidState("The payment's vendor is no longer configured."))?;
            vendor.connector.validate(&VendorRequest::from(&*aggregate))?;
        }
        aggregate.schedule_first_call(self.build_context(aggregate), effects)?;
        // The request may have been received before the restore was detected.
        self.apply_pending_restore(aggregate, effects)
    }
}

/// The result of a leased call that payonce did not make.
pub(super) fn build_aborted_result(detail: &str) -> CallResult {
    CallResult::with_detail(Evidence::NotSent(NotSentReason::Aborted), detail)
}
