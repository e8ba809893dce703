use std::fmt;

use serde::{Deserialize, Serialize};

use super::Currency;

/// An amount in ISO 4217 minor units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Money {
    pub amount: i64,
    #[serde(deserialize_with = "Currency::deserialize_stored")]
    pub currency: Currency,
}

impl Money {
    pub const MAX_AMOUNT: i64 = 999_999_999_999;

    /// Formats the amount in major units, with the currency's decimal places: `19.99`, `500`, `-1.250`.
    pub fn to_decimal_string(self) -> String {
        format_decimal(self.amount, self.currency.exponent())
    }
}

/// Formats `units` as a decimal number: `1999` with 2 `decimal_places` is `19.99`.
pub fn format_decimal(units: i64, decimal_places: u32) -> String {
    let (sign, magnitude, divisor) =
        (if units < 0 { "-" } else { "" }, units.unsigned_abs(), 10u64.pow(decimal_places));
    match decimal_places as usize {
        0 => format!("{sign}{magnitude}"),
        decimal_places => format!("{sign}{}.{:0decimal_places$}", magnitude / divisor, magnitude % divisor),
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.to_decimal_string(), self.currency)
    }
}
