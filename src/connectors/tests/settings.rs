//! Validation, defaults and effects of vendor settings.

use std::time::Duration;

use super::*;

#[test]
fn string_overrides_are_parsed_as_numbers_and_booleans() {
    let overrides =
        [("max_in_flight", "7"), ("rate_limit", "2.5"), ("lookup", "false"), ("timeout", "3s"), ("api_key", "0012\n")];
    let vendor = try_load_vendor(HTTP_SETTINGS, &overrides).unwrap();
    assert_eq!((vendor.max_in_flight(), vendor.rate_limit(), vendor.timeout()), (7, Some(2.5), Duration::from_secs(3)));
    assert!(!vendor.get_capabilities(&build_default_payment()).lookup);
    assert_eq!(vendor.transport.auth().get_credential(), Some("0012"));
}

#[test]
fn error_names_the_invalid_setting() {
    let remove_key =
        |table: &str, key: &str| table.lines().filter(|line| !line.starts_with(key)).collect::<Vec<_>>().join("\n");
    for (table, key) in [(HTTP_SETTINGS, "key_window"), (HTTP_SETTINGS, "lookup"), (HTTP_SETTINGS, "base_url")]
        .into_iter()
        .chain(["base_url", "merchant_account", "capture_mode", "webhook_secret"].map(|key| (ADYEN_SETTINGS, key)))
    {
        let message = try_load_vendor(&remove_key(table, key), &[]).unwrap_err();
        assert!(message.starts_with(&format!("vendors.acme.{key} is required")), "{message}");
    }
    for (table, key, value) in [
        (HTTP_SETTINGS, "timout", "1s"),
        (HTTP_SETTINGS, "timeout", "soon"),
        (HTTP_SETTINGS, "timeout", "0s"),
        (HTTP_SETTINGS, "max_in_flight", "0"),
        (HTTP_SETTINGS, "proxy", "socks5://me:hunter2@proxy.example"),
        (HTTP_SETTINGS, "proxy", "http://me:hunter2@"),
        (HTTP_SETTINGS, "rate_limit", "NaN"),
        (HTTP_SETTINGS, "api_key", " "),
        (HTTP_SETTINGS, "api_key", "two\nlines"),
        (HTTP_SETTINGS, "base_url", "http://vendor.example"),
        (HTTP_SETTINGS, "base_url", "https://me:hunter2@vendor.example"),
        (HTTP_SETTINGS, "base_url", "https://vendor.example?key=hunter2"),
        (HTTP_SETTINGS, "merchant_account", "Shop"),
        (HTTP_SETTINGS, "mapping.auth.username", "me"),
        (HTTP_SETTINGS, "mapping.key_header", "no spaces"),
        (STRIPE_SETTINGS, "lookup", "true"),
        (STRIPE_SETTINGS, "key_window", "25h"),
        (ADYEN_SETTINGS, "webhook_secret", "hunter2"),
        (ADYEN_SETTINGS, "base_url", "https://adyen.example/v52"),
        (ADYEN_SETTINGS, "base_url", "https://adyen.example/checkout"),
    ] {
        let message = try_load_vendor(table, &[(key, value)]).unwrap_err();
        assert!(message.contains(key) && !message.contains("hunter2"), "{key}: {message}");
    }
}

#[test]
fn plain_http_requires_loopback_or_allow_http() {
    for url in ["http://127.0.0.1:1", "http://[::1]:1", "http://LOCALHOST:1"] {
        try_load_vendor(HTTP_SETTINGS, &[("base_url", url)]).unwrap();
    }
    try_load_vendor(HTTP_SETTINGS, &[("base_url", "http://vendor.example"), ("allow_http", "true")]).unwrap();
}

#[test]
fn vendor_serves_only_its_configured_apps() {
    let vendor = load_vendor(&format!("{HTTP_SETTINGS}apps = ['shop']"));
    assert!(vendor.serves_app("shop") && !vendor.serves_app("billing"));
}

#[test]
fn digest_depends_on_the_request_but_not_the_credentials() {
    let compute_digest = |overrides: &[(&str, &str)]| {
        try_load_vendor(HTTP_SETTINGS, overrides).unwrap().prepare_request(&build_default_payment()).digest()
    };
    // Open operations store this digest across upgrades.
    assert_eq!(compute_digest(&[]), 12_332_305_221_960_327_553);
    assert_eq!(compute_digest(&[("api_key", "rotated"), ("timeout", "1s")]), compute_digest(&[]));
    for change in [("base_url", "https://other.example/api"), ("account", "second"), ("mapping.headers.location", "2")]
    {
        assert_ne!(compute_digest(&[change]), compute_digest(&[]), "{change:?}");
    }
    assert_ne!(
        load_vendor(HTTP_SETTINGS).prepare_request(&build_payment(json!({"amount": 1}))).digest(),
        compute_digest(&[])
    );
}

#[test]
fn preview_includes_each_operation_and_masks_secrets() {
    let basic = try_load_vendor(HTTP_SETTINGS, &[("mapping.auth.scheme", "basic")]).unwrap();
    for vendor in
        [load_vendor(HTTP_SETTINGS), basic, load_vendor(STRIPE_SETTINGS), load_vendor(ADYEN_SETTINGS), load_square()]
    {
        let preview = vendor.preview_requests();
        assert!(
            ["# charge", "# authorize", "# capture", "# cancel", "# refund"]
                .iter()
                .all(|title| preview.contains(title))
        );
        assert!(
            preview.contains("[secret]") && !preview.contains(vendor.transport.auth().get_credential().unwrap()),
            "{preview}"
        );
    }
    assert!(load_square().preview_requests().contains("# capture: rejected at intake"));
}

#[test]
fn documented_example_is_a_valid_mapping() {
    let example =
        include_str!("../../../docs/vendors/mapping.md").split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    let vendor = load_from_toml(example, "vendors.regional", &[]).unwrap();
    assert_eq!(build_json_body(&vendor, &build_default_payment())["sum"], "20.00");
}

#[test]
fn default_windows_fit_card_authorizations_and_bank_debits() {
    let from_days = |count: u64| Duration::from_hours(24 * count);
    let without_lookup = try_load_vendor(HTTP_SETTINGS, &[("lookup", "false")]).unwrap();
    for (vendor, day_count) in
        [(load_vendor(STRIPE_SETTINGS), 14), (load_square(), 14), (load_vendor(ADYEN_SETTINGS), 3), (without_lookup, 3)]
    {
        let capabilities = vendor.get_capabilities(&build_default_payment());
        assert_eq!(
            (capabilities.max_processing, capabilities.authorization_window),
            (from_days(day_count), from_days(4))
        );
        assert!(!capabilities.is_authorization_window_configured);
    }
    let capabilities = try_load_vendor(STRIPE_SETTINGS, &[("hold_window", "2d"), ("max_processing", "1d")])
        .unwrap()
        .get_capabilities(&build_default_payment());
    assert_eq!(
        (
            capabilities.authorization_window,
            capabilities.is_authorization_window_configured,
            capabilities.max_processing
        ),
        (from_days(2), true, from_days(1))
    );
}

#[test]
fn repeated_adyen_refund_waits_one_hour_after_a_restore() {
    let mut request = build_child(Kind::Refund);
    request.maybe_sent_since = Some(NOW);
    assert_eq!(load_vendor(ADYEN_SETTINGS).get_capabilities(&request).max_processing, Duration::from_hours(1));
    assert_eq!(load_vendor(STRIPE_SETTINGS).get_capabilities(&request).max_processing, Duration::from_hours(14 * 24));
}

#[test]
fn empty_webhook_secret_is_invalid_in_any_form() {
    for value in ["''", "[]", "['hook-secret', ' ']"] {
        let message = try_load_vendor(&format!("{HTTP_SETTINGS}webhook_secret = {value}"), &[]).unwrap_err();
        assert!(message.contains("webhook_secret is empty"), "{message}");
    }
}

#[test]
fn account_that_cannot_charge_is_detected() {
    let has_problem = |settings, body| load_vendor(settings).connector.find_account_problem(&body).is_some();
    assert!(
        has_problem(STRIPE_SETTINGS, json!({"charges_enabled": false}))
            && !has_problem(STRIPE_SETTINGS, json!({"data": []}))
    );
    assert!(has_problem(ADYEN_SETTINGS, json!({"paymentMethods": [{"type": "ideal"}]})));
    assert!(!has_problem(ADYEN_SETTINGS, json!({"paymentMethods": [{"type": "scheme"}]})));
    for (api_key, expected) in [("rk_live_1", true), ("sk_test_1", false)] {
        let vendor = try_load_vendor(STRIPE_SETTINGS, &[("api_key", api_key)]).unwrap();
        assert_eq!(vendor.connector.build_account_request().is_some(), expected, "{api_key}");
    }
}
