//! A connection is reusable after any response that lacks `connection: close`.

use tokio::io::AsyncReadExt;

use crate::harness::{Connection, Replica, TestApp};

/// Builds the request line and valid headers, so that only the body can cause a rejection.
fn build_payment_head(replica: &Replica) -> String {
    format!("POST /v1/payments HTTP/1.1\r\nauthorization: Bearer {}\r\nidempotency-key: k", replica.app.key)
}

#[tokio::test]
async fn connection_is_reusable_after_each_error_response() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let build_head = |key| format!("POST /v1/payments HTTP/1.1\r\nauthorization: Bearer {key}");
    let mut connection = Connection::connect(&replica).await;
    // Larger than a single read by the server.
    let body = " ".repeat(200_000);
    for (head, status) in [
        ("POST /v1/payments HTTP/1.1", 401),
        (&build_head(&replica.ops.key), 403),
        (&build_head(&replica.app.key), 400),
        (&build_payment_head(&replica), 413),
        ("POST /v2 HTTP/1.1", 404),
        ("PUT /v1/payments HTTP/1.1", 405),
        ("POST /console/sign-in HTTP/1.1", 422),
    ] {
        for framed_body in [
            format!("content-length: {}\r\n\r\n{body}", body.len()),
            format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len()),
        ] {
            connection.send(&format!("{head}\r\nhost: x\r\n{framed_body}")).await;
            assert_eq!(connection.read_response().await, (status, false), "{head}");
        }
    }

    let payment = r#"{"amount": 1, "currency": "USD", "payment_method": "card"}"#;
    let framed_body = format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{payment}\r\n0\r\n\r\n", payment.len());
    connection.send(&format!("{}\r\nhost: x\r\n{framed_body}", build_payment_head(&replica))).await;
    assert_eq!(connection.read_response().await, (201, false));
}

#[tokio::test]
async fn stalled_body_times_out_and_overload_returns_503() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("server.max_requests", 1).start_replica().await;
    let start_stalled_request = async |head: &str| {
        let mut connection = Connection::connect(&replica).await;
        connection.send(&format!("{head}\r\nhost: x\r\nexpect: 100-continue\r\ncontent-length: 99\r\n\r\n")).await;
        assert_eq!(connection.read_response().await, (100, false));
        connection
    };
    let (unauthorized, admitted) = (
        start_stalled_request("POST /v1/payments HTTP/1.1").await,
        start_stalled_request(&build_payment_head(&replica)).await,
    );
    let overloaded_response = replica.app.get("/v1/payments").await;
    assert_eq!(overloaded_response.headers["retry-after"], "1");
    overloaded_response.assert_error(503, "overloaded");
    replica.app.get("/healthz").await.expect_status(200);

    for (mut connection, status) in [(unauthorized, 401), (admitted, 408)] {
        assert_eq!(connection.read_response().await, (status, true));
        assert_eq!(connection.0.read(&mut [0]).await.unwrap(), 0);
    }
    replica.app.create_payment("card").await;
}

#[tokio::test]
async fn content_length_above_the_drain_limit_gets_a_problem_and_closes_the_connection() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let mut connection = Connection::connect(&replica).await;
    let headers = "host: x\r\nx-request-id: large\r\ncontent-length: 20000000";
    connection.send(&format!("{}\r\n{headers}\r\n\r\n", build_payment_head(&replica))).await;
    let mut response = String::new();
    connection.0.read_to_string(&mut response).await.unwrap();
    for expected in ["HTTP/1.1 413", "connection: close", "x-request-id: large", r#""code":"body_too_large""#] {
        assert!(response.contains(expected), "no {expected} in {response}");
    }
}
