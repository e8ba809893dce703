//! The interface through which tests control and inspect a simulated vendor.

use async_trait::async_trait;
use serde_json::Value;

#[async_trait]
pub trait Simulator: Send + Sync {
    fn get_account(&self) -> Account;

    /// Queues one behaviour for each of the next charges, captures, cancels and refunds of `card`; later calls succeed.
    /// A call with a known idempotency key consumes a behaviour only if it is a [transport
    /// fault](Behaviour::is_transport_fault).
    async fn enqueue_behaviours(&self, card: &str, behaviours: &[Behaviour]);

    /// Returns after the webhooks that `command` triggers are acknowledged. Fails if `command` matches no object.
    async fn run_command(&self, command: Command<'_>) -> anyhow::Result<()>;

    async fn get_history(&self) -> History;

    /// Lists the recorded requests, responses and webhooks that violate the vendor's OpenAPI document, if available.
    fn find_violations(&self) -> Vec<String>;
}

/// The URL and credentials for a connector's settings.
#[derive(Clone, Debug)]
pub struct Account {
    pub base_url: String,
    pub api_key: String,
    pub webhook_secret: String,
    /// Adyen's merchant account, or Square's location.
    pub merchant: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Succeed,
    /// Executes, then closes the connection.
    DropResponse,
    /// Declines, then closes the connection.
    DropDeclineResponse,
    /// Returns 500 without executing or storing the idempotency key.
    ErrorBefore,
    /// Executes and returns 500. The idempotency key replays the actual result.
    ErrorAfter,
    /// Returns 500, which the idempotency key replays until it expires.
    StoredError {
        executed: bool,
    },
    /// Declines a charge, a refund or an Adyen modification, or expires a Stripe authorization. Other calls cannot be
    /// declined.
    Decline(Decline),
    /// Locks the idempotency key and blocks before execution until [`Command::UnblockCalls`], even if the client
    /// disconnects.
    Block,
    /// Returns 429 without executing.
    RateLimit,
    /// Returns a merchant account error without executing. Stripe replays it for the same idempotency key.
    AccountError,
    /// Leaves a charge, a refund or an Adyen modification pending until [`Command::CompletePending`].
    Processing,
    /// Requires 3-D Secure. An on-session Stripe payment waits for [`Command::CompletePending`]; others are declined.
    Challenge,
    /// Executes, and delivers its webhooks before the response, even while webhook delivery is paused.
    WebhookFirst,
}

impl Behaviour {
    /// Whether the fault occurs between the client and the vendor's idempotency layer.
    pub fn is_transport_fault(self) -> bool {
        matches!(self, Self::DropResponse | Self::ErrorBefore | Self::ErrorAfter | Self::RateLimit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decline {
    /// Insufficient funds: a later retry may succeed.
    Soft,
    /// A stolen or blocked card: must not be retried.
    Hard,
    /// Authentication was required, or failed.
    NeedsCustomer,
}

#[derive(Clone, Copy, Debug)]
pub enum Command<'a> {
    /// Resumes the calls that are currently blocked.
    UnblockCalls,
    /// Deletes the idempotency key of every completed call, so that a repeated request executes again.
    ExpireKeys,
    /// While true, lists and searches omit new objects. Reads by id stay consistent, as at the real vendors.
    SetLookupLag(bool),
    /// Completes every operation of `card` that is processing or waiting for 3-D Secure.
    CompletePending {
        card: &'a str,
        succeed: bool,
    },
    /// Reverses the latest successful refund of `card` or, at Adyen, its latest capture.
    ReverseLatest {
        card: &'a str,
    },
    /// Sets the webhook URL. Webhooks are discarded until it is set.
    SetWebhookUrl(&'a str),
    PauseWebhooks,
    /// Delivers the buffered webhooks and resumes delivery.
    ResumeWebhooks(DeliveryOrder),
}

#[derive(Clone, Copy, Debug)]
pub enum DeliveryOrder {
    InOrder,
    Reversed,
    /// The whole sequence, delivered twice.
    Twice,
}

/// The vendor's ledger entries, received calls and webhook attempts, oldest first.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub ledger: Vec<Transaction>,
    pub calls: Vec<RecordedCall>,
    pub webhooks: Vec<WebhookAttempt>,
}

impl History {
    pub fn get_transactions(&self, card: &str) -> Vec<(TransactionKind, i64)> {
        self.ledger
            .iter()
            .filter(|transaction| transaction.card == card)
            .map(|transaction| (transaction.kind, transaction.amount))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transaction {
    pub kind: TransactionKind,
    /// The vendor's id of the payment.
    pub payment: String,
    pub card: String,
    /// In the vendor's minor units.
    pub amount: i64,
    /// The ISO 4217 code, in upper case.
    pub currency: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionKind {
    Charge,
    Authorization,
    Capture,
    /// A canceled authorization. The remainder of a partial capture is released without an entry.
    Release,
    Refund,
    CaptureReversal,
    RefundReversal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedCall {
    pub method: String,
    pub path: String,
    /// The body, or the query of a GET. A form's values are strings.
    pub params: Value,
    pub key: Option<String>,
    /// Set if the call is valid and can create a ledger entry.
    pub card: Option<String>,
    pub outcome: CallOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOutcome {
    InProgress,
    Dropped,
    Responded(u16),
    Replayed(u16),
}

/// One delivery attempt of a webhook.
#[derive(Clone, Debug, PartialEq)]
pub struct WebhookAttempt {
    /// The vendor's name for the event.
    pub event: String,
    /// `None` if the receiver did not respond.
    pub status: Option<u16>,
}
