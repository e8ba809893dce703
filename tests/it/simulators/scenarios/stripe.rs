use super::{CARD, SimulatorClient, VendorKind, build_loopback_client};
use crate::simulators::Behaviour;
use crate::simulators::TransactionKind::Charge;

const INTENTS_PATH: &str = "/v1/payment_intents";

#[tokio::test]
async fn invalid_requests_are_rejected_without_storing_the_idempotency_key() {
    let client = SimulatorClient::start(VendorKind::Stripe).await;
    for (form, param) in [
        ("amount=1000&currency=usd&payment_method_types[]=card", "payment_method_types"),
        ("amount=1000&currency=usd&off_session=true", "off_session"),
        ("amount=10.5&currency=usd", "amount"),
        ("amount=1050&currency=isk", "amount"),
        ("amount=1000", "currency"),
    ] {
        let response = client.post(INTENTS_PATH, "k", form).await;
        assert_eq!((response.status, &response.body["error"]["param"]), (400, &param.into()), "{form}");
    }
    assert_eq!(client.create_payment("k", true).await.status, 200);
    assert_eq!(client.create_payment("k", true).await.headers["idempotent-replayed"], "true");

    let account = client.vendor.get_account();
    for (key, status) in [("sk_test_wrong", 401), (account.api_key.as_str(), 400)] {
        let unversioned = build_loopback_client().get(format!("{}{INTENTS_PATH}", account.base_url)).bearer_auth(key);
        assert_eq!(unversioned.send().await.unwrap().status(), status);
    }
    let has_specs = std::env::var_os("PAYONCE_VENDOR_SPECS").is_some_and(|directory| !directory.is_empty());
    assert_eq!(
        client.vendor.find_violations().len(),
        if has_specs { 2 } else { 0 },
        "the fractional amount and the missing currency violate the schema"
    );
}

#[tokio::test]
async fn challenge_can_be_completed_failed_or_abandoned() {
    let client = SimulatorClient::start(VendorKind::Stripe).await;
    client.vendor.enqueue_behaviours(CARD, &[Behaviour::Challenge, Behaviour::Challenge, Behaviour::Challenge]).await;
    for (result, status) in [("pass", "succeeded"), ("fail", "requires_payment_method"), ("abandon", "canceled")] {
        let created =
            client.post(INTENTS_PATH, result, format!("amount=1000&currency=usd&payment_method={CARD}")).await;
        let intent = format!("{INTENTS_PATH}/{}", created.get_id());
        let confirmed =
            client.post(&format!("{intent}/confirm"), created.get_id(), "return_url=https://shop.example/back").await;
        let page = confirmed.body["next_action"]["redirect_to_url"]["url"].as_str().unwrap();
        if result == "abandon" {
            client.capture_or_cancel(created.get_id(), "cancel").await;
        }
        let page_response = build_loopback_client().get(format!("{page}?result={result}")).send().await.unwrap();
        let location = page_response.headers().get("location").map(|url| url.to_str().unwrap());
        assert_eq!(location.is_some_and(|url| url.starts_with("https://shop.example/back?")), result != "abandon");
        assert_eq!(client.get(&intent).await.body["status"], status);
    }
    client.assert_ledger(&[(Charge, 1000)]).await;
}
