//! The results table.

use std::fmt;
use std::time::Duration;

use crate::deployment::Run;

pub const TABLE_HEADER: &str = "\
| Measure                                      |           Result |       Target | Met | Peak MB | Service µs | Postgres µs | Harness µs |
|----------------------------------------------|-----------------:|-------------:|-----|--------:|-----------:|------------:|-----------:|";

pub struct Row {
    name: String,
    value: f64,
    unit: &'static str,
    target: String,
    is_met: Option<bool>,
    /// Peak memory in MB, then the CPU microseconds per operation of the service, Postgres and the harness.
    cost: Option<[f64; 4]>,
}

impl Row {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, unit, target: String::new(), is_met: None, cost: None }
    }

    pub fn from_run(name: impl Into<String>, run: &Run) -> Self {
        let to_micros_per_operation = |time: Duration| time.as_secs_f64() * 1e6 / run.count as f64;
        let cost = [
            run.peak_mb,
            to_micros_per_operation(run.cpu.service),
            to_micros_per_operation(run.cpu.postgres),
            to_micros_per_operation(run.cpu.harness),
        ];
        Self { cost: Some(cost), ..Self::new(name, run.rate(), "/s") }
    }

    pub fn from_duration(name: impl Into<String>, time: Duration) -> Self {
        Self::new(name, time.as_secs_f64() * 1e3, "ms")
    }

    pub fn with_minimum(self, minimum: f64) -> Self {
        Self { target: format!(">= {}", format_number(minimum)), is_met: Some(self.value >= minimum), ..self }
    }

    pub fn with_maximum(self, maximum: f64) -> Self {
        Self { target: format!("<= {}", format_number(maximum)), is_met: Some(self.value <= maximum), ..self }
    }

    pub fn with_expected(self, value: f64) -> Self {
        Self { target: format_number(value), is_met: Some(self.value == value), ..self }
    }

    /// Marks a target that is relative to other systems on the same machine.
    pub fn with_peer_target(self) -> Self {
        Self { target: "by peers".into(), ..self }
    }

    pub fn is_met(&self) -> Option<bool> {
        self.is_met
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, unit, target, .. } = self;
        let (value, met) =
            (format_number(self.value), self.is_met.map_or("", |is_met| if is_met { "yes" } else { "NO" }));
        let [peak, service, postgres, harness] = self.cost.map(|cost| cost.map(format_number)).unwrap_or_default();
        write!(f, "| {name:44} | {value:>13} {unit:2} | {target:>12} | {met:3} ")?;
        write!(f, "| {peak:>7} | {service:>10} | {postgres:>11} | {harness:>10} |")
    }
}

fn format_number(value: f64) -> String {
    let decimals = match value.abs() {
        magnitude if magnitude >= 100.0 || magnitude.fract() == 0.0 => 0,
        magnitude if magnitude >= 10.0 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// Latency samples for one kind of request.
#[derive(Default)]
pub struct Timings(Vec<Duration>);

impl Timings {
    pub async fn measure<T>(&mut self, work: impl Future<Output = T>) -> T {
        let started_at = std::time::Instant::now();
        let outcome = work.await;
        self.0.push(started_at.elapsed());
        outcome
    }

    pub fn extend(&mut self, durations: impl IntoIterator<Item = Duration>) {
        self.0.extend(durations);
    }

    pub fn compute_percentile(&mut self, percent: usize) -> Duration {
        self.0.sort();
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }
}
