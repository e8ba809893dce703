//! The effect and the response of one POST, and the test tokens that select them.

use std::fmt;
use std::str::FromStr;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::InvalidFaultConfig;
use super::records::OperationKind;

/// How the vendor executes a request whose idempotency key is new or expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Effect {
    Ok,
    Decline,
    /// Stays processing until `Sandbox::finish` completes it.
    Processing,
    /// Stays processing for `Options::processing_time`, then succeeds.
    Clearing,
    Redirect,
    /// Executes one minor unit less than the requested amount.
    Short,
    /// Delayed in transit: executes on `Sandbox::release`, even if the client has disconnected.
    Late,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Fault {
    Drop,
    Hang,
    #[strum(serialize = "hold")]
    AwaitRelease,
    Slow,
    Garbage,
    Endless,
}

/// An injected response that replaces or delays the normal one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reply {
    Status(StatusCode),
    Fault(Fault),
}

/// `EFFECT`, `REPLY` or `EFFECT+REPLY`. With no effect nothing is executed; with no reply the result is returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Step {
    pub(super) effect: Option<Effect>,
    pub(super) reply: Option<Reply>,
}

const TOKENS: [(&str, Step); 10] = [
    ("decline", Step::from_effect(Effect::Decline)),
    ("reject", Step::REJECT),
    ("processing", Step::from_effect(Effect::Clearing)),
    ("redirect", Step::from_effect(Effect::Redirect)),
    ("wrong_amount", Step::from_effect(Effect::Short)),
    ("429", Step::from_status(StatusCode::TOO_MANY_REQUESTS)),
    ("500_before", Step::from_status(StatusCode::INTERNAL_SERVER_ERROR)),
    ("500_after", Step::from_reply_after_success(Reply::Status(StatusCode::INTERNAL_SERVER_ERROR))),
    ("timeout", Step::from_reply_after_success(Reply::Fault(Fault::Hang))),
    ("drop", Step::from_reply_after_success(Reply::Fault(Fault::Drop))),
];

impl Step {
    pub(super) const OK: Self = Self::from_effect(Effect::Ok);
    pub(super) const OUTAGE: Self = Self::from_status(StatusCode::SERVICE_UNAVAILABLE);
    const REJECT: Self = Self::from_status(StatusCode::UNPROCESSABLE_ENTITY);

    const fn from_effect(effect: Effect) -> Self {
        Self { effect: Some(effect), reply: None }
    }

    const fn from_status(status: StatusCode) -> Self {
        Self { effect: None, reply: Some(Reply::Status(status)) }
    }

    const fn from_reply_after_success(reply: Reply) -> Self {
        Self { effect: Some(Effect::Ok), reply: Some(reply) }
    }

    /// Returns the step that a test token selects: `tok_drop` applies to the charge, `tok_refund_drop` to its refunds.
    pub(super) fn from_token(payment_method: &str, kind: OperationKind) -> Option<Self> {
        let suffix = payment_method.strip_prefix(match kind {
            OperationKind::Charge | OperationKind::Authorization => "tok_",
            OperationKind::Refund => "tok_refund_",
            OperationKind::Capture => "tok_capture_",
            OperationKind::Cancel => "tok_cancel_",
        })?;
        TOKENS.iter().find(|(name, _)| suffix.starts_with(name)).map(|(_, step)| *step)
    }

    /// Whether this is a transient fault, which a retry does not repeat, instead of a permanent result.
    pub(super) fn is_transient(self) -> bool {
        self.reply.is_some() && self != Self::REJECT
    }
}

impl Reply {
    fn parse(part: &str) -> Option<Self> {
        match part.parse::<StatusCode>() {
            Ok(status) => (!status.is_informational()).then_some(Self::Status(status)),
            Err(_) => part.parse().ok().map(Self::Fault),
        }
    }
}

impl FromStr for Step {
    type Err = InvalidFaultConfig;

    fn from_str(text: &str) -> Result<Self, InvalidFaultConfig> {
        let lowercase = text.to_ascii_lowercase();
        let mut parts = lowercase.split('+').map(str::trim).peekable();
        let effect = parts.next_if_map(|part| part.parse().map_err(|_| part));
        let reply = parts.next_if_map(|part| Reply::parse(part).ok_or(part));
        if parts.next().is_some() {
            return Err(InvalidFaultConfig(format!(
                "{text:?} is not a step: write EFFECT, REPLY or EFFECT+REPLY. Effects: ok, decline, processing, \
                 clearing, redirect, short, late. Replies: a status from 200 up, drop, hang, hold, slow, garbage, endless"
            )));
        }
        Ok(Self { effect, reply })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = self.effect.map(|effect| effect.to_string());
        let reply = self.reply.map(|reply| match reply {
            Reply::Status(status) => status.as_str().to_owned(),
            Reply::Fault(fault) => fault.to_string(),
        });
        f.write_str(&effect.into_iter().chain(reply).collect::<Vec<_>>().join("+"))
    }
}

impl TryFrom<String> for Step {
    type Error = InvalidFaultConfig;

    fn try_from(text: String) -> Result<Self, InvalidFaultConfig> {
        text.parse()
    }
}

impl From<Step> for String {
    fn from(step: Step) -> Self {
        step.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_ignores_case_and_whitespace() {
        for (input, expected) in [("ok", "ok"), ("503", "503"), (" OK + Drop ", "ok+drop"), ("short+500", "short+500")]
        {
            assert_eq!(input.parse::<Step>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn parsing_rejects_malformed_steps() {
        for text in ["", "ok+", "drop+ok", "ok+ok", "100", "5000", "ok+drop+500"] {
            assert!(text.parse::<Step>().is_err(), "{text}");
        }
    }
}
