//! Badges and descriptions for the domain's states.

use super::formatting::{Humanize, to_sentence_case};
use crate::domain::{Kind, Money, NextAction, Operation, Outcome, Reason, Resolution, Status, string_enum};
use crate::store::{Delivery, Endpoint};

string_enum! {
    /// A CSS class. A colour is always accompanied by a text label.
    pub enum BadgeStyle { Success, Danger, Warning, Info, Neutral }
}

#[derive(Clone, Debug)]
pub struct Badge {
    pub style: BadgeStyle,
    pub text: String,
}

impl Badge {
    pub fn new(style: BadgeStyle, text: impl Into<String>) -> Self {
        Self { style, text: text.into() }
    }
}

pub trait ToBadge {
    fn to_badge(&self) -> Badge;
}

impl ToBadge for Status {
    fn to_badge(&self) -> Badge {
        let style = match self {
            Self::Succeeded => BadgeStyle::Success,
            Self::Failed => BadgeStyle::Danger,
            Self::Unknown => BadgeStyle::Warning,
            Self::Pending => BadgeStyle::Info,
        };
        Badge::new(style, to_sentence_case(*self))
    }
}

impl ToBadge for Operation {
    fn to_badge(&self) -> Badge {
        let balance = self.balance();
        match self.next_action() {
            Some(NextAction::Capture) => Badge::new(BadgeStyle::Info, "Authorized"),
            _ if balance.refunded > 0 && balance.refunded == balance.captured => {
                Badge::new(BadgeStyle::Neutral, "Refunded")
            }
            _ if balance.refunded > 0 => Badge::new(BadgeStyle::Neutral, "Partly refunded"),
            _ => self.status().to_badge(),
        }
    }
}

impl ToBadge for Outcome {
    fn to_badge(&self) -> Badge {
        let style = match self {
            Self::Succeeded => BadgeStyle::Success,
            Self::Declined | Self::Rejected | Self::Mismatch => BadgeStyle::Danger,
            Self::Ambiguous | Self::ProvisionalFailure => BadgeStyle::Warning,
            Self::Processing | Self::Prepared => BadgeStyle::Info,
            Self::NotSent | Self::NotFound => BadgeStyle::Neutral,
        };
        Badge::new(style, to_sentence_case(*self))
    }
}

impl ToBadge for Endpoint {
    fn to_badge(&self) -> Badge {
        match self.consecutive_failures {
            _ if self.has_alert => Badge::new(BadgeStyle::Danger, "Failing"),
            0 => Badge::new(BadgeStyle::Success, "Healthy"),
            _ => Badge::new(BadgeStyle::Warning, "Retrying"),
        }
    }
}

impl ToBadge for Delivery {
    fn to_badge(&self) -> Badge {
        match self.error {
            None => Badge::new(BadgeStyle::Success, "Delivered"),
            Some(_) if self.has_exhausted_retries() => Badge::new(BadgeStyle::Danger, "Given up"),
            Some(_) => Badge::new(BadgeStyle::Warning, "Not delivered"),
        }
    }
}

pub trait Describe: Copy + Into<&'static str> {
    fn format_title(&self) -> String {
        to_sentence_case(*self)
    }

    fn describe(&self) -> &'static str;
}

impl Describe for Outcome {
    fn describe(&self) -> &'static str {
        match self {
            Self::Succeeded => "The vendor says that it is done.",
            Self::Declined => "The vendor declined it.",
            Self::Processing => "The vendor has it, and will decide later.",
            Self::Prepared => "The vendor prepared it. That moves no money.",
            Self::Rejected => "The vendor found the request invalid.",
            Self::NotSent => "The call provably did nothing.",
            Self::Ambiguous => "The call got no clear answer.",
            Self::NotFound => "The vendor found no trace of it. That is no proof: a request can arrive late.",
            Self::Mismatch => "The vendor says that it moved another amount or currency.",
            Self::ProvisionalFailure => "The vendor reports a failure that it may still reverse.",
        }
    }
}

impl Describe for Reason {
    fn describe(&self) -> &'static str {
        match self {
            Self::RetriesExhausted => "Every allowed send is used up, and none got a clear answer.",
            Self::ResendUnsafe => "No key is sure to stop a repeat, so another send could move the money twice.",
            Self::Expired => "Its time ran out before it was settled.",
            Self::ProcessingTooLong => "The vendor has been working on it for longer than it should.",
            Self::VendorChanged => "The vendor's settings have changed since the first send.",
            Self::Rejected => "The vendor rejected a request as invalid.",
            Self::Declined => "The vendor declined it, and declines are set to be reviewed.",
            Self::AuthorizationNotReleased => {
                "The customer's money is still held, although the authorization has run out."
            }
            Self::Mismatch => "The vendor reports success, but not for the amount and currency that we asked for.",
            Self::Contradiction => "The vendor has said something that contradicts our record.",
            Self::ProvisionalFailure => "The vendor could not complete the transfer, and may retry it by itself.",
        }
    }
}

impl Describe for Resolution {
    fn describe(&self) -> &'static str {
        match self {
            Self::Settled => "The operation was settled without a verdict.",
            Self::Manual => "An operator gave a verdict.",
            Self::Dismissed => "An operator dismissed it, and the status stands.",
            Self::Superseded => "An exception of higher severity replaced it.",
        }
    }
}

/// Describes the effect of `operation` if it succeeded, as a clause that can follow "whether".
pub fn describe_effect(operation: &Operation) -> &'static str {
    match operation.intent.kind {
        Kind::Payment if operation.payment_request().is_some_and(|request| !request.is_auto_capture()) => {
            "the customer's money is held"
        }
        Kind::Payment | Kind::Capture => "the customer was charged",
        Kind::Refund => "the customer got the money back",
        Kind::Cancel => "the hold was released",
    }
}

/// States whether the customer was charged.
pub struct ChargeSummary {
    pub style: BadgeStyle,
    pub headline: String,
    pub detail: String,
}

impl ChargeSummary {
    pub fn new(payment: &Operation, child_operations: &[Operation]) -> Self {
        let format_amount = |amount| Money { amount, ..payment.intent.money }.humanize();
        let (style, headline, detail): (_, String, &str) = match (payment.status(), payment.next_action()) {
            (Status::Succeeded, _) => (
                BadgeStyle::Success,
                format!("Yes, the customer was charged {}", format_amount(payment.balance().captured)),
                "",
            ),
            (Status::Failed, _) => (
                BadgeStyle::Danger,
                "No, the customer was not charged".into(),
                payment.failure().map_or("", |failure| &failure.message),
            ),
            (Status::Unknown, _) => (
                BadgeStyle::Warning,
                "The customer may have been charged".into(),
                "A call may have moved money, and the result is not known yet. Do not charge the customer again.",
            ),
            (_, Some(NextAction::Capture)) => (
                BadgeStyle::Info,
                format!("Not charged yet: {} is held", format_amount(payment.effective_amount())),
                "The payment is authorized, and waits for its app to capture or cancel it.",
            ),
            (_, Some(NextAction::Redirect { .. })) => {
                (BadgeStyle::Info, "Not charged yet".into(), "The payment waits for the customer to authenticate.")
            }
            (_, Some(NextAction::VendorAction { .. })) => {
                (BadgeStyle::Info, "Not charged yet".into(), "The payment waits for an action by the customer.")
            }
            _ if payment.is_unsent() => {
                (BadgeStyle::Info, "Not charged yet".into(), "No money has moved. The payment waits to be sent.")
            }
            _ => (
                BadgeStyle::Info,
                "In progress".into(),
                "The vendor has not decided yet. Do not charge the customer again.",
            ),
        };
        // A successful capture or cancel determines the outcome of an authorization, so the summary uses it.
        let completes_authorization =
            |child: &&Operation| child.intent.kind != Kind::Refund && child.status() == Status::Succeeded;
        let deciding_operation = child_operations.iter().find(completes_authorization).unwrap_or(payment);
        let sentences = [
            Some(detail.to_owned()).filter(|detail| !detail.is_empty()),
            match deciding_operation.decided_by() {
                Some(operator) => Some(format!("This rests on a verdict by {operator}.")),
                None => (payment.status() == Status::Succeeded).then(|| "The vendor confirmed it.".into()),
            },
            (payment.balance().refunded > 0)
                .then(|| format!("{} has been refunded.", format_amount(payment.balance().refunded))),
            (payment.balance().reserved > 0)
                .then(|| format!("{} is being refunded.", format_amount(payment.balance().reserved))),
        ];
        let detail = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let has_conflicting_evidence = |operation: &Operation| {
            let reason = operation.exception().map(|exception| exception.reason);
            matches!(reason, Some(Reason::Contradiction | Reason::ProvisionalFailure))
        };
        if has_conflicting_evidence(payment) || has_conflicting_evidence(deciding_operation) {
            let detail = format!("Our record says \"{headline}\". {detail}");
            return Self {
                style: BadgeStyle::Warning,
                headline: "In dispute: the vendor contradicts our record".into(),
                detail,
            };
        }
        Self { style, headline, detail }
    }
}
