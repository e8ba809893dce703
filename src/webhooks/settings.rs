use std::time::Duration;

use anyhow::{Result, ensure};
use humantime_serde::Serde;
use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// The `[webhooks]` settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookSettings {
    /// Non-public networks that endpoints may resolve to. Plain HTTP is also allowed for them.
    #[serde(deserialize_with = "deserialize_networks")]
    pub allow_networks: Vec<IpNet>,
    /// The delay before each retry. After the last retry fails, the event is not sent again.
    #[serde(deserialize_with = "deserialize_durations")]
    pub schedule: Vec<Duration>,
    /// The timeout of one delivery attempt, from the DNS lookup to the end of the response.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub log_retention: Duration,
}

impl Default for WebhookSettings {
    fn default() -> Self {
        let short_delays = [Duration::from_secs(5), Duration::from_mins(5), Duration::from_mins(30)];
        Self {
            allow_networks: Vec::new(),
            schedule: short_delays.into_iter().chain([2, 5, 10, 14, 20, 24].map(Duration::from_hours)).collect(),
            timeout: Duration::from_secs(15),
            log_retention: Duration::from_hours(30 * 24),
        }
    }
}

impl WebhookSettings {
    pub fn validate(&self) -> Result<()> {
        let (millisecond, year) = (Duration::from_millis(1), Duration::from_hours(365 * 24));
        ensure!(
            self.schedule.len() <= 100 && self.schedule.iter().all(|delay| (millisecond..=year).contains(delay)),
            "webhooks.schedule must have at most 100 delays, each from 1ms to 365d"
        );
        ensure!(
            (millisecond..=Duration::from_mins(1)).contains(&self.timeout),
            "webhooks.timeout must be from 1ms to 1m"
        );
        ensure!(
            (Duration::from_secs(1)..=year).contains(&self.log_retention),
            "webhooks.log_retention must be from 1s to 365d"
        );
        Ok(())
    }
}

fn deserialize_durations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Duration>, D::Error> {
    Ok(Vec::<Serde<Duration>>::deserialize(deserializer)?.into_iter().map(Serde::into_inner).collect())
}

/// An address without a prefix length is parsed as a single-host network.
fn deserialize_networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let parse_network = |text: &str| {
        let network = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
        network.map_err(|_| D::Error::custom(format!("{text:?} is not a network such as 10.0.0.0/8")))
    };
    Vec::<String>::deserialize(deserializer)?.iter().map(|text| parse_network(text.trim())).collect()
}
