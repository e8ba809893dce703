//! The ledger of executed operations. It rejects nothing: an invalid operation is recorded and flagged as a violation.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::records::{IdentifierIndex, Identifiers, OperationKind, Record, RecordIndex, Records, Status};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// The 1-based position in execution order.
    pub sequence: usize,
    pub id: String,
    pub kind: OperationKind,
    pub amount: u64,
    pub currency: String,
    pub key: String,
    pub operation_id: String,
    pub payment_method: String,
    pub reference: Option<String>,
    /// The id of the parent charge of a refund, capture or cancel.
    pub charge: Option<String>,
    pub violation: Option<Violation>,
}

/// The invariant that an entry violates. A correct client causes none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Violation {
    /// The ledger already has an entry with this `operation_id`.
    Duplicate,
    UnknownCharge,
    WrongCurrency,
    /// The charge's total refunds exceed its captured amount.
    ExcessRefund,
    /// The captured amount exceeds the authorized amount.
    ExcessCapture,
    /// A capture or cancel of a charge that is not an open authorization.
    NoOpenHold,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LedgerFilter {
    pub payment_method: Option<String>,
    pub operation_id: Option<String>,
    pub reference: Option<String>,
    /// The pagination cursor: only entries with a greater `sequence` match.
    #[serde(default)]
    pub starting_after: usize,
    pub limit: Option<usize>,
}

impl LedgerFilter {
    fn matches_identifiers(&self, identifiers: &Identifiers) -> bool {
        self.payment_method.as_ref().is_none_or(|expected| expected == identifiers.payment_method())
            && self.operation_id.as_ref().is_none_or(|expected| expected == identifiers.operation_id())
            && self.reference.as_ref().is_none_or(|expected| expected == identifiers.reference())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub count: u64,
    /// The sum in minor units, across all currencies.
    pub amount: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub charges: Sum,
    pub holds: Sum,
    pub refunds: Sum,
    pub captures: Sum,
    pub cancels: Sum,
    pub violations: u64,
}

/// The cumulative effect of refunds, captures and cancels on one charge.
#[derive(Default)]
struct Balance {
    captured: u64,
    refunded: u64,
    is_authorization_closed: bool,
}

pub(super) struct Ledger {
    entries: Vec<(RecordIndex, Option<Violation>)>,
    by_operation: IdentifierIndex,
    balances: HashMap<RecordIndex, Balance>,
    totals: Totals,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            by_operation: IdentifierIndex::new(Identifiers::operation_id),
            balances: HashMap::new(),
            totals: Totals::default(),
        }
    }

    pub fn add_entry(&mut self, records: &Records, index: RecordIndex) {
        let record = &records[index];
        let duplicate = self.by_operation.insert(records.as_slice(), index).map(|_| Violation::Duplicate);
        let violation = duplicate.or(self.apply_to_charge(records, record));
        self.entries.push((index, violation));
        self.totals.violations += u64::from(violation.is_some());
        let sum = match record.kind {
            OperationKind::Charge => &mut self.totals.charges,
            OperationKind::Authorization => &mut self.totals.holds,
            OperationKind::Refund => &mut self.totals.refunds,
            OperationKind::Capture => &mut self.totals.captures,
            OperationKind::Cancel => &mut self.totals.cancels,
        };
        sum.count += 1;
        sum.amount = sum.amount.saturating_add(record.amount);
    }

    fn apply_to_charge(&mut self, records: &Records, record: &Record) -> Option<Violation> {
        if record.kind.has_payment_method() {
            return None;
        }
        let Some(index) = record.charge else { return Some(Violation::UnknownCharge) };
        let charge = &records[index];
        let succeeded_amount =
            |kind| if charge.kind == kind && charge.status == Status::Succeeded { charge.amount } else { 0 };
        let balance = self.balances.entry(index).or_default();
        let violation = if record.kind == OperationKind::Refund {
            balance.refunded = balance.refunded.saturating_add(record.amount);
            (balance.refunded > balance.captured.saturating_add(succeeded_amount(OperationKind::Charge)))
                .then_some(Violation::ExcessRefund)
        } else {
            let was_closed = std::mem::replace(&mut balance.is_authorization_closed, true);
            if record.kind == OperationKind::Capture {
                balance.captured = balance.captured.saturating_add(record.amount);
            }
            if was_closed || succeeded_amount(OperationKind::Authorization) == 0 {
                Some(Violation::NoOpenHold)
            } else {
                (balance.captured > charge.amount).then_some(Violation::ExcessCapture)
            }
        };
        violation.or((!record.currency.eq_ignore_ascii_case(&charge.currency)).then_some(Violation::WrongCurrency))
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn list_entries(&self, records: &Records, filter: &LedgerFilter) -> Vec<LedgerEntry> {
        let remaining = self.entries.iter().enumerate().skip(filter.starting_after);
        remaining
            .filter(|(_, (index, _))| filter.matches_identifiers(&records[*index].identifiers))
            .take(filter.limit.unwrap_or(usize::MAX))
            .map(|(position, &(index, violation))| {
                let record = &records[index];
                LedgerEntry {
                    sequence: position + 1,
                    id: records.format_id(index),
                    kind: record.kind,
                    amount: record.amount,
                    currency: record.currency(),
                    key: record.identifiers.key().to_owned(),
                    operation_id: record.identifiers.operation_id().to_owned(),
                    payment_method: record.identifiers.payment_method().to_owned(),
                    reference: Some(record.identifiers.reference().to_owned()).filter(|text| !text.is_empty()),
                    charge: record.charge.map(|charge| records.format_id(charge)),
                    violation,
                }
            })
            .collect()
    }
}
