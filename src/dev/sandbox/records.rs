//! Storage for all executed operations, compact enough for millions of records.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Index, IndexMut};
use std::time::Instant;

use serde::{Deserialize, Serialize};

const MAX_RECORDS: usize = 20_000_000;

/// The index of a record in [`Records`].
pub(super) type RecordIndex = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    Charge,
    /// A charge with `capture: false`.
    #[serde(rename = "hold")]
    Authorization,
    Refund,
    Capture,
    Cancel,
}

impl OperationKind {
    /// Whether a request of this kind references a payment method instead of a parent charge.
    pub(super) fn has_payment_method(self) -> bool {
        matches!(self, Self::Charge | Self::Authorization)
    }
}

/// The final status of a processing operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinalStatus {
    #[default]
    Succeeded,
    Declined,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Succeeded,
    Processing,
    Declined,
    /// Declined because it requires customer authentication and the request has no `return_url`.
    Unauthenticated,
}

/// A record's four strings in one allocation.
pub(super) struct Identifiers {
    text: Box<str>,
    offsets: [u32; 3],
}

impl Identifiers {
    pub fn new(key: &str, operation_id: &str, payment_method: &str, reference: &str) -> Self {
        let mut end = 0;
        let offsets = [key, operation_id, payment_method].map(|identifier| {
            end += identifier.len() as u32;
            end
        });
        Self { text: [key, operation_id, payment_method, reference].concat().into(), offsets }
    }

    pub fn key(&self) -> &str {
        &self.text[..self.offsets[0] as usize]
    }

    pub fn operation_id(&self) -> &str {
        &self.text[self.offsets[0] as usize..self.offsets[1] as usize]
    }

    pub fn payment_method(&self) -> &str {
        &self.text[self.offsets[1] as usize..self.offsets[2] as usize]
    }

    pub fn reference(&self) -> &str {
        &self.text[self.offsets[2] as usize..]
    }
}

pub(super) struct Record {
    pub identifiers: Identifiers,
    pub executed_at: Instant,
    /// The hash of the request's kind and body.
    pub digest: u64,
    pub amount: u64,
    pub currency: [u8; 3],
    pub kind: OperationKind,
    pub status: Status,
    /// The parent charge of a refund, capture or cancel, if it exists.
    pub charge: Option<RecordIndex>,
}

impl Record {
    pub fn currency(&self) -> String {
        String::from_utf8_lossy(&self.currency).into_owned()
    }
}

pub(super) struct Records {
    /// Random, so that an id from an earlier process matches no record.
    id_prefix: String,
    records: Vec<Record>,
    by_key: IdentifierIndex,
}

impl Records {
    pub fn new() -> Self {
        let id_prefix = format!("sbx_{:08x}_", rand::random::<u32>());
        Self { id_prefix, records: Vec::new(), by_key: IdentifierIndex::new(Identifiers::key) }
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= MAX_RECORDS
    }

    pub fn add_record(&mut self, record: Record) -> RecordIndex {
        let index = self.records.len() as RecordIndex;
        self.records.push(record);
        self.by_key.insert(&self.records, index);
        index
    }

    pub fn as_slice(&self) -> &[Record] {
        &self.records
    }

    /// Returns the most recent execution with the idempotency key `key`.
    pub fn find_by_key(&self, key: &str) -> Option<RecordIndex> {
        self.by_key.find_slot(&self.records, key).1
    }

    pub fn find_by_id(&self, id: &str) -> Option<RecordIndex> {
        id.strip_prefix(&self.id_prefix)?.parse().ok().filter(|&index| (index as usize) < self.records.len())
    }

    pub fn format_id(&self, index: RecordIndex) -> String {
        format!("{}{index}", self.id_prefix)
    }
}

impl Index<RecordIndex> for Records {
    type Output = Record;

    fn index(&self, index: RecordIndex) -> &Record {
        &self.records[index as usize]
    }
}

impl IndexMut<RecordIndex> for Records {
    fn index_mut(&mut self, index: RecordIndex) -> &mut Record {
        &mut self.records[index as usize]
    }
}

/// A hash index of records by one identifier, which stores no copy of that identifier.
pub(super) struct IdentifierIndex {
    identifier: fn(&Identifiers) -> &str,
    hasher: RandomState,
    slots: HashMap<u64, RecordIndex>,
}

impl IdentifierIndex {
    pub fn new(identifier: fn(&Identifiers) -> &str) -> Self {
        Self { identifier, hasher: RandomState::new(), slots: HashMap::new() }
    }

    /// Indexes `records[index]`, and returns the previous record with the same identifier.
    pub fn insert(&mut self, records: &[Record], index: RecordIndex) -> Option<RecordIndex> {
        let (slot, _) = self.find_slot(records, (self.identifier)(&records[index as usize].identifiers));
        self.slots.insert(slot, index)
    }

    /// Returns the slot for `identifier` and the record in it. Hash collisions are resolved by linear probing.
    fn find_slot(&self, records: &[Record], identifier: &str) -> (u64, Option<RecordIndex>) {
        let mut slot = self.hasher.hash_one(identifier);
        loop {
            match self.slots.get(&slot) {
                Some(&other) if (self.identifier)(&records[other as usize].identifiers) != identifier => {
                    slot = slot.wrapping_add(1)
                }
                found => return (slot, found.copied()),
            }
        }
    }
}
