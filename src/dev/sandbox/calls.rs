//! Counters for all calls, and a bounded log of the most recent ones.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{OperationKind, Step};

const MAX_LOGGED_BODY_BYTES: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    #[serde(with = "time::serde::rfc3339")]
    pub at: OffsetDateTime,
    /// The operation kind of a POST; `None` for a lookup.
    pub kind: Option<OperationKind>,
    pub key: String,
    /// Empty if unknown, as for a lookup of a key that was never executed.
    pub payment_method: String,
    pub step: Option<Step>,
    /// The first 2 KiB of the request body.
    pub body: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallCounts {
    pub sends: u64,
    pub lookups: u64,
}

pub(super) struct CallLog {
    capacity: usize,
    recent_calls: VecDeque<Call>,
    counts: CallCounts,
}

impl CallLog {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, recent_calls: VecDeque::new(), counts: CallCounts::default() }
    }

    pub fn record_call(&mut self, key: &str, payment_method: &str, send: Option<(OperationKind, Step, &str)>) {
        match send {
            Some(_) => self.counts.sends += 1,
            None => self.counts.lookups += 1,
        }
        let body = send.map_or("", |(_, _, body)| &body[..body.floor_char_boundary(MAX_LOGGED_BODY_BYTES)]);
        self.recent_calls.push_back(Call {
            at: OffsetDateTime::now_utc(),
            kind: send.map(|(kind, _, _)| kind),
            key: key.to_owned(),
            payment_method: payment_method.to_owned(),
            step: send.map(|(_, step, _)| step),
            body: body.to_owned(),
        });
        if self.recent_calls.len() > self.capacity {
            self.recent_calls.pop_front();
        }
    }

    pub fn list_recent(&self, payment_method: Option<&str>) -> Vec<Call> {
        let matches_filter =
            |call: &&Call| payment_method.is_none_or(|payment_method| call.payment_method == payment_method);
        self.recent_calls.iter().filter(matches_filter).cloned().collect()
    }

    pub fn counts(&self) -> CallCounts {
        self.counts
    }
}
