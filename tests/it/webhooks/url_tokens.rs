//! Only an endpoint's owner can read a token in its URL.

use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::{TestApp, get_id, wait_until};

const TOKEN: &str = "url-token-0451";

#[tokio::test]
async fn only_the_owner_reads_the_path_and_the_query() {
    let mut test_app = TestApp::new().await;
    test_app.set("webhooks", json!({"allow_networks": ["127.0.0.0/8"], "schedule": ["50ms"]}));
    let replica = test_app.start_replica().await;
    let (app, operator, viewer) =
        (&replica.app, &replica.ops, &replica.app.with_key(&test_app.create_key("viewer", "vic")));
    // Closing each connection makes the HTTP client return an error, which by default contains the URL.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let (url, redacted_url) = (format!("{origin}/services/{TOKEN}?token={TOKEN}"), format!("{origin}/[redacted]"));

    let mut paths = Vec::new();
    for owner in [app, operator] {
        let endpoint = owner.post("/v1/webhook-endpoints", json!({"url": url})).await.expect_status(201);
        let path = format!("/v1/webhook-endpoints/{}", get_id(&endpoint));
        assert_eq!(owner.get(&path).await.expect_status(200)["url"], url);
        assert_eq!(viewer.get(&path).await.expect_status(200)["url"], redacted_url);
        paths.push(path);
    }
    let app_path = &paths[0];
    assert_eq!(operator.get(app_path).await.expect_status(200)["url"], redacted_url);
    let redelivery = operator.post(&format!("{app_path}/redeliver"), json!({"since": "2020-01-01T00:00:00Z"})).await;
    assert_eq!(redelivery.expect_status(202)["url"], redacted_url);

    app.create_payment("card").await;
    wait_until("an alert is open", async || !viewer.list("/v1/alerts").await.is_empty()).await;
    for path in ["/v1/webhook-endpoints", "/v1/alerts", "/v1/events", "/metrics", &format!("{app_path}/deliveries")] {
        let response = viewer.get(path).await;
        assert!(response.status == 200 && !response.text.contains(TOKEN), "{path}: {}", response.text);
    }
    assert!(!replica.read_log().contains(TOKEN));
}
