//! Open operations store request digests across upgrades, so the literals here must never change.

use super::*;

fn prepare_resend(vendor: &Vendor, mut request: VendorRequest, digest: Option<u64>) -> (u64, String) {
    request.stored_digest = digest;
    let prepared = vendor.prepare_request(&request);
    (prepared.digest(), String::from_utf8(prepared.http_request.unwrap().body.into()).unwrap())
}

#[test]
fn stripe_resends_in_the_format_of_the_first_send() {
    let (v1_digest, v2_digest) = (3_616_981_541_895_568_506, 17_392_791_328_760_668_812);
    let request = build_payment(json!({"capture": false})).with_transaction_id("pi_1");
    let prepare = |digest| prepare_resend(&load_vendor(STRIPE_SETTINGS), request, digest);
    assert_eq!(prepare(Some(v1_digest)), (v1_digest, "off_session=true".into()));
    for digest in [None, Some(v2_digest), Some(1)] {
        assert_eq!(prepare(digest), (v2_digest, "off_session=true&expand%5B%5D=latest_charge".into()));
    }
}

#[test]
fn adyen_resends_in_the_format_of_the_first_send() {
    let (v1_digest, v2_digest) = (6_281_353_432_568_941_681, 10_309_966_964_336_189_448);
    for (stored_digest, expected, has_capture_delay) in [(Some(v1_digest), v1_digest, false), (None, v2_digest, true)] {
        let (digest, body) = prepare_resend(&load_vendor(ADYEN_SETTINGS), build_default_payment(), stored_digest);
        assert_eq!((digest, body.contains(r#""captureDelayHours":0"#)), (expected, has_capture_delay), "{body}");
    }
}

#[test]
fn mapped_version_header_is_in_the_v1_digest_only() {
    let vendor = try_load_vendor(HTTP_SETTINGS, &[("mapping.headers.acme-version", "2")]).unwrap();
    let (v2_digest, body) = prepare_resend(&vendor, build_default_payment(), None);
    assert_eq!(v2_digest, 12_332_305_221_960_327_553);
    let v1_digest =
        vendor.prepare_request_in_format(&build_default_payment(), crate::connectors::RequestFormat::V1).digest();
    assert_ne!(v1_digest, v2_digest);
    assert_eq!(prepare_resend(&vendor, build_default_payment(), Some(v1_digest)), (v1_digest, body));
}
