//! The vendor's capture deadline, and the polling of long-running operations.

use super::*;

const DAY: Duration = Duration::from_hours(24);

fn create_redirected_payment() -> OperationFixture {
    let mut fixture = OperationFixture::with_request(
        PaymentRequest { return_url: Some("https://shop".into()), ..build_request() },
        CAPABILITIES,
    );
    fixture.run_call(build_redirect());
    fixture
}

fn build_redirect() -> Evidence {
    Evidence::Processing { vendor_transaction_id: Some("v1".into()), redirect_url: Some("https://bank".into()) }
}

#[test]
fn capture_before_is_the_vendor_deadline_within_a_configured_window() {
    for (is_authorization_window_configured, vendor_days, expected_days) in
        [(false, 2, 2), (false, 30, 30), (true, 2, 2), (true, 30, 7)]
    {
        let capabilities = VendorCapabilities { is_authorization_window_configured, ..CAPABILITIES };
        let mut fixture =
            OperationFixture::with_request(PaymentRequest { capture: Some(false), ..build_request() }, capabilities);
        let call = fixture.start_call();
        fixture.receive_webhook(build_success(100));
        fixture.apply(Input::CallEnded(
            call,
            CallResult { capture_before: Some(START + DAY * vendor_days), ..CallResult::new(build_success(100)) },
        ));
        let authorization = fixture.get_state().balance.authorization.unwrap();
        assert_eq!([authorization.capture_before, authorization.cancel_at], [START + DAY * expected_days; 2]);
    }
}

#[test]
fn two_weeks_of_processing_cause_under_500_lookups() {
    let mut fixture = OperationFixture::after_responses(
        VendorCapabilities { max_processing: DAY * 14, ..CAPABILITIES },
        [build_processing()],
    );
    fixture.cx.jitter = Jitter(u16::MAX);
    while fixture.cx.now < START + DAY * 14 {
        fixture.run_call(build_processing());
        assert!(fixture.get_next_call().unwrap().1 <= Duration::from_hours(1));
    }
    assert!(fixture.get_state().log.attempt_count < 500, "{}", fixture.get_state().log.attempt_count);
}

#[test]
fn vendor_action_is_not_limited_by_the_redirect_window() {
    let action = VendorAction { kind: "verify_with_microdeposits".into(), details: serde_json::json!({"days": 2}) };
    let prepared = Evidence::Prepared { vendor_transaction_id: "v1".into() };
    let mut fixture = OperationFixture::after_responses(
        TWO_STEP,
        [prepared, Evidence::ActionRequired { vendor_transaction_id: "v1".into(), action }],
    );
    assert!(matches!(fixture.get_operation().next_action(), Some(NextAction::VendorAction { .. })));
    assert_eq!(fixture.take_events(), ["payment.requires_action"]);
    assert_eq!(fixture.get_operation().deadline(), Some(START + CAPABILITIES.max_processing));
    fixture.run_call(build_processing());
    assert_eq!((fixture.get_status(), fixture.get_operation().next_action()), (Status::Pending, None));
}

#[test]
fn continuous_refreshes_cause_under_200_lookups_in_an_hour() {
    let mut fixture = create_redirected_payment();
    fixture.apply(Input::Refresh);
    assert_eq!(fixture.get_next_call(), Some((Purpose::Lookup, Duration::ZERO)));
    while fixture.cx.now < START + Duration::from_hours(1) {
        fixture.run_call(build_redirect());
        fixture.apply(Input::Refresh);
    }
    assert!((100..200).contains(&fixture.get_state().log.attempt_count), "{}", fixture.get_state().log.attempt_count);
}
