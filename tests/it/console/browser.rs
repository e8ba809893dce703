use super::create_exhausted_payment;
use crate::harness::TestApp;
use crate::harness::browser::{Browser, ENTER};

#[tokio::test]
#[ignore = "needs Chromium"]
async fn an_operator_signs_in_finds_a_payment_and_resolves_its_exception() {
    let test_app = TestApp::new().await;
    let (replica, browser) = tokio::join!(test_app.start_replica(), Browser::start());
    browser.open(&format!("{}/console", replica.url)).await;
    browser.type_into("[name=key]", &format!("{}{ENTER}", replica.ops.key)).await;
    browser.wait_for_text("Nothing waits for a person").await;

    let (payment, _) = create_exhausted_payment(&test_app, &replica, "order-1042", 123_456).await;
    // The overview page refreshes automatically.
    browser.wait_for_text("Retries exhausted").await;
    browser.type_into("#search", &format!("order-1042{ENTER}")).await;
    browser.wait_for_text("The customer may have been charged").await;

    browser.click(".status-summary a").await;
    browser.wait_for_text("What is safe to do").await;
    browser.click("#verdict [value=failed]").await;
    browser.type_into("#verdict [name=note]", "Not in the vendor's dashboard.").await;
    browser.click("#verdict button").await;
    browser.wait_for_text("the customer will pay twice").await;
    assert_eq!(replica.app.get_operation(&payment).await["status"], "unknown");

    browser.type_into("[name=confirmed]", &format!(" {ENTER}")).await;
    browser.wait_for_text("The exception is resolved").await;
    assert_eq!(replica.app.wait_for_final_status(&payment, "failed").await["decided_by"], "ops");
    assert_eq!(browser.take_errors().await, serde_json::json!([]));
}
