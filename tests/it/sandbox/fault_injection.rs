use payonce::sandbox::FinalStatus;

use super::*;

#[tokio::test]
async fn script_applies_only_to_its_payment_method() {
    let vendor = TestVendor::start().await;
    let steps = ["418", "307", "502", "ok+garbage", "decline+slow"];
    assert_eq!(vendor.send_control_request("script", json!({"payment_method": "card", "steps": steps})).await.0, 204);
    assert_eq!(send_request(vendor.build_charge("other", "other card")).await.0, 200);
    for (status, is_json, entry_count) in
        [(418, true, 0), (307, true, 0), (502, false, 0), (200, false, 1), (200, true, 1)]
    {
        let (actual_status, body) = send_request(vendor.build_charge("k", "card")).await;
        assert_eq!(
            (actual_status, body.is_object(), vendor.list_amounts("card").len()),
            (status, is_json, entry_count)
        );
    }
    let (_, calls) = vendor.get_json("/sandbox/calls?payment_method=card").await;
    let logged: Vec<_> = calls["data"].as_array().unwrap().iter().map(|call| call["step"].as_str().unwrap()).collect();
    assert_eq!(logged, steps);
}

#[tokio::test]
async fn endless_fault_streams_an_unbounded_body() {
    let vendor = TestVendor::start().await;
    vendor.sandbox.script("card", &["ok+endless"]).unwrap();
    let mut response = vendor.build_charge("k", "card").send().await.unwrap();
    let mut received = 0;
    while received < 10_000_000 {
        received += response.chunk().await.unwrap().expect("the body ended").len();
    }
    assert_eq!(vendor.list_amounts("card"), [1000]);
}

#[tokio::test]
async fn blocked_call_returns_after_release() {
    let vendor = TestVendor::start().await;
    vendor.sandbox.script("card", &["ok+hold"]).unwrap();
    let call = tokio::spawn(send_request(vendor.build_charge("k", "card")));
    wait_until(async || vendor.list_amounts("card") == [1000]).await;
    assert_eq!(send_request(vendor.build_charge("k", "card")).await.0, 409);
    assert_eq!(
        vendor.send_control_request("release", json!({"payment_method": "card"})).await.1,
        json!({"released": 1})
    );
    assert_eq!(call.await.unwrap().1["status"], "succeeded");
}

#[tokio::test]
async fn late_request_executes_after_the_client_disconnects() {
    let vendor = TestVendor::start().await;
    vendor.sandbox.script("card", &["late+drop"]).unwrap();
    assert_eq!(send_request(vendor.build_charge("k", "card")).await.0, DROPPED);
    assert_eq!(vendor.get_json("/operations/k").await.0, 404);
    assert_eq!(vendor.sandbox.release_calls("card"), 1);
    assert_eq!(vendor.list_amounts("card"), [1000]);
}

#[tokio::test]
async fn finish_sets_the_final_status_of_processing_operations() {
    let vendor = TestVendor::start().await;
    vendor.sandbox.script("card", &["processing", "processing"]).unwrap();
    send_request(vendor.build_charge("a", "card")).await;
    let (_, finished) =
        vendor.send_control_request("finish", json!({"payment_method": "card", "status": "declined"})).await;
    assert_eq!(finished, json!({"finished": 1}));
    send_request(vendor.build_charge("b", "card")).await;
    assert!(vendor.list_amounts("card").is_empty());
    assert_eq!(vendor.sandbox.finish_processing("card", FinalStatus::Succeeded), 1);
    let (status, declined) = vendor.get_json("/operations/a").await;
    assert_eq!((status, &declined["status"]), (200, &json!("declined")));
    assert_eq!(vendor.get_json("/operations/b").await.1["status"], "succeeded");
    assert_eq!(vendor.list_amounts("card"), [1000]);
}

#[tokio::test]
async fn outage_rejects_all_calls_without_consuming_the_script() {
    let vendor = TestVendor::start().await;
    vendor.sandbox.script("card", &["decline"]).unwrap();
    vendor.send_control_request("conditions", json!({"outage": true})).await;
    assert_eq!(send_request(vendor.build_charge("k", "card")).await.0, 503);
    assert_eq!(vendor.get_json("/operations/k").await.0, 503);
    vendor.sandbox.set_outage(false);
    assert_eq!(send_request(vendor.build_charge("k", "card")).await.0, 402);
}

#[tokio::test]
async fn lookups_apply_the_configured_lag_and_status() {
    let vendor = TestVendor::start().await;
    send_request(vendor.build_charge("k", "card")).await;
    for (change, status) in [
        (json!({"lookup_lag": "1h"}), 404),
        (json!({"lookup_status": 500}), 500),
        (json!({"lookup_status": null}), 404),
        (json!({"lookup_lag": "0s"}), 200),
    ] {
        assert_eq!(vendor.send_control_request("conditions", change).await.0, 200);
        assert_eq!(vendor.get_json("/operations/k").await.0, status);
    }
}

#[tokio::test]
async fn latency_delays_the_reply_and_not_the_charge() {
    let vendor = TestVendor::start().await;
    vendor.sandbox.configure(|conditions| conditions.latency = Duration::from_hours(1)).unwrap();
    let call = tokio::spawn(send_request(vendor.build_charge("k", "card")));
    wait_until(async || vendor.list_amounts("card") == [1000]).await;
    vendor.sandbox.configure(|conditions| conditions.latency = Duration::ZERO).unwrap();
    assert_eq!(send_request(vendor.build_charge("k", "card")).await.1["error"]["code"], "key_in_use");
    assert!(!call.is_finished());
}

#[tokio::test]
async fn same_seed_produces_the_same_faults() {
    let mut runs = Vec::new();
    for seed in [7, 7, 8] {
        println!("seed {seed}");
        let vendor = TestVendor::start().await;
        vendor.send_control_request("conditions", json!({"seed": seed, "faults": {"503": 0.3, "ok+500": 0.3}})).await;
        let mut statuses = Vec::new();
        for key in 0..60 {
            statuses.push(send_request(vendor.build_charge(&key.to_string(), "card")).await.0);
        }
        assert!([200, 500, 503].iter().all(|status| statuses.contains(status)));
        assert_eq!(vendor.list_amounts("card").len(), statuses.iter().filter(|&&status| status != 503).count());
        runs.push(statuses);
    }
    assert_eq!(runs[0], runs[1]);
    assert_ne!(runs[0], runs[2]);
}

#[tokio::test]
async fn invalid_fault_config_error_names_the_cause() {
    let vendor = TestVendor::start().await;
    for (name, body, expected_text) in [
        ("script", json!({"payment_method": "card", "steps": ["explode"]}), "explode"),
        ("conditions", json!({"outrage": true}), "outrage"),
        ("conditions", json!({"latency": 5}), "latency"),
        ("conditions", json!({"outage": true, "lookup_status": 7}), "lookup_status"),
        ("conditions", json!({"faults": {"500": 0.7, "drop": 0.7}}), "faults"),
    ] {
        let (status, error) = vendor.send_control_request(name, body).await;
        assert_eq!(status, 400);
        assert!(error["error"]["message"].as_str().unwrap().contains(expected_text), "{error}");
    }
    assert_eq!(send_request(vendor.build_charge("k", "card")).await.0, 200);
}

#[tokio::test]
async fn the_call_log_is_bounded_and_the_counts_are_not() {
    let vendor = TestVendor::start_with_options(Options { call_log_size: 2, ..Options::default() }).await;
    for key in ["a", "b", "c"] {
        send_request(vendor.build_charge(key, "card")).await;
    }
    vendor.get_json("/operations/a").await;
    let keys: Vec<_> = vendor.sandbox.list_calls(Some("card")).into_iter().map(|call| call.key).collect();
    assert_eq!(keys, ["c", "a"]);
    assert_eq!(vendor.get_json("/sandbox/calls").await.1["counts"], json!({"sends": 3, "lookups": 1}));
}
