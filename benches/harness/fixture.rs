//! Generated test payments. Every field is derived from `seed` and `number`, so a request can be replayed at any time.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::http::Message;
use super::{APPS, TestEnvironment};

const CURRENCIES: [&str; 5] = ["USD", "USD", "EUR", "GBP", "JPY"];
const CUSTOMER_COUNT: u64 = 100_000;

#[derive(Clone, Copy, Hash)]
pub struct PaymentFixture {
    pub seed: u64,
    pub number: u64,
}

impl PaymentFixture {
    /// Returns a pseudo-random number below `limit`, deterministic for this fixture and `label`.
    pub fn derive_number(self, label: &str, limit: u64) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self, label)) % limit
    }

    pub fn amount(self) -> u64 {
        100 + self.derive_number("amount", 50_000)
    }

    pub fn reference(self) -> String {
        format!("order-{}", self.number)
    }

    /// Half of the fixtures have a customer.
    pub fn customer(self) -> Option<String> {
        Some(self.derive_number("customer", 2 * CUSTOMER_COUNT))
            .filter(|&value| value < CUSTOMER_COUNT)
            .map(|value| format!("cus_{value}"))
    }

    /// Returns a payment method that is unique to this fixture and behaves like the sandbox token `token`.
    pub fn format_payment_method(self, token: &str) -> String {
        format!("{token}_{}", self.number)
    }

    pub fn idempotency_key(self, kind: &str) -> String {
        format!("{kind}-{}", self.number)
    }

    pub fn app_key(self, environment: &TestEnvironment) -> &str {
        &environment.app_keys[self.derive_number("app", APPS.len() as u64) as usize]
    }

    /// `fields` are additional JSON members of the body, such as `"capture":false`.
    pub fn build_payment_request(self, environment: &TestEnvironment, token: &str, fields: &[&str]) -> Message {
        let currency = CURRENCIES[self.derive_number("currency", CURRENCIES.len() as u64) as usize];
        let (amount, method, reference) = (self.amount(), self.format_payment_method(token), self.reference());
        let mut body = format!(
            r#"{{"amount":{amount},"currency":"{currency}","payment_method":"{method}","reference":"{reference}""#
        );
        if let Some(customer) = self.customer() {
            let _ = write!(body, r#","customer":"{customer}""#);
        }
        let _ = match self.derive_number("metadata", 4) {
            0 => write!(body, r#","metadata":{{"cart":"{:x}"}}"#, self.derive_number("cart", u64::MAX)),
            1 => write!(body, r#","description":"Zoë's plan","metadata":{{"invoice":"{}","seats":"3"}}"#, self.number),
            _ => Ok(()),
        };
        body.extend(fields.iter().flat_map(|field| [",", field]).chain(["}"]));
        Message::post("/v1/payments", self.app_key(environment), body)
            .with_header("idempotency-key", &self.idempotency_key("payment"))
    }

    pub fn refund_amount(self) -> u64 {
        1 + self.derive_number("refund", self.amount())
    }

    /// Builds a partial `refund`, or a full `capture` or `cancel`, according to `kind`.
    pub fn build_child_request(self, environment: &TestEnvironment, kind: &str, payment_id: &str) -> Message {
        let body = if kind == "refund" { format!(r#"{{"amount":{}}}"#, self.refund_amount()) } else { "{}".into() };
        Message::post(&format!("/v1/payments/{payment_id}/{kind}s"), self.app_key(environment), body)
            .with_header("idempotency-key", &self.idempotency_key(kind))
    }
}
