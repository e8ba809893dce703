use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::{SmolStr, StrExt};

/// An ISO 4217 currency that has a minor unit, which excludes precious metals and test codes.
///
/// `FromStr` and `Deserialize` validate input against the current ISO list. Stored values use
/// [`Self::from_stored_code`], so that a payment remains readable after its currency is withdrawn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Currency([u8; 3]);

impl Currency {
    /// Accepts any three uppercase ASCII letters.
    pub fn from_stored_code(code: &str) -> Result<Self, &'static str> {
        let letters = <[u8; 3]>::try_from(code.as_bytes()).ok().filter(|code| code.iter().all(u8::is_ascii_uppercase));
        letters.map(Self).ok_or("must be a currency code of three uppercase letters")
    }

    /// The `deserialize_with` equivalent of [`Self::from_stored_code`].
    pub fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_stored_code(&SmolStr::deserialize(deserializer)?).map_err(Error::custom)
    }

    pub fn code(&self) -> &str {
        str::from_utf8(&self.0).expect("a currency code is ASCII")
    }

    /// The decimal places of the minor unit in ISO 4217. A vendor may use a different number.
    pub fn exponent(self) -> u32 {
        // Stored amounts depend on this table: never remove or change an entry. Add a new currency's entry one release
        // before accepting the currency, because both releases run during an upgrade.
        match self.code() {
            "BIF" | "CLP" | "DJF" | "GNF" | "ISK" | "JPY" | "KMF" | "KRW" | "PYG" | "RWF" | "UGX" | "UYI" | "VND"
            | "VUV" | "XAF" | "XOF" | "XPF" => 0,
            "BHD" | "IQD" | "JOD" | "KWD" | "LYD" | "OMR" | "TND" => 3,
            "CLF" | "UYW" => 4,
            _ => 2,
        }
    }
}

impl FromStr for Currency {
    type Err = &'static str;

    fn from_str(code: &str) -> Result<Self, Self::Err> {
        let listed = iso_currency::Currency::from_code(&code.trim().to_ascii_uppercase_smolstr())
            .filter(|currency| currency.exponent().is_some())
            .ok_or("must be the three-letter ISO 4217 code of a currency, such as USD")?;
        Self::from_stored_code(listed.code())
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

impl fmt::Debug for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

impl Serialize for Currency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

impl<'de> Deserialize<'de> for Currency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SmolStr::deserialize(deserializer)?.parse().map_err(Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{Money, PaymentRequest};

    #[test]
    fn exponent_table_matches_iso_list() {
        let letters = || b'A'..=b'Z';
        let codes = letters().flat_map(|a| letters().flat_map(move |b| letters().map(move |c| Currency([a, b, c]))));
        for currency in codes {
            let expected = iso_currency::Currency::from_code(currency.code()).and_then(|listed| listed.exponent());
            assert_eq!(currency.code().parse::<Currency>().is_ok(), expected.is_some(), "{currency}");
            assert!(expected.is_none_or(|expected| u32::from(expected) == currency.exponent()), "{currency}");
        }
    }

    #[test]
    fn unlisted_code_is_valid_in_stored_values_only() {
        let stored = json!({"amount": 1999, "currency": "ZZZ", "payment_method": "tok"});
        assert_eq!(Money::deserialize(&stored).unwrap().to_string(), "19.99 ZZZ");
        assert_eq!(PaymentRequest::deserialize(&stored).unwrap().currency.code(), "ZZZ");
        assert!(Currency::deserialize(&stored["currency"]).is_err());
        for malformed in ["", "usd", "USDX", "É1"] {
            assert!(Currency::from_stored_code(malformed).is_err(), "{malformed}");
        }
    }
}
