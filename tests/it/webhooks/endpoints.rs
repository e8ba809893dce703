//! Tests of validation and authorization for webhook endpoints.

use reqwest::Method;

use super::*;
use crate::harness::{TestResponse, merge_fields};

const ENDPOINTS_PATH: &str = "/v1/webhook-endpoints";

#[tokio::test]
async fn invalid_endpoint_error_names_the_field_and_omits_secrets() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    let cases = [
        json!({"url": "/webhooks"}),
        json!({"url": receiver.url.replace("http", "ftp")}),
        json!({"url": receiver.url.replace("//", "//me:hunter2@")}),
        json!({"url": receiver.url.clone() + &"a".repeat(2048)}),
        json!({"events": []}),
        json!({"events": ["alert.opened"]}),
        json!({"headers": {"Webhook-Signature": "hunter2"}}),
        json!({"headers": {"Host": "hunter2"}}),
        json!({"headers": {"key: hunter2": ""}}),
        json!({"headers": {"key": "hunter2\r\nother: header"}}),
        json!({"headers": {"key": "hunter2", "KEY": "hunter2"}}),
        json!({"headers": {"key": "hunter2".repeat(2000)}}),
    ];
    for fields in cases {
        let response =
            replica.app.post(ENDPOINTS_PATH, merge_fields(json!({"url": receiver.url}), fields.clone())).await;
        let problem = response.assert_error(422, "invalid_request");
        assert!(fields.get(problem["param"].as_str().unwrap()).is_some() && !problem.to_string().contains("hunter2"));
    }

    let responses = join_all((0..20).map(|_| replica.app.post(ENDPOINTS_PATH, json!({"url": receiver.url})))).await;
    assert_eq!(responses.iter().filter(|response| response.status == 201).count(), 16);
    assert_eq!(replica.app.list(ENDPOINTS_PATH).await.len(), 16);
}

#[tokio::test]
async fn endpoint_access_depends_on_ownership_and_role() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    let [other, viewer] = [("app", "other"), ("viewer", "audit")]
        .map(|(role, name)| replica.app.with_key(&test_app.create_key(role, name)));
    let requests = [
        (Method::GET, ""),
        (Method::GET, "/deliveries"),
        (Method::POST, "/rotate-secret"),
        (Method::POST, "/redeliver"),
        (Method::DELETE, ""),
    ];
    let expectations = [
        (&other, [404, 404, 404, 404, 404]),
        (&viewer, [200, 200, 403, 403, 403]),
        (&replica.ops, [200, 200, 403, 202, 204]),
        (&replica.app, [404, 404, 404, 404, 404]),
    ];
    assert!(other.list(ENDPOINTS_PATH).await.is_empty());
    viewer.post(ENDPOINTS_PATH, json!({"url": receiver.url})).await.assert_error(403, "forbidden");
    for (client, statuses) in expectations {
        for ((method, suffix), status) in requests.iter().zip(statuses) {
            let body = if *suffix == "/redeliver" { json!({"since": endpoint["created_at"]}) } else { json!({}) };
            TestResponse::fetch(
                client.build_request(method.clone(), &build_endpoint_path(&endpoint, suffix)).json(&body),
            )
            .await
            .expect_status(status);
        }
    }
    assert_eq!(test_app.run_sql("SELECT secrets FROM webhook_endpoints"), "[]");
}

#[tokio::test]
async fn loopback_is_rejected_at_registration_and_at_connect_time() {
    let (mut test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let hostname_url = receiver.url.replace("127.0.0.1", "localhost");
    let urls = [receiver.url.clone(), hostname_url.replace("http", "https"), hostname_url];
    let permissive = test_app.start_replica_with(&["--roles", "api"]).await;
    let strict = test_app.set("webhooks.allow_networks", json!([])).start_replica().await;
    for url in urls {
        strict.app.post(ENDPOINTS_PATH, json!({"url": url})).await.assert_error(422, "invalid_request");
        let endpoint = permissive.app.post(ENDPOINTS_PATH, json!({"url": url})).await.expect_status(201);
        strict.app.create_payment(&get_id(&endpoint)).await;
        let error = wait_for_deliveries(&strict.app, &endpoint, 1).await[0]["error"].to_string();
        assert!(error.contains("webhooks.allow_networks"), "{error}");
    }
    assert!(receiver.list_requests().is_empty());
}

#[tokio::test]
async fn delivery_ignores_proxy_environment_variables() {
    let (mut test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let proxy = Receiver::start(&[Status(200)]).await;
    test_app.environment = vec![("HTTP_PROXY".into(), proxy.url.clone()), ("NO_PROXY".into(), String::new())];
    let replica = test_app.start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    replica.app.create_payment("card").await;
    wait_for_deliveries(&replica.app, &endpoint, 1).await;
    assert_eq!((receiver.list_requests().len(), proxy.list_requests().len()), (1, 0));
}
