//! Simulated apps: clients that retry and redeliver requests, and a feed consumer that refunds, captures and cancels.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::time::sleep;

use crate::faults::LoadThrottle;
use crate::fleet::{Client, Fleet};
use crate::harness::TestEnvironment;
use crate::harness::fixture::PaymentFixture;
use crate::harness::http::Message;
use crate::harness::receiver::parse_event_number;
use crate::invariants::{Intent, Kind, Observation, Records, Status};

const IDLE_INTERVAL: Duration = Duration::from_millis(25);

/// Returns the sandbox token for `fixture`, and the child operation that follows the payment, if any.
fn select_scenario(fixture: PaymentFixture) -> (&'static str, Option<Kind>) {
    match fixture.derive_number("plan", 200) {
        0..6 => ("tok_decline", None),
        6 => (DECLINE_DROPPED_TOKEN, None),
        7 => ("tok_processing", None),
        8..13 => ("tok_ok", Some(Kind::Refund)),
        13 => ("tok_refund_decline", Some(Kind::Refund)),
        14..18 => ("tok_ok", Some(Kind::Capture)),
        18 => ("tok_ok", Some(Kind::Cancel)),
        _ => ("tok_ok", None),
    }
}

/// The token of payment methods that are scripted with `decline+drop`.
const DECLINE_DROPPED_TOKEN: &str = "tok_scripted";

pub struct Apps<'a> {
    environment: &'a TestEnvironment,
    fleet: &'a Fleet<'a>,
    throttle: &'a LoadThrottle,
    seed: u64,
    /// Requested operations for which the feed has not reported a final status.
    open_intents: RefCell<HashSet<Intent>>,
    child_tasks: RefCell<VecDeque<Task>>,
    fixtures_with_child: RefCell<HashSet<u64>>,
    busy_caller_count: Cell<usize>,
    /// The number of events that the receiver must get.
    pub app_event_count: Cell<usize>,
    pub records: RefCell<Records>,
    /// Responses with a status other than 200, 201 or 503.
    pub unexpected_responses: RefCell<Vec<String>>,
}

struct Task {
    fixture: PaymentFixture,
    request: Message,
    amount: u64,
}

/// An operation, or the alert or exception of an operator event.
#[derive(Deserialize)]
struct ApiObject<'a> {
    id: &'a str,
    status: &'a str,
    idempotency_key: Option<&'a str>,
    amount: Option<u64>,
}

#[derive(Deserialize)]
struct Event<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    data: ApiObject<'a>,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    data: Vec<Event<'a>>,
    has_more: bool,
}

impl<'a> Apps<'a> {
    pub fn new(environment: &'a TestEnvironment, fleet: &'a Fleet<'a>, throttle: &'a LoadThrottle, seed: u64) -> Self {
        Self {
            environment,
            fleet,
            throttle,
            seed,
            open_intents: RefCell::default(),
            child_tasks: RefCell::default(),
            fixtures_with_child: RefCell::default(),
            busy_caller_count: Cell::default(),
            app_event_count: Cell::default(),
            records: RefCell::default(),
            unexpected_responses: RefCell::default(),
        }
    }

    pub fn count_open_operations(&self) -> usize {
        self.open_intents.borrow().len()
    }

    pub fn are_done(&self) -> bool {
        self.throttle.is_finished() && self.count_open_operations() == 0 && self.busy_caller_count.get() == 0
    }

    /// Runs one client. Returns only on an error.
    pub async fn run_caller(&self) -> Result<()> {
        let (mut client, mut duplicate_client) = (Client::new(self.fleet), Client::new(self.fleet));
        loop {
            let Some(task) = self.take_next_task()? else {
                sleep(IDLE_INTERVAL).await;
                continue;
            };
            self.busy_caller_count.update(|busy| busy + 1);
            // Simulates an at-least-once queue, which delivers some messages to two consumers concurrently and
            // redelivers others much later.
            let duplicate = match task.fixture.derive_number("redelivery", 40) {
                0 => Some(&task),
                1 => Some(&self.build_payment_task(task.fixture.derive_number("earlier", task.fixture.number + 1))),
                _ => None,
            };
            let redelivery = async {
                if let Some(duplicate) = duplicate {
                    self.execute_task(&mut duplicate_client, duplicate).await
                } else {
                    Ok(())
                }
            };
            tokio::try_join!(self.execute_task(&mut client, &task), redelivery)?;
            self.busy_caller_count.update(|busy| busy - 1);
        }
    }

    fn take_next_task(&self) -> Result<Option<Task>> {
        if let Some(child_task) = self.child_tasks.borrow_mut().pop_front() {
            return Ok(Some(child_task));
        }
        let Some(number) = self.throttle.reserve_payment_number(self.count_open_operations()) else { return Ok(None) };
        self.open_intents.borrow_mut().insert(Intent { fixture_number: number, kind: Kind::Payment });
        let task = self.build_payment_task(number);
        if select_scenario(task.fixture).0 == DECLINE_DROPPED_TOKEN {
            self.environment
                .sandbox
                .script(&task.fixture.format_payment_method(DECLINE_DROPPED_TOKEN), &["decline+drop"])?;
        }
        Ok(Some(task))
    }

    fn build_payment_task(&self, number: u64) -> Task {
        let fixture = PaymentFixture { seed: self.seed, number };
        let request = match select_scenario(fixture) {
            (token, Some(Kind::Capture | Kind::Cancel)) => {
                fixture.build_payment_request(self.environment, token, &[r#""capture":false"#])
            }
            (token, _) => fixture.build_payment_request(self.environment, token, &[]),
        };
        Task { fixture, request, amount: fixture.amount() }
    }

    async fn execute_task(&self, client: &mut Client<'_>, Task { request, amount, .. }: &Task) -> Result<()> {
        let response = client.send_with_retries(request).await;
        if matches!(response.status(), 200 | 201) {
            let acknowledged = Observation { amount: *amount, ..response.parse_json::<ApiObject>()?.to_observation()? };
            self.records.borrow_mut().acknowledged.push(acknowledged);
        } else {
            self.unexpected_responses.borrow_mut().push(format!("{request} returned {response}"));
        }
        Ok(())
    }

    /// Polls the event feed. Returns only on an error.
    pub async fn follow_feed(&self) -> Result<()> {
        let mut client = Client::new(self.fleet);
        loop {
            let after = self.last_event().map(|last| format!("&starting_after=evt_{last}")).unwrap_or_default();
            let response = client
                .send_with_retries(&Message::get(
                    &format!("/v1/events?limit=100{after}"),
                    &self.environment.operator_key,
                ))
                .await;
            ensure!(response.status() == 200, "the feed returned {response}");
            let page: Page = response.parse_json()?;
            page.data.iter().try_for_each(|event| self.handle_event(event))?;
            if !page.has_more {
                // The interval is short because a reader is most likely to skip an event at the head of the feed.
                sleep(IDLE_INTERVAL / 5).await;
            }
        }
    }

    pub fn last_event(&self) -> Option<u64> {
        self.records.borrow().feed.last().map(|(event, _)| *event)
    }

    fn handle_event(&self, event: &Event) -> Result<()> {
        let is_for_operators = event.kind.starts_with("alert.") || event.kind.starts_with("exception.");
        let observation = (!is_for_operators).then(|| event.data.to_observation()).transpose()?;
        self.records.borrow_mut().feed.push((
            parse_event_number(event.id).with_context(|| format!("invalid event id {}", event.id))?,
            observation,
        ));
        let Some(Observation { intent, status, .. }) = observation else { return Ok(()) };
        self.app_event_count.update(|count| count + 1);
        if status != Status::Open {
            self.open_intents.borrow_mut().remove(&intent);
        }
        let fixture = PaymentFixture { seed: self.seed, number: intent.fixture_number };
        let (kind, amount) = match (event.kind, select_scenario(fixture).1) {
            ("payment.succeeded", Some(Kind::Refund)) => (Kind::Refund, fixture.refund_amount()),
            ("payment.requires_action", Some(kind)) => (kind, fixture.amount()),
            _ => return Ok(()),
        };
        if self.fixtures_with_child.borrow_mut().insert(fixture.number) {
            self.open_intents.borrow_mut().insert(Intent { kind, ..intent });
            let request = fixture.build_child_request(self.environment, kind.into(), event.data.id);
            self.child_tasks.borrow_mut().push_back(Task { fixture, request, amount });
        }
        Ok(())
    }
}

impl ApiObject<'_> {
    fn to_observation(&self) -> Result<Observation> {
        parse_observation(
            self.id,
            self.idempotency_key.unwrap_or_default(),
            self.status,
            self.amount.unwrap_or_default(),
        )
    }
}

/// `id` is in API or database format. `idempotency_key` encodes the operation's kind and fixture number.
pub fn parse_observation(id: &str, idempotency_key: &str, status: &str, amount: u64) -> Result<Observation> {
    let parse = || {
        let (kind, number) = idempotency_key.split_once('-')?;
        let intent = Intent { fixture_number: number.parse().ok()?, kind: kind.parse().ok()? };
        let id = id.rsplit('_').next()?.parse::<uuid::Uuid>().ok()?.as_u128();
        Some(Observation { intent, id, status: status.parse().ok()?, amount })
    };
    parse().with_context(|| {
        format!("unexpected operation {id} with status {status} and idempotency key {idempotency_key:?}")
    })
}
