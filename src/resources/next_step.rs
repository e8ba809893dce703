//! The operator instructions in an exception's `next_step` field.

use crate::domain::{self, Kind, Reason, Status, Step};

/// Returns the recommended operator action for an open exception.
pub fn get_next_step(exception: &domain::Exception, operation: &domain::Operation) -> &'static str {
    let is_cancel = operation.intent.kind == Kind::Cancel;
    let is_second_transaction = exception.vendor_transaction.as_ref().is_some_and(|transaction| {
        transaction.vendor != *operation.vendor() || operation.vendor_transaction_id() != Some(&transaction.id)
    });
    match exception.reason {
        Reason::VendorChanged => {
            "The vendor's settings have changed since this was accepted. Restore them and retry, or look in the \
             vendor's dashboard and resolve it."
        }
        _ if operation.is_unsent() => "No money has moved. Retry to send it, or resolve it as failed.",
        Reason::RetriesExhausted | Reason::ResendUnsafe | Reason::Expired if operation.step() == Step::Void => {
            "The vendor has not confirmed that this payment is canceled. Cancel it in the vendor's dashboard, then \
             recheck."
        }
        Reason::RetriesExhausted | Reason::ResendUnsafe | Reason::Expired | Reason::Rejected
            if is_cancel && !operation.execution_status().is_final() =>
        {
            "Look at the authorization in the vendor's dashboard. Resolve this cancel as succeeded only if it was \
             released, and as failed if it is still open or was captured."
        }
        Reason::RetriesExhausted => {
            "Find the vendor key in the vendor's dashboard and resolve it, or retry while that is safe."
        }
        Reason::ResendUnsafe | Reason::Expired if operation.vendors().count() > 1 => {
            "Do not send it again. Find the vendor key in the dashboard of each of the payment's vendors, then \
             resolve it."
        }
        Reason::ResendUnsafe | Reason::Expired => {
            "Do not send it again. Find the vendor key in the vendor's dashboard, then resolve it."
        }
        Reason::ProcessingTooLong => {
            "The vendor is still processing it. Do not repeat it. Ask the vendor, and resolve it only once the vendor \
             has a final result."
        }
        Reason::Rejected if !operation.execution_status().is_final() => {
            "A retry was rejected, but an earlier call may have moved money. Look in the vendor's dashboard, then resolve it."
        }
        Reason::Rejected => {
            "The vendor found the request invalid, and it moved no money. Tell the app's owner, then dismiss it."
        }
        Reason::Declined => "The vendor declined it, and it moved no money. Review it, then dismiss it.",
        Reason::AuthorizationNotReleased => {
            "The vendor refused to cancel the expired authorization. Look at it in the vendor's dashboard. If it was \
             captured, the customer has paid: add a note, and do not resolve this cancel as succeeded. Otherwise \
             release it there, then resolve this cancel as succeeded with `override_vendor`."
        }
        Reason::Mismatch if is_cancel => {
            "The vendor did not release the authorized amount, and may have captured it. If its dashboard shows a \
             capture, resolve this cancel as failed, and have the app capture that amount to record it. Resolve it as \
             succeeded, with `override_vendor`, only if the customer was not charged."
        }
        Reason::Mismatch if operation.partial_amount().is_some() => {
            "The vendor moved less than was requested. Resolve it as succeeded to record `vendor_amount`, or reverse it \
             in the vendor's dashboard and resolve it as failed with `override_vendor`."
        }
        Reason::Mismatch => {
            "The vendor moved more than was requested, or another currency. Resolving it as succeeded records only the \
             requested amount, so first correct the difference in the vendor's dashboard. Or reverse all of it there, \
             and resolve it as failed with `override_vendor`."
        }
        Reason::Contradiction if is_second_transaction && operation.execution_status() == Status::Succeeded => {
            "A second transaction, listed in the attempt log, moved money for this operation. Reverse that one in its \
             vendor's dashboard, then dismiss this."
        }
        Reason::Contradiction if !operation.execution_status().is_final() => {
            "The reports in the attempt log conflict. Check the dashboard of each vendor there, reverse any second \
             transaction, then resolve it."
        }
        Reason::Contradiction => {
            "The vendor's latest report contradicts our record. Check its dashboard, then resolve it to correct the \
             status, or dismiss it if the record is right."
        }
        Reason::ProvisionalFailure => {
            "The vendor usually repairs this failure itself within 10 days, so do not charge or refund again. If it \
             does, this resolves itself or can be resolved as succeeded. Resolve it as failed, with `override_vendor`, \
             only once the vendor confirms that it will not retry."
        }
    }
}
