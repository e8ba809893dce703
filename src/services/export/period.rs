//! Parses the period of an export from dates in common formats.

use std::fmt;
use std::time::Duration;

use time::{Date, Month, OffsetDateTime};

use crate::domain::Timestamp;
use crate::services::{Error, Result};

const DAY: Duration = Duration::from_hours(24);
const INVALID_FORMAT: &str = "must be a day such as 2027-01-31, a month such as 2027-01, or a time such as \
    2027-01-31T09:30:00+01:00";
const AMBIGUOUS_FORMAT: &str = "could be read with the day or the month first: write the year first, as in 2027-01-31";

/// From `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub(super) start: Timestamp,
    pub(super) end: Timestamp,
}

impl Period {
    /// A day or a month, in UTC, is inclusive at either end. A time as `to` is exclusive.
    pub fn parse(from: &str, to: &str) -> Result<Self> {
        let parse_param = |param, text| parse_interval(text).map_err(|rule| Error::invalid_field(param, rule));
        let period = Self { start: parse_param("from", from)?.start, end: parse_param("to", to)?.end };
        if period.start >= period.end {
            return Err(Error::invalid_field("to", "must be after `from`"));
        }
        Ok(period)
    }
}

/// Formats the first and the last day.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] = [self.start, self.end - Duration::from_micros(1)].map(OffsetDateTime::from);
        write!(f, "{}-to-{}", first.date(), last.date())
    }
}

/// Parses a day, a month or a timestamp. The interval of a timestamp is empty.
fn parse_interval(text: &str) -> Result<Period, &'static str> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_ascii_uppercase();
    if text.contains(':') {
        return parse_timestamp(&text).map(|time| Period { start: time, end: time }).ok_or(INVALID_FORMAT);
    }
    let is_year = |token: &str| token.len() == 4 && token.bytes().all(|byte| byte.is_ascii_digit());
    let tokens: Vec<_> = text.split([' ', '-', '/', '.', ',']).filter(|token| !token.is_empty()).collect();
    let (first_day, day_count) = match tokens[..] {
        [year, month, day] if is_year(year) => (parse_date(year, month, day), 1),
        [first, second, year] if is_year(year) => {
            match (parse_date(year, second, first), parse_date(year, first, second)) {
                (Some(day_first), Some(month_first)) if day_first != month_first => return Err(AMBIGUOUS_FORMAT),
                (day_first, month_first) => (day_first.or(month_first), 1),
            }
        }
        [year, month] | [month, year] if is_year(year) => {
            let first_day = parse_date(year, month, "1");
            (first_day, first_day.map_or(0, |date| date.month().length(date.year())))
        }
        _ => (None, 0),
    };
    let start = Timestamp::from(first_day.ok_or(INVALID_FORMAT)?.midnight().assume_utc());
    Ok(Period { start, end: start + DAY * day_count.into() })
}

fn parse_date(year: &str, month: &str, day: &str) -> Option<Date> {
    let matches_name =
        |candidate: &Month| month.len() >= 3 && candidate.to_string().to_ascii_uppercase().starts_with(month);
    let month = match month.parse::<u8>() {
        Ok(number) => Month::try_from(number).ok()?,
        Err(_) => (0..12).map(|index| Month::January.nth_next(index)).find(matches_name)?,
    };
    Date::from_calendar_date(year.parse().ok()?, month, day.parse().ok()?).ok()
}

/// Parses RFC 3339, with optional seconds and an offset that defaults to UTC.
fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let (date, time) = text.split_once(['T', ' '])?;
    let time = time.trim();
    let (time_of_day, offset) = time.split_at(time.find(['+', '-', 'Z', ' ']).unwrap_or(time.len()));
    let seconds = if time_of_day.matches(':').count() == 1 { ":00" } else { "" };
    let offset = match offset.trim() {
        "" | "UTC" => "Z".into(),
        // In a query string, an unescaped `+` is decoded as a space.
        digits if digits.starts_with(|c: char| c.is_ascii_digit()) => format!("+{digits}"),
        offset => offset.into(),
    };
    format!("{date}T{time_of_day}{seconds}{offset}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_period(start: &str, end: &str) -> Period {
        Period { start: start.parse().unwrap(), end: end.parse().unwrap() }
    }

    #[test]
    fn every_date_format_gives_the_same_day() {
        let expected = build_period("2027-01-31T00:00:00Z", "2027-02-01T00:00:00Z");
        for text in
            ["\u{feff}2027-01-31\r\n", "2027/1/31", "31.01.2027", "1/31/2027", "31 jan 2027", "January 31, 2027"]
        {
            assert_eq!(parse_interval(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_month_includes_all_its_days() {
        for text in ["2028-02", "Feb 2028", "02/2028"] {
            assert_eq!(
                parse_interval(text),
                Ok(build_period("2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z")),
                "{text}"
            );
        }
    }

    #[test]
    fn the_offset_of_a_timestamp_defaults_to_utc() {
        for text in ["2027-01-31 09:30", "2027-01-31t09:30:00z", "2027-01-31T10:30:00 01:00", "2027-01-31 04:30 -05:00"]
        {
            assert_eq!(parse_timestamp(&text.to_uppercase()), "2027-01-31T09:30:00Z".parse().ok(), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_invalid_dates_are_rejected() {
        assert_eq!(parse_interval("01/02/2027"), Err(AMBIGUOUS_FORMAT));
        for text in ["", "2027-02-30", "31/01/27", "ju 2027", "2027-01-31 25:00"] {
            assert_eq!(parse_interval(text), Err(INVALID_FORMAT), "{text}");
        }
        assert!(Period::parse("2027-02-01", "2027-01-31").is_err());
    }
}
