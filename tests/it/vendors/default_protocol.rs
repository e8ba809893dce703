//! Implements `Simulator` for the sandbox. The sandbox sends no webhooks, so they are generated from its ledger.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use hmac::{Hmac, KeyInit, Mac};
use payonce::sandbox::{self, FinalStatus, LedgerEntry, LedgerFilter, OperationKind, Options, Sandbox};
use serde_json::json;
use sha2::Sha256;

use crate::harness::{Client, TestResponse, poll_until, start_sandbox};
use crate::simulators::{
    Account, Behaviour, Command, DeliveryOrder, History, Simulator, Transaction, TransactionKind, WebhookAttempt,
};

const WEBHOOK_SECRET: &str = "default-webhook-secret";
/// Exceeds the number of calls in any test.
const MAX_SCRIPT_STEPS: usize = 1000;

pub async fn start(key_window: Duration) -> Box<dyn Simulator> {
    let (sandbox, url) = start_sandbox(Options { key_window, ..Options::default() }).await;
    Box::new(DefaultProtocol { sandbox, url, state: Arc::default() })
}

#[derive(Clone)]
struct DefaultProtocol {
    sandbox: Sandbox,
    url: String,
    state: Arc<Mutex<AdapterState>>,
}

#[derive(Default)]
struct AdapterState {
    cards: Vec<String>,
    webhook_url: String,
    /// The number of ledger entries that have been sent as webhooks.
    sent_entry_count: usize,
    webhooks: Vec<WebhookAttempt>,
}

impl DefaultProtocol {
    fn get_ledger(&self) -> Vec<LedgerEntry> {
        self.sandbox.list_entries(&LedgerFilter::default())
    }

    async fn send_webhook(&self, entry: &LedgerEntry, status: &str) {
        let event = match entry.kind {
            OperationKind::Charge | OperationKind::Authorization => "charge.updated",
            OperationKind::Refund => "refund.updated",
            OperationKind::Capture => "capture.updated",
            OperationKind::Cancel => "cancel.updated",
        };
        let LedgerEntry { id, operation_id, amount, currency, .. } = entry;
        let data =
            json!({"id": id, "operation_id": operation_id, "status": status, "amount": amount, "currency": currency});
        let body = json!({"id": format!("{id}.{status}"), "type": event, "data": data}).to_string();
        let timestamp = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mac = Hmac::<Sha256>::new_from_slice(WEBHOOK_SECRET.as_bytes())
            .unwrap()
            .chain_update(format!("{timestamp}.{body}"));
        let url = self.state.lock().unwrap().webhook_url.clone();
        let request =
            Client::new(&url, "none").build_request(http::Method::POST, "").header("webhook-timestamp", timestamp);
        let request = request.header("webhook-signature", hex::encode(mac.finalize().into_bytes()));
        let status = Some(TestResponse::fetch(request.body(body)).await.status);
        self.state.lock().unwrap().webhooks.push(WebhookAttempt { event: event.into(), status });
    }

    fn reset_scripts(&self) {
        for card in &self.state.lock().unwrap().cards {
            self.sandbox.release_calls(card);
            self.sandbox.script(card, &["ok"]).unwrap();
        }
    }
}

#[async_trait]
impl Simulator for DefaultProtocol {
    fn get_account(&self) -> Account {
        let (api_key, webhook_secret) = (sandbox::DEFAULT_API_KEY.into(), WEBHOOK_SECRET.into());
        Account { base_url: self.url.clone(), api_key, webhook_secret, merchant: None }
    }

    async fn enqueue_behaviours(&self, card: &str, behaviours: &[Behaviour]) {
        let repeat_after_first = |first, repeated| [vec![first], vec![repeated; MAX_SCRIPT_STEPS - 1]].concat();
        let steps = behaviours.iter().flat_map(|behaviour| match behaviour {
            Behaviour::Succeed => vec!["ok"],
            Behaviour::DropResponse => vec!["ok+drop"],
            Behaviour::DropDeclineResponse => vec!["decline+drop"],
            Behaviour::ErrorBefore => vec!["500"],
            Behaviour::ErrorAfter => vec!["ok+500"],
            Behaviour::StoredError { executed } => repeat_after_first(if *executed { "ok+500" } else { "500" }, "500"),
            Behaviour::Decline(_) => vec!["decline"],
            Behaviour::Block => repeat_after_first("late", "409"),
            Behaviour::RateLimit => vec!["429"],
            Behaviour::Processing => vec!["processing"],
            Behaviour::AccountError => vec!["403"],
            Behaviour::Challenge => vec!["redirect"],
            Behaviour::WebhookFirst => vec!["ok+hold"],
        });
        self.sandbox.script(card, &steps.collect::<Vec<_>>()).unwrap();
        self.state.lock().unwrap().cards.push(card.into());
        if behaviours == [Behaviour::WebhookFirst] {
            let (vendor, card, entry_index) = (self.clone(), card.to_owned(), self.get_ledger().len());
            tokio::spawn(async move {
                let poller = vendor.clone();
                let entry =
                    poll_until("the call executes", async move || poller.get_ledger().into_iter().nth(entry_index))
                        .await;
                vendor.send_webhook(&entry, "succeeded").await;
                vendor.sandbox.release_calls(&card);
            });
        }
    }

    async fn run_command(&self, command: Command<'_>) -> anyhow::Result<()> {
        match command {
            // The sandbox expires idempotency keys by its own clock.
            Command::UnblockCalls | Command::ExpireKeys => self.reset_scripts(),
            Command::SetLookupLag(is_lagging) => {
                self.sandbox.configure(|options| options.lookup_lag = Duration::from_hours(is_lagging.into()))?
            }
            Command::CompletePending { card, succeed } => {
                let final_status = if succeed { FinalStatus::Succeeded } else { FinalStatus::Declined };
                anyhow::ensure!(
                    self.sandbox.finish_processing(card, final_status) > 0,
                    "card {card} has no processing operation"
                );
            }
            Command::ReverseLatest { card } => {
                self.send_webhook(&self.sandbox.entries(card).pop().unwrap(), "declined").await
            }
            Command::SetWebhookUrl(url) => self.state.lock().unwrap().webhook_url = url.into(),
            Command::PauseWebhooks => {}
            Command::ResumeWebhooks(order) => {
                let mut entries = self.get_ledger();
                let sent_entry_count =
                    std::mem::replace(&mut self.state.lock().unwrap().sent_entry_count, entries.len());
                entries.drain(..sent_entry_count);
                if matches!(order, DeliveryOrder::Reversed) {
                    entries.reverse();
                }
                let repeat_count = if matches!(order, DeliveryOrder::Twice) { 2 } else { 1 };
                for entry in entries.iter().cycle().take(repeat_count * entries.len()) {
                    self.send_webhook(entry, "succeeded").await;
                }
            }
        }
        Ok(())
    }

    async fn get_history(&self) -> History {
        let convert_entry = |entry: LedgerEntry| Transaction {
            kind: match entry.kind {
                OperationKind::Charge => TransactionKind::Charge,
                OperationKind::Authorization => TransactionKind::Authorization,
                OperationKind::Refund => TransactionKind::Refund,
                OperationKind::Capture => TransactionKind::Capture,
                OperationKind::Cancel => TransactionKind::Release,
            },
            payment: entry.charge.unwrap_or(entry.id),
            card: entry.payment_method,
            amount: entry.amount.try_into().unwrap(),
            currency: entry.currency,
        };
        let webhooks = self.state.lock().unwrap().webhooks.clone();
        History { ledger: self.get_ledger().into_iter().map(convert_entry).collect(), calls: Vec::new(), webhooks }
    }

    fn find_violations(&self) -> Vec<String> {
        self.get_ledger().iter().filter_map(|entry| Some(format!("{:?}", entry.violation?))).collect()
    }
}
