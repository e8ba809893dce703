//! Tests of authorization for app, operator and viewer keys.

use serde_json::json;

use crate::harness::{TestApp, TestResponse, get_id, wait_until};

#[tokio::test]
async fn each_role_accesses_only_its_permitted_resources() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, ops) = (&replica.app, &replica.ops);
    let (other, viewer) =
        (app.with_key(&test_app.create_key("app", "other")), app.with_key(&test_app.create_key("viewer", "audit")));
    let payment = app.create_payment("tok_reject").await;
    let exception = ops.wait_for_exception(&payment, "rejected").await;

    for path in [format!("/v1/payments/{payment}"), format!("/v1/payments/{payment}/attempts")] {
        other.get(&path).await.assert_error(404, "not_found");
        viewer.get(&path).await.expect_status(200);
    }
    other.create_child_operation(&payment, "refunds", "r", json!({})).await.assert_error(404, "not_found");
    other.get(&format!("/v1/events/{}", get_id(&app.list("/v1/events").await[0]))).await.assert_error(404, "not_found");
    assert!(other.list("/v1/payments").await.is_empty() && other.list("/v1/events").await.is_empty());
    assert_eq!(app.list_event_types().await, ["payment.failed"]);
    assert_eq!(viewer.list_event_types().await, ["payment.failed", "exception.opened"]);

    for path in ["/v1/exceptions", "/v1/alerts", "/v1/vendors", "/v1/unmatched-webhooks", "/metrics"] {
        app.get(path).await.assert_error(403, "forbidden");
        viewer.get(path).await.expect_status(200);
        app.with_key("wrong").get(path).await.assert_error(401, "unauthorized");
    }
    for non_operator in [app, &viewer] {
        non_operator.post_exception_action(&exception, "dismiss", json!({})).await.assert_error(403, "forbidden");
        non_operator.post("/v1/vendors/acme/pause", json!({})).await.assert_error(403, "forbidden");
    }
    for non_app in [ops, &viewer] {
        TestResponse::fetch(non_app.build_payment_request("card", json!({}))).await.assert_error(403, "forbidden");
    }
    viewer.post("/v1/cancels/bulk", json!({"filter": {}})).await.assert_error(403, "forbidden");
    for path in ["/healthz", "/readyz", "/openapi.yaml", "/docs/"] {
        app.with_key("wrong").get(path).await.expect_status(200);
    }
}

#[tokio::test]
async fn idempotency_keys_survive_api_key_rotation() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (old_client, new_client) = (&replica.app, replica.app.with_key(&test_app.create_key("app", "shop")));
    old_client.create_payment("card").await;
    let key_list = test_app.run_command(&["keys", "list"]);
    test_app.run_command(&["keys", "revoke", key_list.lines().nth(1).unwrap().split(' ').next().unwrap()]);

    wait_until("the revoked key is rejected", async || old_client.get("/v1/payments").await.status == 401).await;
    TestResponse::fetch(new_client.build_payment_request("card", json!({}))).await.expect_status(200);
    assert!(!(key_list + &test_app.dump_database() + &replica.read_log()).contains(&new_client.key));
    assert!(!test_app.build_command(&["keys", "create", "--app", "Shop"]).output().unwrap().status.success());
}
