//! The history of a payment and of its refunds, captures and cancels, in chronological order.

use std::time::Duration;

use super::formatting::{Humanize, to_sentence_case};
use super::labels::{Badge, BadgeStyle, Describe, ToBadge};
use super::page::Result;
use crate::domain::{Attempt, AttemptKind, Exception, Kind, Operation, Source, Step, Timestamp};
use crate::resources::redact_url;
use crate::services::Services;
use crate::store::{DeliveryWithUrl, ExceptionFilter, ExceptionOrder, OperationFilter};

/// The limit per operation kind. The newest operations are shown.
const MAX_CHILD_OPERATIONS: u32 = 25;
/// The limit per operation. The newest attempts are shown.
const MAX_ATTEMPTS: u32 = 200;
const MAX_DELIVERIES: u32 = 50;
const MAX_EXCEPTIONS: u32 = 100;

pub struct TimelineEntry {
    pub at: Timestamp,
    pub style: BadgeStyle,
    pub title: String,
    pub link: Option<String>,
    pub badge: Option<Badge>,
    /// Status codes, durations and idempotency keys.
    pub attributes: Vec<String>,
    pub detail: Option<String>,
}

impl TimelineEntry {
    fn new(at: Timestamp, style: BadgeStyle, title: String) -> Self {
        Self { at, style, title, link: None, badge: None, attributes: Vec::new(), detail: None }
    }
}

#[derive(Default)]
pub struct Timeline {
    /// Oldest first.
    pub entries: Vec<TimelineEntry>,
    pub child_operations: Vec<Operation>,
    pub open_exceptions: Vec<Exception>,
    /// A limit was exceeded, so some entries are omitted.
    pub is_truncated: bool,
}

impl Timeline {
    pub async fn load(services: &Services, payment: &Operation) -> Result<Self> {
        let (mut timeline, payment_id) = (Self::default(), Some(payment.id()));
        timeline.add_operation(services, payment).await?;
        for kind in [Kind::Capture, Kind::Cancel, Kind::Refund] {
            let filter = OperationFilter { payment_id, ..OperationFilter::default() };
            let page = services.operations.list_operations(kind, filter, None, None, MAX_CHILD_OPERATIONS).await?;
            timeline.is_truncated |= page.has_more;
            for child in page.items.into_iter().rev() {
                timeline.add_operation(services, &child).await?;
                timeline.child_operations.push(child);
            }
        }
        let filter = ExceptionFilter { payment_id, ..ExceptionFilter::default() };
        let page = services.exceptions.list_exceptions(&filter, ExceptionOrder::Oldest, None, MAX_EXCEPTIONS).await?;
        timeline.is_truncated |= page.has_more;
        page.items.into_iter().for_each(|stored| timeline.add_exception(stored.exception));
        timeline.entries.sort_by_key(|entry| entry.at);
        Ok(timeline)
    }

    async fn add_operation(&mut self, services: &Services, operation: &Operation) -> Result<()> {
        let (intent, kind) = (&operation.intent, to_sentence_case(operation.intent.kind));
        let origin = match intent.source() {
            Source::Api => format!("requested by {}", intent.app),
            Source::System => "requested by payonce".into(),
            Source::Import => "made outside payonce".into(),
        };
        let title = format!("{kind} of {} {origin}", intent.money.humanize());
        let attributes = intent.idempotency_key.iter().map(|key| format!("idempotency key {key}")).collect();
        self.entries
            .push(TimelineEntry { attributes, ..TimelineEntry::new(intent.created_at, BadgeStyle::Neutral, title) });

        let skipped_count = operation.attempt_count().saturating_sub(MAX_ATTEMPTS);
        self.is_truncated |= skipped_count > 0;
        let attempts = services.operations.list_attempts(operation, skipped_count, MAX_ATTEMPTS).await?.items;
        self.entries.extend(attempts.into_iter().map(|attempt| build_attempt_entry(operation, attempt)));

        let deliveries = services.operations.list_deliveries(operation, MAX_DELIVERIES).await?;
        self.is_truncated |= deliveries.has_more;
        self.entries.extend(deliveries.items.into_iter().map(build_delivery_entry));

        if let Some(at) = operation.finalized_at() {
            let status = operation.status();
            let failure = operation.failure();
            self.entries.push(TimelineEntry {
                attributes: failure
                    .iter()
                    .flat_map(|failure| [Some(failure.code.to_string()), failure.decline_code.clone()])
                    .flatten()
                    .collect(),
                detail: failure.map(|failure| failure.message.clone()),
                ..TimelineEntry::new(at, status.to_badge().style, format!("{kind} {status}"))
            });
        }
        Ok(())
    }

    fn add_exception(&mut self, exception: Exception) {
        let link = Some(format!("/console/exceptions/{}", exception.id));
        let title = format!("Exception opened: {}", exception.reason.format_title().to_lowercase());
        self.entries.push(TimelineEntry {
            link: link.clone(),
            ..TimelineEntry::new(exception.opened_at, BadgeStyle::Warning, title)
        });
        match &exception.closure {
            Some(closure) => self.entries.push(TimelineEntry {
                link,
                detail: Some(closure.resolution.describe().into()),
                ..TimelineEntry::new(closure.at, BadgeStyle::Neutral, "Exception resolved".into())
            }),
            None => self.open_exceptions.push(exception),
        }
    }
}

fn build_attempt_entry(operation: &Operation, attempt: Attempt) -> TimelineEntry {
    let (kind, vendor) = (operation.intent.kind, &attempt.vendor);
    let title = match attempt.kind {
        AttemptKind::Send => format!("Sent the {kind} to {vendor}"),
        AttemptKind::Lookup => format!("Asked {vendor} about the {kind}"),
        AttemptKind::Webhook => format!("Webhook from {vendor} about the {kind}"),
        AttemptKind::Operator => "Operator action".into(),
        AttemptKind::Import => format!("Imported by {}", operation.intent.app),
    };
    let is_call = matches!(attempt.kind, AttemptKind::Send | AttemptKind::Lookup);
    let badge = attempt
        .outcome
        .map(|outcome| outcome.to_badge())
        .or(is_call.then(|| Badge::new(BadgeStyle::Info, "In flight")));
    let attributes = [
        (is_call && attempt.step != Step::Execute).then(|| format!("step {}", attempt.step)),
        attempt.http_status.map(|status| format!("HTTP {status}")),
        attempt.duration_ms.map(|millis| Duration::from_millis(millis).humanize()),
        (attempt.kind == AttemptKind::Send)
            .then(|| format!("key {}", operation.derive_vendor_key(attempt.step, attempt.key_generation))),
    ];
    let entry =
        TimelineEntry::new(attempt.started_at, badge.as_ref().map_or(BadgeStyle::Info, |badge| badge.style), title);
    TimelineEntry { badge, attributes: attributes.into_iter().flatten().collect(), detail: attempt.detail, ..entry }
}

fn build_delivery_entry(DeliveryWithUrl { delivery, url }: DeliveryWithUrl) -> TimelineEntry {
    let (badge, title) = (delivery.to_badge(), format!("Webhook {} to {}", delivery.event_type, redact_url(&url)));
    let attributes = [
        delivery.http_status.map(|status| format!("HTTP {status}")),
        Some(Duration::from_millis(delivery.duration_ms.unsigned_abs().into()).humanize()),
        Some(format!("try {}", delivery.number)),
    ];
    let entry = TimelineEntry::new(delivery.id.time(), badge.style, title);
    TimelineEntry {
        link: Some(format!("/console/webhooks/{}", delivery.endpoint_id)),
        badge: Some(badge),
        attributes: attributes.into_iter().flatten().collect(),
        detail: delivery.error,
        ..entry
    }
}
