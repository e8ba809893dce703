use serde_json::json;
use uuid::Uuid;

use super::{decode_state, encode_state};
use crate::domain::*;

/// Written by release 0.1.0.
const VERSION_1_FIXTURE: &str = "\
    dc001f09a7756e6b6e6f776e010203a461636d6501a4766f6964a27631c31104c393cfffffffffffffffff050602070397054da473656e\
    64a770726570617265080993cfffffffffffffffff050692a66c6f6f6b75700a0b0c0504a96e6f745f666f756e64a86d69736d61746368\
    3cac68747470733a2f2f62616e6b94a86465636c696e6564a34e6f2ea673746f6c656eab6e657665725f7265747279a3616e6e96c41000\
    000000000000000000000000000002ad726573656e645f756e736166650da3626f62a743616c6c65642e930ea776657264696374a3616e\
    6e9464141e93a8696e5f646f7562740f10";

const VERSION_2_FIXTURE: &str = "\
    02dc002209a7756e6b6e6f776e010203a461636d6501a4766f6964a27631c31104c393cfffffffffffffffff050602070397054da47365\
    6e64a770726570617265080993cfffffffffffffffff050692a66c6f6f6b75700a0b0c0504a96e6f745f666f756e64a86d69736d617463\
    683cac68747470733a2f2f62616e6b94a86465636c696e6564a34e6f2ea673746f6c656eab6e657665725f7265747279a3616e6e98c410\
    00000000000000000000000000000002ad726573656e645f756e736166650da3626f62a743616c6c65642e930ea776657264696374a361\
    6e6e93a57370617265a27632923ca35a5a5aa36576659464141e93a8696e5f646f7562740f1092a676657269667981a473746570010203";

fn build_version_1_state() -> StateSnapshot {
    let fingerprint =
        Some(SendFingerprint { digest: Some(u64::MAX), first_sent_at: Timestamp(5), resend_until: Timestamp(6) });
    StateSnapshot {
        version: 9,
        status: Status::Unknown,
        updated_at: Timestamp(1),
        finalized_at: Some(Timestamp(2)),
        expires_at: Timestamp(3),
        vendor: "acme".into(),
        route_index: 1,
        step: Step::Void,
        vendor_transaction_id: Some("v1".into()),
        may_have_executed: true,
        maybe_sent_since: Some(Timestamp(17)),
        acknowledged_at: Some(Timestamp(4)),
        is_halted: true,
        fingerprint,
        send_count: 2,
        retry_window_start: Some(Timestamp(7)),
        backoff_count: 3,
        call: Some(Call {
            number: 5,
            lease_token: 77,
            purpose: Purpose::Send,
            step: Step::Prepare,
            started_at: Timestamp(8),
            send_deadline: Timestamp(9),
            fingerprint,
        }),
        next_call: Some(ScheduledCall { purpose: Purpose::Lookup, at: Timestamp(10) }),
        deadline: Some(Timestamp(11)),
        poll_until: Some(Timestamp(12)),
        attempt_count: 5,
        last_expired_attempt: 4,
        last_outcome: Some(Outcome::NotFound),
        last_vendor_outcome: Some(Outcome::Mismatch),
        partial_amount: Some(60),
        redirect_url: Some("https://bank".into()),
        failure: Some(Box::new(Failure {
            code: FailureCode::Declined,
            message: "No.".into(),
            decline_code: Some("stolen".into()),
            advice: Some(Advice::NeverRetry),
        })),
        decided_by: Some("ann".into()),
        exception: Some(Box::new(Exception {
            id: ExceptionId(Uuid::from_u128(2)),
            reason: Reason::ResendUnsafe,
            opened_at: Timestamp(13),
            assignee: Some("bob".into()),
            note: Some("Called.".into()),
            closure: Some(Closure { at: Timestamp(14), resolution: Resolution::Manual, operator: Some("ann".into()) }),
            vendor_transaction: None,
            resolving_operator: None,
        })),
        balance: Balance {
            captured: 100,
            refunded: 20,
            reserved: 30,
            authorization: Some(Authorization {
                phase: AuthorizationPhase::Unknown,
                capture_before: Timestamp(15),
                cancel_at: Timestamp(16),
            }),
        },
        ..StateSnapshot::default()
    }
}

fn build_version_2_state() -> StateSnapshot {
    let mut state = StateSnapshot {
        vendor_action: Some(Box::new(VendorAction { kind: "verify".into(), details: json!({"step": 1}) })),
        key_generation: 2,
        restore_id: 3,
        ..build_version_1_state()
    };
    let exception = state.exception.as_mut().unwrap();
    let money = Some(Money { amount: 60, currency: Currency::from_stored_code("ZZZ").unwrap() });
    exception.vendor_transaction = Some(VendorTransaction { vendor: "spare".into(), id: "v2".into(), money });
    exception.resolving_operator = Some("eve".into());
    state
}

#[test]
fn decodes_version_1() {
    assert_eq!(decode_state(&hex::decode(VERSION_1_FIXTURE).unwrap()).unwrap(), build_version_1_state());
}

#[test]
fn encodes_and_decodes_version_2() {
    assert_eq!(hex::encode(encode_state(build_version_2_state()).unwrap()), VERSION_2_FIXTURE);
    assert_eq!(decode_state(&hex::decode(VERSION_2_FIXTURE).unwrap()).unwrap(), build_version_2_state());
}

#[test]
fn missing_trailing_fields_have_defaults() {
    let expected = StateSnapshot { version: 3, status: Status::Failed, updated_at: Timestamp(7), ..Default::default() };
    assert_eq!(decode_state(&rmp_serde::to_vec(&(3, "failed", 7)).unwrap()).unwrap(), expected);
}

#[test]
fn skips_fields_appended_by_a_later_release() {
    // Appends `{"a": [1]}` to the state, and `true` to its nested `next_call`.
    let extended =
        VERSION_2_FIXTURE.replacen("dc0022", "dc0023", 1).replacen("92a66c6f6f6b75700a", "93a66c6f6f6b75700ac3", 1)
            + "81a1619101";
    assert_eq!(extended.len(), VERSION_2_FIXTURE.len() + 12);
    assert_eq!(decode_state(&hex::decode(extended).unwrap()).unwrap(), build_version_2_state());
}

#[test]
fn rejects_unknown_version_and_truncated_input() {
    let mut bytes = hex::decode(VERSION_2_FIXTURE).unwrap();
    assert!((0..bytes.len()).all(|length| decode_state(&bytes[..length]).is_err()));
    bytes[0] = 3;
    assert!(decode_state(&bytes).unwrap_err().to_string().contains("format version is 3"));
}
