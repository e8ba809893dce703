//! A vendor that implements only its declared capabilities. It checks no balance and executes every request with an
//! unknown or expired idempotency key, so every payonce bug is visible in its ledger.

use std::time::Duration;

use payonce::domain::{CallResult, Decline, Evidence, Money, OperationId, Purpose, Step, Timestamp};

/// A request as the vendor receives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub vendor: usize,
    pub operation: OperationId,
    pub purpose: Purpose,
    pub step: Step,
    pub key: String,
    /// The index of the ledger entry that the request refers to, if the vendor transaction id is known.
    pub entry: Option<usize>,
    pub money: Money,
    pub times_out_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VendorStatus {
    Prepared,
    Processing,
    /// Waiting for customer authentication.
    Redirected,
    /// Declined, but the customer can still retry with another card.
    RetryableDecline,
    Declined,
    Succeeded,
    /// Succeeded for less than the requested amount.
    PartiallySucceeded,
    /// Succeeded, then reported as failed. The vendor may reverse the failure.
    ProvisionallyFailed,
    /// The vendor has reversed a provisional failure.
    Recovered,
}

impl VendorStatus {
    /// Whether the transaction can still succeed without another call from the pipeline.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Processing | Self::Redirected | Self::RetryableDecline)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LedgerEntry {
    pub operation: OperationId,
    pub money: Money,
    pub vendor_status: VendorStatus,
    two_step: bool,
}

impl LedgerEntry {
    pub fn get_transferred_amount(&self) -> Option<i64> {
        match self.vendor_status {
            // After a provisional failure the amount counts as transferred, because the vendor may complete the
            // transfer.
            VendorStatus::Succeeded | VendorStatus::ProvisionallyFailed | VendorStatus::Recovered => {
                Some(self.money.amount)
            }
            VendorStatus::PartiallySucceeded => Some(self.money.amount / 2),
            _ => None,
        }
    }
}

/// The response stored under an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct IdempotencyRecord {
    key: String,
    created_at: Timestamp,
    entry: usize,
    vendor_status: VendorStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vendor {
    pub ledger: Vec<LedgerEntry>,
    key_window: Duration,
    idempotency_records: Vec<IdempotencyRecord>,
}

impl Vendor {
    pub fn new(key_window: Duration) -> Self {
        Self { ledger: Vec::new(), key_window, idempotency_records: Vec::new() }
    }

    /// Handles `request`. If it is executed, its ledger entry gets the status `result`.
    pub fn handle_request(&mut self, request: &Request, result: VendorStatus, now: Timestamp) -> CallResult {
        if request.purpose == Purpose::Lookup {
            return CallResult::new(self.lookup_entry(request));
        }
        if let Some(record) = self.find_record(&request.key).filter(|record| now <= self.get_expiry(record)) {
            return CallResult {
                replayed: true,
                ..CallResult::new(self.build_evidence(record.entry, record.vendor_status))
            };
        }
        let entry = match request.step {
            Step::Prepare => self.create_entry(request, VendorStatus::Prepared),
            Step::Execute => self.execute_request(request, result),
            Step::Void => self.void_entry(request.entry.expect("a void request has an entry index")),
        };
        let vendor_status = self.ledger[entry].vendor_status;
        self.idempotency_records.push(IdempotencyRecord {
            key: request.key.clone(),
            created_at: now,
            entry,
            vendor_status,
        });
        CallResult::new(self.build_evidence(entry, vendor_status))
    }

    /// Sets the status of an entry to `result`, after vendor processing or a customer action.
    pub fn complete_entry(&mut self, entry: usize, result: VendorStatus) {
        let entry = &mut self.ledger[entry];
        entry.vendor_status = match result {
            VendorStatus::Declined if entry.two_step => VendorStatus::RetryableDecline,
            _ => result,
        };
    }

    /// Builds the evidence that a response or webhook contains for entry `index` in the current or past
    /// `vendor_status`.
    pub fn build_evidence(&self, index: usize, vendor_status: VendorStatus) -> Evidence {
        let (entry, vendor_transaction_id) =
            (LedgerEntry { vendor_status, ..self.ledger[index].clone() }, index.to_string());
        match vendor_status {
            VendorStatus::Prepared => Evidence::Prepared { vendor_transaction_id },
            VendorStatus::Processing | VendorStatus::Redirected => Evidence::Processing {
                vendor_transaction_id: Some(vendor_transaction_id),
                redirect_url: (vendor_status == VendorStatus::Redirected).then(|| "https://bank.example".into()),
            },
            VendorStatus::RetryableDecline => Evidence::Refused { vendor_transaction_id, decline: Decline::default() },
            VendorStatus::Declined => {
                Evidence::Declined { vendor_transaction_id: Some(vendor_transaction_id), decline: Decline::default() }
            }
            VendorStatus::ProvisionallyFailed => Evidence::ProvisionalFailure { decline: Decline::default() },
            VendorStatus::Recovered => Evidence::Recovered { vendor_transaction_id, money: Some(entry.money) },
            VendorStatus::Succeeded | VendorStatus::PartiallySucceeded => Evidence::Succeeded {
                vendor_transaction_id,
                money: entry.get_transferred_amount().map(|amount| Money { amount, ..entry.money }),
            },
        }
    }

    /// Returns the last valid timestamp of each idempotency key.
    pub fn list_key_expiries(&self) -> impl Iterator<Item = Timestamp> {
        self.idempotency_records.iter().map(|record| self.get_expiry(record))
    }

    pub fn is_key_expired(&self, key: &str, now: Timestamp) -> bool {
        self.find_record(key).is_some_and(|record| now > self.get_expiry(record))
    }

    fn find_record(&self, key: &str) -> Option<&IdempotencyRecord> {
        self.idempotency_records.iter().rev().find(|record| record.key == key)
    }

    fn get_expiry(&self, record: &IdempotencyRecord) -> Timestamp {
        if self.key_window.is_zero() { Timestamp(0) } else { record.created_at + self.key_window }
    }

    fn lookup_entry(&self, request: &Request) -> Evidence {
        let is_executed = |index: &usize| {
            let entry = &self.ledger[*index];
            let matches_index = request.entry.is_none_or(|requested| requested == *index);
            matches_index && entry.operation == request.operation && entry.vendor_status != VendorStatus::Prepared
        };
        let found = (0..self.ledger.len()).find(is_executed);
        found.map_or(Evidence::NotFound, |index| self.build_evidence(index, self.ledger[index].vendor_status))
    }

    fn create_entry(&mut self, request: &Request, vendor_status: VendorStatus) -> usize {
        let two_step = request.step == Step::Prepare;
        self.ledger.push(LedgerEntry { operation: request.operation, money: request.money, vendor_status, two_step });
        self.ledger.len() - 1
    }

    fn execute_request(&mut self, request: &Request, result: VendorStatus) -> usize {
        match request.entry.map(|index| (index, self.ledger[index].vendor_status)) {
            Some((voided, VendorStatus::Declined)) => voided,
            Some((prepared, VendorStatus::Prepared)) => {
                self.complete_entry(prepared, result);
                prepared
            }
            _ => self.create_entry(request, result),
        }
    }

    fn void_entry(&mut self, index: usize) -> usize {
        let vendor_status = &mut self.ledger[index].vendor_status;
        if matches!(vendor_status, VendorStatus::Prepared | VendorStatus::Redirected | VendorStatus::RetryableDecline) {
            *vendor_status = VendorStatus::Declined;
        }
        index
    }
}
