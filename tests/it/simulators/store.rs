//! The payments and the ledger that all simulators share. A `Protocol` only converts to and from these types.

use anyhow::{Context, ensure};
use serde_json::Value;
use time::OffsetDateTime;

use super::{Decline, Transaction, TransactionKind};

/// The card issuer's decision on a call.
#[derive(Clone, Copy, PartialEq)]
pub enum IssuerDecision {
    Approve,
    Decline(Decline),
    Defer,
    Challenge,
}

impl IssuerDecision {
    /// Converts `Challenge` to a decline, because no customer is present to authenticate.
    pub fn for_off_session(self) -> Self {
        if self == Self::Challenge { Self::Decline(Decline::NeedsCustomer) } else { self }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum PaymentState {
    Created,
    Challenged,
    Processing,
    Authorized,
    Captured,
    Declined(Decline),
    Canceled,
}

/// The parameters of a payment that all vendors have in common.
#[derive(Clone)]
pub struct PaymentDetails {
    pub card: String,
    pub amount: i64,
    pub currency: String,
    pub capture: bool,
}

#[derive(Clone)]
pub struct Payment {
    pub id: String,
    pub details: PaymentDetails,
    pub state: PaymentState,
    pub captured: i64,
    pub params: Value,
    pub created: OffsetDateTime,
    pub is_listed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ModificationKind {
    Capture,
    Cancel,
    Refund,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ModificationState {
    Pending,
    Succeeded,
    Failed,
    /// Succeeded, then failed.
    Reversed,
}

#[derive(Clone)]
pub struct Modification {
    pub id: String,
    pub kind: ModificationKind,
    pub payment: String,
    pub amount: i64,
    pub state: ModificationState,
    pub params: Value,
    pub created: OffsetDateTime,
    pub is_listed: bool,
}

impl Modification {
    pub fn new(id: String, kind: ModificationKind, payment: &Payment, amount: i64, params: &Value) -> Self {
        let (payment, params, created) = (payment.id.clone(), params.clone(), OffsetDateTime::now_utc());
        Self { id, kind, payment, amount, state: ModificationState::Pending, params, created, is_listed: true }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ModificationError {
    InvalidState,
    InvalidAmount,
}

/// A state change that may produce webhooks, with a snapshot of the affected objects.
pub enum StateChange {
    Payment(Payment),
    Modification { payment: Payment, modification: Box<Modification>, is_new: bool },
}

#[derive(Default)]
pub struct PaymentStore {
    pub payments: Vec<Payment>,
    pub modifications: Vec<Modification>,
    pub ledger: Vec<Transaction>,
    pub changes: Vec<StateChange>,
    is_lagging: bool,
}

impl PaymentStore {
    pub fn find_payment(&self, id: &str) -> Option<&Payment> {
        self.payments.iter().find(|payment| payment.id == id)
    }

    /// Returns the payment with `id`. Panics if it does not exist.
    pub fn get_payment(&self, id: &str) -> &Payment {
        self.find_payment(id).expect("payments are never removed")
    }

    pub fn get_payment_mut(&mut self, id: &str) -> &mut Payment {
        self.payments.iter_mut().find(|payment| payment.id == id).expect("payments are never removed")
    }

    pub fn list_refunds(&self) -> impl DoubleEndedIterator<Item = &Modification> {
        self.modifications.iter().filter(|modification| modification.kind == ModificationKind::Refund)
    }

    pub fn get_refundable_amount(&self, payment: &Payment) -> i64 {
        let is_counted = |refund: &&Modification| {
            refund.payment == payment.id
                && matches!(refund.state, ModificationState::Pending | ModificationState::Succeeded)
        };
        payment.captured - self.list_refunds().filter(is_counted).map(|refund| refund.amount).sum::<i64>()
    }

    pub fn create_payment(&mut self, id: &str, details: PaymentDetails, params: &Value) {
        let payment = Payment {
            id: id.to_owned(),
            details,
            state: PaymentState::Created,
            captured: 0,
            params: params.clone(),
            created: OffsetDateTime::now_utc(),
            is_listed: !self.is_lagging,
        };
        self.changes.push(StateChange::Payment(payment.clone()));
        self.payments.push(payment);
    }

    pub fn authorize(&mut self, id: &str, decision: IssuerDecision) -> Payment {
        let payment = self.get_payment_mut(id);
        (payment.state, payment.captured) = match decision {
            IssuerDecision::Approve if payment.details.capture => (PaymentState::Captured, payment.details.amount),
            IssuerDecision::Approve => (PaymentState::Authorized, 0),
            IssuerDecision::Decline(decline) => (PaymentState::Declined(decline), 0),
            IssuerDecision::Defer => (PaymentState::Processing, 0),
            IssuerDecision::Challenge => (PaymentState::Challenged, 0),
        };
        let payment = payment.clone();
        if decision == IssuerDecision::Approve {
            let kind = if payment.details.capture { TransactionKind::Charge } else { TransactionKind::Authorization };
            self.record_transaction(kind, id, payment.details.amount);
        }
        self.changes.push(StateChange::Payment(payment.clone()));
        payment
    }

    pub fn find_modification_error(&self, modification: &Modification) -> Option<ModificationError> {
        let payment = self.get_payment(&modification.payment);
        let max_amount = match (modification.kind, payment.state) {
            (ModificationKind::Capture, PaymentState::Authorized) => payment.details.amount,
            (ModificationKind::Refund, PaymentState::Captured) => self.get_refundable_amount(payment),
            (
                ModificationKind::Cancel,
                PaymentState::Created | PaymentState::Challenged | PaymentState::Declined(_) | PaymentState::Authorized,
            ) => return None,
            _ => return Some(ModificationError::InvalidState),
        };
        (!(1..=max_amount).contains(&modification.amount)).then_some(ModificationError::InvalidAmount)
    }

    /// Records `modification`. It fails if `find_modification_error` returns an error.
    pub fn record_modification(&mut self, mut modification: Modification, decision: IssuerDecision) -> Modification {
        modification.is_listed = !self.is_lagging;
        self.apply_decision(&mut modification, decision);
        self.record_change(&modification, true);
        self.modifications.push(modification.clone());
        modification
    }

    pub fn complete_pending(&mut self, card: &str, succeed: bool) -> anyhow::Result<()> {
        let to_decision = |decline| if succeed { IssuerDecision::Approve } else { IssuerDecision::Decline(decline) };
        let initial_change_count = self.changes.len();
        for payment in self.payments.clone().iter().filter(|payment| payment.details.card == card) {
            let decline = match payment.state {
                PaymentState::Processing => Decline::Soft,
                PaymentState::Challenged => Decline::NeedsCustomer,
                _ => continue,
            };
            self.authorize(&payment.id, to_decision(decline));
        }
        while let Some(index) = self.find_modification_indexes(card, ModificationState::Pending).first().copied() {
            // Removed during validation, so that a refund is not checked against its own reservation.
            let mut modification = self.modifications.remove(index);
            self.apply_decision(&mut modification, to_decision(Decline::Soft));
            self.record_change(&modification, false);
            self.modifications.insert(index, modification);
        }
        ensure!(self.changes.len() > initial_change_count, "card {card} has no pending payment or modification");
        Ok(())
    }

    pub fn reverse_latest(&mut self, card: &str, kinds: &[ModificationKind]) -> anyhow::Result<()> {
        let index = (self.find_modification_indexes(card, ModificationState::Succeeded).into_iter())
            .rfind(|&index| kinds.contains(&self.modifications[index].kind))
            .with_context(|| format!("card {card} has no successful modification that this vendor can reverse"))?;
        self.modifications[index].state = ModificationState::Reversed;
        let modification = self.modifications[index].clone();
        let kind = if modification.kind == ModificationKind::Capture {
            self.get_payment_mut(&modification.payment).captured = 0;
            TransactionKind::CaptureReversal
        } else {
            TransactionKind::RefundReversal
        };
        self.record_transaction(kind, &modification.payment, modification.amount);
        self.record_change(&modification, false);
        Ok(())
    }

    pub fn set_lookup_lag(&mut self, is_lagging: bool) {
        self.is_lagging = is_lagging;
        if !is_lagging {
            self.payments.iter_mut().for_each(|payment| payment.is_listed = true);
            self.modifications.iter_mut().for_each(|modification| modification.is_listed = true);
        }
    }

    fn find_modification_indexes(&self, card: &str, state: ModificationState) -> Vec<usize> {
        let is_match = |candidate: &Modification| {
            candidate.state == state && self.get_payment(&candidate.payment).details.card == card
        };
        (0..self.modifications.len()).filter(|&index| is_match(&self.modifications[index])).collect()
    }

    fn apply_decision(&mut self, modification: &mut Modification, decision: IssuerDecision) {
        modification.state = match (self.find_modification_error(modification), decision) {
            (None, IssuerDecision::Approve) => ModificationState::Succeeded,
            (None, IssuerDecision::Defer) => ModificationState::Pending,
            _ => ModificationState::Failed,
        };
        if modification.state != ModificationState::Succeeded {
            return;
        }
        let payment = self.get_payment_mut(&modification.payment);
        let transaction_kind = match modification.kind {
            ModificationKind::Capture => {
                (payment.state, payment.captured) = (PaymentState::Captured, modification.amount);
                Some(TransactionKind::Capture)
            }
            ModificationKind::Cancel => {
                let previous_state = std::mem::replace(&mut payment.state, PaymentState::Canceled);
                (previous_state == PaymentState::Authorized).then_some(TransactionKind::Release)
            }
            ModificationKind::Refund => Some(TransactionKind::Refund),
        };
        if let Some(kind) = transaction_kind {
            self.record_transaction(kind, &modification.payment, modification.amount);
        }
    }

    fn record_change(&mut self, modification: &Modification, is_new: bool) {
        let payment = self.get_payment(&modification.payment).clone();
        self.changes.push(StateChange::Modification { payment, modification: Box::new(modification.clone()), is_new });
    }

    fn record_transaction(&mut self, kind: TransactionKind, payment: &str, amount: i64) {
        let PaymentDetails { card, currency, .. } = self.get_payment(payment).details.clone();
        self.ledger.push(Transaction { kind, payment: payment.to_owned(), card, amount, currency });
    }
}
