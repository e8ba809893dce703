//! Human-readable formatting of values. All times are in UTC.

use std::time::Duration;

use time::OffsetDateTime;
use time::macros::format_description;

use crate::domain::{Money, Timestamp};

pub trait Humanize {
    fn humanize(&self) -> String;
}

impl Humanize for i64 {
    fn humanize(&self) -> String {
        add_thousands_separators(&self.to_string())
    }
}

/// Uses the currency's number of decimal places.
impl Humanize for Money {
    fn humanize(&self) -> String {
        format!("{} {}", add_thousands_separators(&self.to_decimal_string()), self.currency)
    }
}

/// Uses a single unit, chosen by magnitude.
impl Humanize for Duration {
    fn humanize(&self) -> String {
        match self.as_secs() {
            0 => format!("{} ms", self.as_millis()),
            1..10 => format!("{:.1} s", self.as_secs_f64()),
            seconds @ 10..120 => format!("{seconds} s"),
            seconds @ 120..7200 => format!("{} min", seconds / 60),
            seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
            seconds => format!("{} days", seconds / 86_400),
        }
    }
}

impl Humanize for Timestamp {
    fn humanize(&self) -> String {
        let format = format_description!("[day padding:none] [month repr:short] [year], [hour]:[minute]:[second] UTC");
        OffsetDateTime::from(*self).format(format).unwrap_or_default()
    }
}

pub trait FormatTime {
    /// Formats the offset from `now`, such as `5 min ago` or `in 3 h`.
    fn format_relative(&self, now: &Timestamp) -> String;
    fn format_time_of_day(&self) -> String;
}

impl FormatTime for Timestamp {
    fn format_relative(&self, now: &Timestamp) -> String {
        match self.seconds() - now.seconds() {
            0 => "now".into(),
            seconds @ -9..0 => format!("{} s ago", -seconds),
            ..0 => format!("{} ago", now.duration_since(*self).humanize()),
            seconds @ 1..10 => format!("in {seconds} s"),
            _ => format!("in {}", self.duration_since(*now).humanize()),
        }
    }

    fn format_time_of_day(&self) -> String {
        let time = OffsetDateTime::from(*self);
        format!("{:02}:{:02}", time.hour(), time.minute())
    }
}

/// Formats `count` with the singular or plural of `noun`, such as `1 payment` or `2,000 payments`.
pub fn format_count(count: i64, noun: &str) -> String {
    format!("{} {noun}{}", count.humanize(), if count == 1 { "" } else { "s" })
}

/// Converts a snake_case enum value to sentence case: `retries_exhausted` becomes `Retries exhausted`.
pub fn to_sentence_case(value: impl Into<&'static str>) -> String {
    let value = value.into().replace('_', " ");
    value[..1].to_uppercase() + &value[1..]
}

fn add_thousands_separators(number: &str) -> String {
    let (mut text, digits_start) = (number.to_owned(), usize::from(number.starts_with('-')));
    let mut index = number.find('.').unwrap_or(number.len());
    while index > digits_start + 3 {
        index -= 3;
        text.insert(index, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_is_formatted_with_the_decimal_places_of_its_currency() {
        let format_money = |amount, code: &str| Money { amount, currency: code.parse().unwrap() }.humanize();
        assert_eq!(
            [
                format_money(123_456_789, "USD"),
                format_money(5000, "JPY"),
                format_money(1250, "KWD"),
                format_money(-99_900, "EUR")
            ],
            ["1,234,567.89 USD", "5,000 JPY", "1.250 KWD", "-999.00 EUR"]
        );
    }
}
