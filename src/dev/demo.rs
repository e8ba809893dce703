//! `payonce dev --demo`: generates payments and a periodic vendor outage, so that the console has data.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::IndexedRandom;

use super::sandbox::Sandbox;
use crate::domain::{ChildRequest, Kind, PaymentRequest, Status};
use crate::services::{Result, Services, Submission, Wait};

/// Low, so that a payment exhausts its retries within a minute.
pub const MAX_ATTEMPTS: u32 = 3;

const CUSTOMERS: [&str; 8] = ["ada", "bao", "chidi", "dagny", "emre", "farah", "goran", "hana"];
const CURRENCIES: [&str; 5] = ["USD", "USD", "EUR", "EUR", "JPY"];
const ORDERS_BETWEEN_OUTAGES: u64 = 900;

/// Never returns.
pub async fn generate_traffic(services: Arc<Services>, sandbox: Sandbox, app: &'static str, vendor: &'static str) {
    // Derived from the clock, so that a second run repeats no order number.
    let first_order_number = services.now().0.cast_unsigned() / 100_000 % 1_000_000_000;
    for index in 0..=u64::MAX {
        let cycle_index = index % ORDERS_BETWEEN_OUTAGES;
        let latency_factor = if (60..260).contains(&cycle_index) { 8 } else { 1 };
        let latency = Duration::from_millis(rand::random_range(40..160) * latency_factor);
        let _ = sandbox.configure(|conditions| conditions.latency = latency);
        // Set only at these two indexes, so that an outage which the user has started is not overwritten.
        if matches!(cycle_index, 100 | 220) {
            sandbox.set_outage(cycle_index == 100);
        }

        let order = Order {
            services: services.clone(),
            app,
            index,
            reference: format!("order-{}", first_order_number + index),
        };
        let request = PaymentRequest { vendor: Some(vendor.into()), ..order.build_request(&sandbox) };
        tokio::spawn(order.submit_payment(request));
        tokio::time::sleep(Duration::from_millis(rand::random_range(120..450))).await;
    }
}

struct Order {
    services: Arc<Services>,
    app: &'static str,
    index: u64,
    reference: String,
}

impl Order {
    fn build_request(&self, sandbox: &Sandbox) -> PaymentRequest {
        // The faults that open an exception come first, and are rare afterwards.
        let (token, always_fails) = match (self.index % 600, self.index % 29) {
            (0 | 3 | 8, _) => ("tok_stuck", true),
            (1, _) => ("tok_wrong_amount", false),
            (5, _) => ("tok_reject", false),
            (_, 2 | 17) => ("tok_decline", false),
            (_, 4) => ("tok_drop", false),
            (_, 9) => ("tok_processing", false),
            _ => ("tok_ok", false),
        };
        let payment_method = format!("{token}_{}", self.reference);
        if always_fails {
            let _ = sandbox.script(&payment_method, &["500"; MAX_ATTEMPTS as usize]);
        }
        let choose_value = |values: &[&'static str]| *values.choose(&mut rand::rng()).expect("`values` is not empty");
        let currency = choose_value(&CURRENCIES).parse().expect("`CURRENCIES` has ISO 4217 codes");
        PaymentRequest {
            customer: Some(format!("cus_{}", choose_value(&CUSTOMERS))),
            reference: Some(self.reference.clone()),
            capture: Some(self.index % 13 != 6),
            ..PaymentRequest::new(rand::random_range(5..400) * 100 - 1, currency, payment_method)
        }
    }

    /// Also captures an authorization, and refunds some payments.
    async fn submit_payment(self, request: PaymentRequest) -> Result<()> {
        let submission = Submission { app: self.app.into(), idempotency_key: self.reference, traceparent: None };
        let (payments, wait) =
            (&self.services.payments, Some(Wait { timeout: Duration::from_mins(2), admission: None }));
        let payment = payments.create_payment(submission.clone(), request, wait).await?.operation;
        let (kind, amount) = match payment.status() {
            Status::Pending => (Kind::Capture, None),
            Status::Succeeded if self.index % 11 == 7 => (Kind::Refund, Some(payment.intent.money.amount / 2)),
            _ => return Ok(()),
        };
        let request = ChildRequest { amount, ..ChildRequest::default() };
        payments.create_child(submission, payment.id(), kind, request, None).await.map(drop)
    }
}
