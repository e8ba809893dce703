//! Literal ids and vendor keys. A change to any of them makes an upgraded installation charge twice or lose an
//! exception, so never update an expected value. `tests/it/upgrade.rs` pins the ids of automatic and bulk cancels.

use super::{CAPABILITIES, OperationFixture};
use crate::domain::{ExceptionId, IdGenerator, Kind, OperationId, Reason, Step};

fn derive_id(kind: Kind, payment_id: Option<OperationId>) -> OperationId {
    IdGenerator::new(b"secret").derive_id("shop", kind, payment_id, "order-1")
}

#[test]
fn operation_ids_are_stable() {
    let payment_id = derive_id(Kind::Payment, None);
    assert_eq!(payment_id.to_public_id(Kind::Payment), "pay_358f28f20b8544879193bcbffd3a18d9");
    for (kind, expected) in [
        (Kind::Capture, "cap_5d082fe1512645d2b06f07ae779f7044"),
        (Kind::Cancel, "can_c7530dbaf0ae4249bad6d10c1a14225b"),
        (Kind::Refund, "ref_9fd2a785d6284efe921d33c268da109c"),
    ] {
        assert_eq!(derive_id(kind, Some(payment_id)).to_public_id(kind), expected);
    }
}

#[test]
fn exception_ids_are_stable() {
    let (payment_id, version) = (derive_id(Kind::Payment, None), 2);
    for (reason, expected) in [
        (Reason::RetriesExhausted, "exc_f958594cafee47d2a7544c7137b0b99b"),
        (Reason::ResendUnsafe, "exc_b17eb7e8aa4d4553abc3a5dc78adffce"),
        (Reason::Expired, "exc_c9916d4cc9fb4fb5a09c7840d577caa8"),
        (Reason::ProcessingTooLong, "exc_4f42e97608d949baa8b5ffe7c5c88b6b"),
        (Reason::VendorChanged, "exc_49ad102c608f4bcf9c6f342f4fdbe1a0"),
        (Reason::Rejected, "exc_929fde995e73469685fa6e679bd21a7d"),
        (Reason::Declined, "exc_0f7cfddde0bf4b82bbfbc03567704bb5"),
        (Reason::AuthorizationNotReleased, "exc_abbca534ace74e6e9b7879b2b0cc3ae0"),
        (Reason::Mismatch, "exc_1ea3a91018da42268c76bbe1d6d2463f"),
        (Reason::Contradiction, "exc_f4fb7bac789146d783737c70e2014379"),
    ] {
        assert_eq!(ExceptionId(payment_id.derive_uuid(reason.into(), version)).to_string(), expected);
    }
}

#[test]
fn vendor_keys_are_stable() {
    for (step, expected) in [
        (Step::Execute, "00000000-0000-0000-0000-000000000001"),
        (Step::Prepare, "00000000-0000-0000-0000-000000000001-prepare"),
        (Step::Void, "00000000-0000-0000-0000-000000000001-void"),
    ] {
        assert_eq!(OperationFixture::new(CAPABILITIES).get_operation().vendor_key(step), expected);
    }
}
