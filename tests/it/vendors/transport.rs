//! Transport to a vendor: TLS, HTTP/2 and an outbound proxy.

use std::sync::{Arc, Mutex};

use axum::http::Version;
use axum::{Json, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::harness::{TestApp, generate_certificate, poll_until};

/// Starts an HTTP/2-only vendor that approves every charge. Returns its address.
async fn start_vendor([key, certificate]: &[String; 2]) -> String {
    let (key, chain) =
        (PrivateKeyDer::from_pem_file(key).unwrap(), CertificateDer::from_pem_file(certificate).unwrap());
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let mut tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![chain], key)
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into()];
    let (tls, listener) = (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = listener.local_addr().unwrap().to_string();
    let routes = Router::new().fallback(async |version: Version| {
        assert_eq!(version, Version::HTTP_2);
        Json(json!({"id": "ch_1", "status": "succeeded", "amount": 1999, "currency": "USD"}))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = tls.accept(stream).await else { continue };
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone())));
        }
    });
    address
}

/// Starts a proxy that tunnels every connection to `target`. Returns its address and the request heads that it
/// receives.
async fn start_proxy(target: String) -> (String, Arc<Mutex<String>>) {
    let (listener, request_heads) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<String>>::default());
    let (address, received) = (listener.local_addr().unwrap().to_string(), request_heads.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            received.lock().unwrap().push_str(&head);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut upstream = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut stream, &mut upstream).await });
        }
    });
    (address, request_heads)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn request_is_not_sent_until_the_vendor_certificate_is_trusted() {
    let mut test_app = TestApp::new().await;
    let [vendor_files, unrelated_files] =
        ["vendor", "unrelated"].map(|name| generate_certificate(test_app.dir.path(), name));
    test_app.set("vendors.acme.base_url", format!("https://{}", start_vendor(&vendor_files).await));
    test_app.environment = vec![("SSL_CERT_FILE".into(), unrelated_files[1].clone())];
    let untrusting_replica = test_app.start_replica().await;
    let payment = untrusting_replica.app.create_payment("card").await;
    let find_completed_attempt = async || {
        untrusting_replica.app.list_attempts(&payment).await.into_iter().find(|attempt| attempt["outcome"].is_string())
    };
    let attempt = poll_until("an attempt has an outcome", find_completed_attempt).await;
    assert_eq!(attempt["outcome"], "not_sent");
    assert!(attempt["detail"].as_str().unwrap().contains("certificate"), "{attempt}");

    test_app.environment = vec![("SSL_CERT_FILE".into(), vendor_files[1].clone())];
    test_app.start_replica().await.app.wait_for_final_status(&payment, "succeeded").await;
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn proxy_receives_only_the_connect_request_with_its_credentials() {
    let mut test_app = TestApp::new().await;
    let files = generate_certificate(test_app.dir.path(), "vendor");
    let vendor = start_vendor(&files).await;
    let (proxy, request_heads) = start_proxy(vendor.clone()).await;
    test_app.environment = vec![("SSL_CERT_FILE".into(), files[1].clone())];
    test_app.set("vendors.acme.base_url", format!("https://{vendor}"));
    let replica = test_app.set("vendors.acme.proxy", format!("http://ann:p%40ss@{proxy}")).start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("card").await, "succeeded").await;
    let expected =
        format!("CONNECT {vendor} HTTP/1.1\r\nHost: {vendor}\r\nProxy-Authorization: Basic YW5uOnBAc3M=\r\n\r\n");
    assert_eq!(*request_heads.lock().unwrap(), expected);
}
