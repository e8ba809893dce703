use payonce::sandbox::{LedgerFilter, Sum, Violation};

use super::*;

#[tokio::test]
async fn repeated_key_replays_and_key_with_a_different_body_conflicts() {
    let vendor = TestVendor::start().await;
    let first = send_request(vendor.build_charge("a b", "tok_ok")).await;
    assert_eq!(first, (200, json!({"id": first.1["id"], "status": "succeeded", "amount": 1000, "currency": "USD"})));
    assert_eq!(send_request(vendor.build_charge("a b", "tok_ok")).await, first);
    assert_eq!(vendor.get_json("/operations/a%20b").await, first);
    assert_eq!(vendor.get_json("/operations/other").await.0, 404);
    let (status, body) = send_request(vendor.build_charge("a b", "tok_other")).await;
    assert_eq!((status, &body["error"]["code"]), (409, &json!("key_reused")));
    assert_eq!(vendor.sandbox.get_totals().charges, Sum { count: 1, amount: 1000 });
}

#[tokio::test]
async fn expired_key_charges_again_and_is_flagged_as_duplicate() {
    let vendor = TestVendor::start_with_options(Options { key_window: Duration::ZERO, ..Options::default() }).await;
    let first = send_request(vendor.build_charge("k", "tok_ok")).await;
    let second = send_request(vendor.build_charge("k", "tok_ok")).await;
    assert_ne!(first.1["id"], second.1["id"]);
    assert_eq!(vendor.get_json("/operations/k").await, second);
    let violations: Vec<_> = vendor.sandbox.entries("tok_ok").iter().map(|entry| entry.violation).collect();
    assert_eq!(violations, [None, Some(Violation::Duplicate)]);
}

#[tokio::test]
async fn invalid_requests_are_rejected_without_ledger_entries() {
    let vendor = TestVendor::start().await;
    let with_wrong_key = |path| vendor.client.post(format!("{}{path}", vendor.url)).bearer_auth("wrong");
    assert_eq!(send_request(with_wrong_key("/charges")).await.0, 401);
    assert_eq!(send_request(with_wrong_key("/sandbox/script")).await.0, 401);
    assert_eq!(send_request(vendor.build_charge("", "tok_ok")).await.0, 400);
    assert_eq!(send_request(vendor.build_post("/payouts", "k", json!({}))).await.0, 404);
    for fields in
        [json!({}), json!({"payment_method": "c", "amount": 0}), json!({"payment_method": "c", "currency": "$"})]
    {
        assert_eq!(send_request(vendor.build_post("/charges", "k", fields)).await.0, 400);
    }
    assert_eq!(vendor.sandbox.list_entries(&LedgerFilter::default()), []);
}

#[tokio::test]
async fn each_token_behaves_as_documented_for_every_operation_kind() {
    let vendor = TestVendor::start().await;
    // Each case: the token suffix, then the HTTP status and ledger total after the first request and after a retry.
    let cases = [
        ("ok", (200, 1000), (200, 1000)),
        ("decline", (402, 0), (402, 0)),
        ("reject", (422, 0), (422, 0)),
        ("redirect", (402, 0), (402, 0)),
        ("wrong_amount", (200, 999), (200, 999)),
        ("429", (429, 0), (200, 1000)),
        ("500_before", (500, 0), (200, 1000)),
        ("500_after", (500, 1000), (200, 1000)),
        ("drop", (DROPPED, 1000), (200, 1000)),
    ];
    for (prefix, path) in
        [("", "/charges"), ("refund_", "/refunds"), ("capture_", "/captures"), ("cancel_", "/cancels")]
    {
        for (behavior, first, retry) in cases {
            let card = format!("tok_{prefix}{behavior}_suffix");
            let mut fields = json!({"payment_method": card, "capture": matches!(prefix, "" | "refund_")});
            if !prefix.is_empty() {
                let (_, charge) = send_request(vendor.build_post("/charges", &format!("charge {card}"), fields)).await;
                fields = json!({"charge": charge["id"]});
            }
            for expected in [first, retry] {
                let (status, _) = send_request(vendor.build_post(path, &card, fields.clone())).await;
                let entries = vendor
                    .sandbox
                    .list_entries(&LedgerFilter { operation_id: Some(card.clone()), ..LedgerFilter::default() });
                assert_eq!((status, entries.iter().map(|entry| entry.amount).sum::<u64>()), expected, "{card}");
            }
        }
    }
    assert_eq!(vendor.sandbox.get_totals().violations, 0);
}

#[tokio::test]
async fn timeout_charges_and_locks_its_key_until_the_client_disconnects() {
    let vendor = TestVendor::start().await;
    let call = tokio::spawn(send_request(vendor.build_charge("k", "tok_timeout")));
    wait_until(async || vendor.list_amounts("tok_timeout") == [1000]).await;
    assert_eq!(vendor.get_json("/operations/k").await.1["status"], "succeeded");
    assert_eq!(send_request(vendor.build_charge("k", "tok_timeout")).await.1["error"]["code"], "key_in_use");
    assert!(!call.is_finished());
    call.abort();
    wait_until(async || send_request(vendor.build_charge("k", "tok_timeout")).await.0 == 200).await;
    assert_eq!(vendor.list_amounts("tok_timeout"), [1000]);
}

#[tokio::test]
async fn processing_token_completes_automatically() {
    let vendor =
        TestVendor::start_with_options(Options { processing_time: Duration::from_millis(20), ..Options::default() })
            .await;
    assert_eq!(send_request(vendor.build_charge("k", "tok_processing")).await.1["status"], "processing");
    wait_until(async || vendor.get_json("/operations/k").await.1["status"] == "succeeded").await;
    assert_eq!(vendor.list_amounts("tok_processing"), [1000]);
}

#[tokio::test]
async fn first_visit_to_the_redirect_url_sets_the_final_status() {
    let vendor = TestVendor::start().await;
    let fields = json!({"payment_method": "tok_redirect", "return_url": "https://shop.example/done"});
    for (query, final_status) in [("", "succeeded"), ("?status=declined", "declined")] {
        let (_, result) = send_request(vendor.build_post("/charges", final_status, fields.clone())).await;
        assert_eq!(result["status"], "processing");
        for query in [query, ""] {
            let url = format!("{}{query}", result["redirect_url"].as_str().unwrap());
            let response = vendor.client.get(url).send().await.unwrap();
            assert_eq!(response.headers()["location"], "https://shop.example/done");
        }
        assert_eq!(vendor.get_json(&format!("/operations/{final_status}")).await.1["status"], final_status);
    }
    assert_eq!(vendor.list_amounts("tok_redirect"), [1000]);
}

#[tokio::test]
async fn invalid_operations_are_executed_and_flagged_as_violations() {
    let vendor = TestVendor::start().await;
    let (_, authorization) =
        send_request(vendor.build_post("/charges", "hold", json!({"payment_method": "c", "capture": false}))).await;
    let (_, other) =
        send_request(vendor.build_post("/charges", "other", json!({"payment_method": "c", "capture": false}))).await;
    let (authorization, other) = (&authorization["id"], &other["id"]);
    let cases = [
        ("/captures", json!({"charge": authorization, "amount": 600}), None),
        ("/refunds", json!({"charge": authorization, "amount": 600}), None),
        ("/refunds", json!({"charge": authorization, "amount": 1}), Some(Violation::ExcessRefund)),
        ("/captures", json!({"charge": authorization, "amount": 1}), Some(Violation::NoOpenHold)),
        ("/cancels", json!({"charge": authorization}), Some(Violation::NoOpenHold)),
        ("/captures", json!({"charge": other, "amount": 1001}), Some(Violation::ExcessCapture)),
        ("/refunds", json!({"charge": other, "currency": "EUR"}), Some(Violation::WrongCurrency)),
        ("/refunds", json!({"charge": "nothing"}), Some(Violation::UnknownCharge)),
    ];
    for (index, (path, fields, violation)) in cases.into_iter().enumerate() {
        assert_eq!(send_request(vendor.build_post(path, &index.to_string(), fields)).await.0, 200);
        assert_eq!(
            vendor.sandbox.list_entries(&LedgerFilter::default()).pop().unwrap().violation,
            violation,
            "case {index}"
        );
    }
    let (_, totals) = vendor.get_json("/sandbox/totals").await;
    assert_eq!((&totals["violations"], &totals["captures"]), (&json!(6), &json!({"count": 3, "amount": 1602})));
}

#[tokio::test]
async fn the_ledger_is_paged_and_filtered() {
    let vendor = TestVendor::start().await;
    for (key, card, reference) in [("a", "one", "x"), ("b", "two", "x"), ("c", "one", "y")] {
        send_request(vendor.build_post("/charges", key, json!({"payment_method": card, "reference": reference}))).await;
    }
    for (query, keys, has_more) in [
        ("limit=2", "ab", true),
        ("limit=1&starting_after=2", "c", false),
        ("starting_after=99", "", false),
        ("payment_method=one", "ac", false),
        ("reference=x&payment_method=two", "b", false),
        ("operation_id=c", "c", false),
    ] {
        let (_, page) = vendor.get_json(&format!("/sandbox/ledger?{query}")).await;
        let found: String =
            page["data"].as_array().unwrap().iter().map(|entry| entry["key"].as_str().unwrap()).collect();
        assert_eq!((found.as_str(), &page["has_more"]), (keys, &json!(has_more)), "{query}");
    }
    for query in ["limit=0", "limit=10001", "card=one"] {
        assert_eq!(vendor.get_json(&format!("/sandbox/ledger?{query}")).await.0, 400, "{query}");
    }
}
