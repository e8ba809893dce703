//! Converts amounts between ISO 4217 minor units and a vendor's decimal places, without rounding.

use std::fmt::Display;

use super::Unsupported;
use crate::domain::{CallResult, Currency, Evidence, Money};

/// Converts `money` to an integer with `decimal_places` implied decimals. `None` means an unsupported currency.
pub(super) fn to_units(money: Money, decimal_places: Option<u32>) -> Result<i64, Unsupported> {
    let currency = money.currency;
    let decimal_places = decimal_places
        .ok_or_else(|| Unsupported::new("currency", format!("This vendor does not support {currency}.")))?;
    rescale_units(money.amount, currency.exponent(), decimal_places).ok_or_else(|| {
        let message =
            format!("This vendor uses {decimal_places} decimal places for {currency}, so it cannot represent {money}.");
        Unsupported::new("amount", message)
    })
}

/// Converts a vendor's integer amount and currency code. Returns `None` unless the result is an integer number of minor
/// units.
pub(super) fn from_units(
    units: i64,
    code: &str,
    get_decimal_places: impl Fn(Currency) -> Option<u32>,
) -> Option<Money> {
    let currency = code.parse().ok()?;
    Some(Money { amount: rescale_units(units, get_decimal_places(currency)?, currency.exponent())?, currency })
}

/// Builds a successful result. If `money` is `None`, the detail contains `raw_amount` and `currency` unchanged.
pub(super) fn build_success_result(
    vendor_transaction_id: String,
    money: Option<Money>,
    raw_amount: impl Display,
    currency: &str,
) -> CallResult {
    let detail = money.is_none().then(|| {
        format!("The vendor reported the amount {raw_amount} {currency}, which is not valid in ISO 4217 minor units.")
    });
    CallResult { detail, ..CallResult::new(Evidence::Succeeded { vendor_transaction_id, money }) }
}

/// Parses an unsigned decimal into its digits and its number of decimal places: `19.90` is `(199, 1)`.
pub(super) fn parse_decimal(text: &str) -> Option<(i64, u32)> {
    let (integer_part, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let append_digit = |sum: i64, c: char| sum.checked_mul(10)?.checked_add(c.to_digit(10)?.into());
    let units =
        integer_part.chars().chain(fraction.chars()).try_fold(0, append_digit).filter(|_| !integer_part.is_empty())?;
    Some((units, fraction.len().try_into().ok()?))
}

fn rescale_units(units: i64, source_places: u32, target_places: u32) -> Option<i64> {
    let factor = 10i64.checked_pow(source_places.abs_diff(target_places))?;
    if target_places >= source_places {
        units.checked_mul(factor)
    } else {
        (units % factor == 0).then_some(units / factor)
    }
}
