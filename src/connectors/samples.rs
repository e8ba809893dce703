//! Sample requests for `payonce check` and the unit tests.

use super::VendorRequest;
use super::vendor_request::{KeySource, PaymentView};
use crate::domain::{Kind, Metadata, Money, OperationId, PaymentRequest, Step, Timestamp};

const PAYMENT_ID: OperationId = OperationId(uuid::Builder::from_random_bytes([0x11; 16]).into_uuid());
const CHILD_OPERATION_ID: OperationId = OperationId(uuid::Builder::from_random_bytes([0x22; 16]).into_uuid());
static EMPTY_METADATA: Metadata = Metadata::new();

impl<'a> VendorRequest<'a> {
    /// Builds a payment that has not been sent.
    pub(super) fn build_sample_payment(vendor_name: &'a str, params: &'a PaymentRequest) -> Self {
        let options = Some(&params.vendor_options);
        Self {
            vendor_name,
            operation_id: PAYMENT_ID,
            kind: Kind::Payment,
            money: Money { amount: params.amount, currency: params.currency },
            is_partial: false,
            metadata: &params.metadata,
            reason: None,
            options,
            transaction_id: None,
            may_have_executed: false,
            step: Step::Prepare,
            key_source: KeySource::Sample,
            stored_digest: None,
            created_at: Timestamp(0),
            maybe_sent_since: None,
            payment: PaymentView {
                id: PAYMENT_ID,
                params,
                payment_method: &params.payment_method,
                customer: params.customer.as_deref(),
                options,
                transaction_id: None,
                may_have_executed: false,
                has_authorization: false,
            },
        }
    }

    /// Builds a capture, cancel or refund of this payment's full amount, as if the payment had succeeded with the
    /// transaction id `CHARGE_ID`.
    pub(super) fn build_sample_child(self, kind: Kind) -> Self {
        let payment =
            PaymentView { transaction_id: Some("CHARGE_ID"), has_authorization: kind != Kind::Refund, ..self.payment };
        Self {
            operation_id: CHILD_OPERATION_ID,
            kind,
            metadata: &EMPTY_METADATA,
            options: None,
            step: Step::Execute,
            payment,
            ..self
        }
    }

    /// Returns the request as it is after the vendor has assigned `transaction_id` to the operation.
    pub(super) fn with_transaction_id(mut self, transaction_id: &'a str) -> Self {
        (self.transaction_id, self.step) = (Some(transaction_id), Step::Execute);
        if self.is_payment() {
            self.payment.transaction_id = self.transaction_id;
        }
        self
    }
}
