//! The drill's invariant checks. The vendor's ledger is the source of truth, and is matched by payment method instead
//! of by payonce's ids.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// A logical operation that a client expects to be executed exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Intent {
    pub fixture_number: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Payment,
    Refund,
    Capture,
    Cancel,
    /// Occurs only in the ledger: the authorization of a payment with `capture: false`.
    Authorization,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[strum(serialize = "pending", serialize = "unknown")]
    Open,
    Succeeded,
    Failed,
}

/// A snapshot of an operation from a response, an event or the database.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub intent: Intent,
    pub id: u128,
    pub status: Status,
    pub amount: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct LedgerEntry {
    pub intent: Intent,
    pub amount: u64,
    /// Whether the sandbox flagged the entry as an invariant violation.
    pub is_violation: bool,
}

#[derive(Default)]
pub struct Records {
    /// Every 2xx response, with the amount that the client requested.
    pub acknowledged: Vec<Observation>,
    pub stored_operations: Vec<Observation>,
    /// The events read from the feed during the run. Operator events have no `Observation`.
    pub feed: Vec<(u64, Option<Observation>)>,
    /// The ids of the events in the database after the run.
    pub stored_events: Vec<u64>,
    pub webhooks: HashSet<u64>,
    pub ledger: Vec<LedgerEntry>,
}

/// One message per invariant violation, by category.
#[derive(Debug, Default)]
pub struct Violations {
    pub double_charges: Vec<String>,
    pub lost_payments: Vec<String>,
    pub wrong_statuses: Vec<String>,
    pub missing_events: Vec<String>,
    pub missing_webhooks: Vec<String>,
    pub not_final: Vec<String>,
}

impl Violations {
    pub fn from_records(records: &Records) -> Self {
        let mut violations = Self::default();
        let (stored_operations, duplicate_operations) =
            index_by_key(&records.stored_operations, |stored| stored.intent);
        let (ledger, duplicates) = index_by_key(&records.ledger, |entry| entry.intent);
        let flagged_entries = ledger.values().filter(|entry| entry.is_violation);
        violations
            .double_charges
            .extend(duplicate_operations.iter().map(|duplicate| format!("duplicate operation: {duplicate:?}")));
        violations.double_charges.extend(
            duplicates
                .iter()
                .chain(flagged_entries)
                .map(|extra| format!("duplicate or invalid ledger entry: {extra:?}")),
        );

        for entry in ledger.values() {
            let Intent { fixture_number, kind } = entry.intent;
            if !stored_operations.contains_key(&Intent {
                fixture_number,
                kind: if kind == Kind::Authorization { Kind::Payment } else { kind },
            }) {
                violations.lost_payments.push(format!("not in the database: {entry:?}"));
            }
        }
        records.stored_operations.iter().for_each(|stored| violations.compare_with_ledger(stored, &ledger));
        let published = records.feed.iter().filter_map(|(_, observation)| observation.as_ref());
        for observation in records.acknowledged.iter().chain(published) {
            violations.compare_with_stored(observation, stored_operations.get(&observation.intent).copied());
        }
        violations.check_feed(records);
        violations
    }

    pub fn list_categories(&self) -> [(&'static str, &[String]); 6] {
        [
            ("double charges", &self.double_charges),
            ("lost payments", &self.lost_payments),
            ("wrong statuses", &self.wrong_statuses),
            ("missing events", &self.missing_events),
            ("missing webhooks", &self.missing_webhooks),
            ("not final", &self.not_final),
        ]
    }

    fn compare_with_ledger(&mut self, stored: &Observation, ledger: &HashMap<Intent, &LedgerEntry>) {
        let get_amount = |kind| ledger.get(&Intent { kind, ..stored.intent }).map(|entry| entry.amount);
        let (settled_amount, is_still_authorized) = match stored.intent.kind {
            Kind::Payment => (
                get_amount(Kind::Payment).or(get_amount(Kind::Capture)),
                get_amount(Kind::Authorization) != get_amount(Kind::Cancel),
            ),
            kind => (get_amount(kind), false),
        };
        match stored.status {
            Status::Open => self.not_final.push(format!("{stored:?}")),
            Status::Succeeded if settled_amount == Some(stored.amount) => {}
            Status::Failed if settled_amount.is_none() && !is_still_authorized => {}
            _ => self.wrong_statuses.push(format!("the ledger amount is {settled_amount:?} for {stored:?}")),
        }
    }

    fn compare_with_stored(&mut self, observed: &Observation, stored: Option<&Observation>) {
        match stored.filter(|stored| stored.id == observed.id) {
            None => self.lost_payments.push(format!("not in the database: {observed:?}")),
            Some(stored)
                if observed.amount == stored.amount && [Status::Open, stored.status].contains(&observed.status) => {}
            Some(stored) => self.wrong_statuses.push(format!("{observed:?} is now {stored:?}")),
        }
    }

    fn check_feed(&mut self, records: &Records) {
        let (received, _) = index_by_key(&records.feed, |(event, _)| *event);
        let skipped = records.stored_events.iter().filter(|event| !received.contains_key(event));
        self.missing_events.extend(skipped.map(|event| format!("the feed consumer skipped evt_{event}")));

        let mut final_event_counts = HashMap::<_, u32>::new();
        for (event, observation) in &records.feed {
            let Some(observation) = observation else { continue };
            *final_event_counts.entry(observation.id).or_default() += u32::from(observation.status != Status::Open);
            if !records.webhooks.contains(event) {
                self.missing_webhooks.push(format!("evt_{event} of {observation:?}"));
            }
        }
        for stored in records.stored_operations.iter().filter(|stored| stored.status != Status::Open) {
            let count = final_event_counts.get(&stored.id).copied().unwrap_or_default();
            if count != 1 {
                self.missing_events.push(format!("expected 1 final event, found {count} for {stored:?}"));
            }
        }
    }
}

/// Returns a map from each key to one item, and the remaining items with duplicate keys.
fn index_by_key<T, Key: Eq + Hash>(items: &[T], key: impl Fn(&T) -> Key) -> (HashMap<Key, &T>, Vec<&T>) {
    let mut index = HashMap::with_capacity(items.len());
    let duplicates = items.iter().filter_map(|item| index.insert(key(item), item)).collect();
    (index, duplicates)
}
