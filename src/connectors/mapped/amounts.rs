//! Formats and parses the amounts of a mapped vendor.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::mapping::AmountFormat;
use super::template::FieldValue;
use crate::connectors::{Unsupported, amount, json};
use crate::domain::{self, Currency, Money};

/// The vendor's amount format and supported currencies.
pub(super) struct AmountCodec {
    pub format: AmountFormat,
    pub currencies: Option<Vec<Currency>>,
    pub exponents: HashMap<Currency, u32>,
}

impl AmountCodec {
    fn get_decimal_places(&self, currency: Currency) -> Option<u32> {
        let is_supported = self.currencies.as_ref().is_none_or(|supported| supported.contains(&currency));
        is_supported.then(|| self.exponents.get(&currency).copied().unwrap_or_else(|| currency.exponent()))
    }

    pub fn to_units(&self, money: Money) -> Result<i64, Unsupported> {
        amount::to_units(money, self.get_decimal_places(money.currency))
    }

    pub fn format_amount(&self, money: Money) -> Option<FieldValue<'static>> {
        let (units, decimal_places) = (self.to_units(money).ok()?, self.get_decimal_places(money.currency)?);
        Some(match self.format {
            AmountFormat::Minor => FieldValue::Integer(units),
            AmountFormat::Decimal => FieldValue::Text(domain::format_decimal(units, decimal_places).into()),
            AmountFormat::DecimalNumber => {
                FieldValue::Decimal(RawValue::from_string(domain::format_decimal(units, decimal_places)).ok()?)
            }
        })
    }

    pub fn parse_amount(&self, amount: &Value, currency: &str) -> Option<Money> {
        let (units, decimals) = match amount.as_i64() {
            Some(units) => (units, 0),
            None => amount::parse_decimal(&json::to_text(amount)?)?,
        };
        amount::from_units(units, currency, |currency| match self.format {
            AmountFormat::Minor => Some(self.get_decimal_places(currency)? + decimals),
            AmountFormat::Decimal | AmountFormat::DecimalNumber => Some(decimals),
        })
    }
}
