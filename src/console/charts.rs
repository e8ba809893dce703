//! The geometry of the overview's charts, in SVG units: a time bucket is 1 wide, and a chart is 100 high.

use std::time::Duration;

use super::formatting::{FormatTime, Humanize};
use super::labels::BadgeStyle;
use crate::domain::{Timestamp, string_enum};
use crate::store::{Activity, ActivityBucket};

string_enum! {
    #[derive(Default)]
    pub enum TimeRange { #[default] Hour, Day }
}

impl TimeRange {
    fn bucket_count(self) -> u32 {
        if self == Self::Hour { 60 } else { 48 }
    }

    pub fn bucket_width(self) -> Duration {
        Duration::from_mins(if self == Self::Hour { 1 } else { 30 })
    }

    /// Returns the start of the first bucket, such that the last bucket contains `now`.
    pub fn compute_start(self, now: Timestamp) -> Timestamp {
        let width = self.bucket_width();
        Timestamp(now.0 - now.0 % width.as_micros() as i64) - width * (self.bucket_count() - 1)
    }
}

/// One segment of a stacked bar.
pub struct BarSegment {
    pub style: BadgeStyle,
    pub top: f32,
    pub height: f32,
}

pub struct Column {
    pub index: i32,
    pub outcomes: Vec<BarSegment>,
    pub outcomes_tooltip: String,
    pub latency: Vec<BarSegment>,
    pub latency_tooltip: String,
}

pub struct Charts {
    pub bucket_count: u32,
    pub columns: Vec<Column>,
    pub total: Activity,
    /// Ordered from top to bottom.
    pub outcome_axis_labels: [String; 3],
    pub latency_axis_labels: [String; 3],
    pub time_axis_labels: [String; 3],
}

impl Charts {
    pub fn new(range: TimeRange, now: Timestamp, buckets: &[&ActivityBucket]) -> Self {
        let format_bucket_time =
            |index: u32| (range.compute_start(now) + range.bucket_width() * index).format_time_of_day();
        let iter_activity = || buckets.iter().map(|bucket| bucket.activity);
        let axis_max = round_up_axis_max(
            iter_activity().map(|activity| activity.succeeded + activity.failed + activity.unknown).max().unwrap_or(0),
        );
        // The latency axis is logarithmic and starts at 1 ms. On a linear axis, one timeout would make all other bars
        // too small to read.
        let max_micros = iter_activity().map(|activity| activity.slowest_micros).max().unwrap_or(0);
        let decade_count: u32 =
            [2, 4].into_iter().find(|decade_count| max_micros <= 1000 * 10_i64.pow(*decade_count)).unwrap_or(6);
        let scale_latency =
            |micros: i64| ((micros as f32 / 1000.0).log10() / decade_count as f32 * 100.0).clamp(2.0, 100.0);
        let build_column = |&&ActivityBucket { index, activity, .. }: &&ActivityBucket| {
            let Activity { succeeded, failed, unknown, calls, slowest_micros, .. } = activity;
            let (time, scale_count) =
                (format_bucket_time(index.cast_unsigned()), |count| count as f32 / axis_max as f32 * 100.0);
            let (mean_height, max_height) =
                (scale_latency(compute_mean_micros(&activity)), scale_latency(slowest_micros));
            Column {
                index,
                outcomes: stack_segments(&[
                    (BadgeStyle::Success, scale_count(succeeded)),
                    (BadgeStyle::Danger, scale_count(failed)),
                    (BadgeStyle::Warning, scale_count(unknown)),
                ]),
                outcomes_tooltip: format!(
                    "{time} UTC: {succeeded} succeeded, {failed} failed, {unknown} became unknown"
                ),
                latency: if calls > 0 {
                    stack_segments(&[(BadgeStyle::Info, mean_height), (BadgeStyle::Neutral, max_height - mean_height)])
                } else {
                    Vec::new()
                },
                latency_tooltip: format!(
                    "{time} UTC: mean {}, slowest {}",
                    format_micros(compute_mean_micros(&activity)),
                    format_micros(slowest_micros)
                ),
            }
        };
        Self {
            bucket_count: range.bucket_count(),
            columns: buckets.iter().map(build_column).collect(),
            total: iter_activity().fold(Activity::default(), add_activity),
            outcome_axis_labels: [axis_max, axis_max / 2, 0].map(|count| count.humanize()),
            latency_axis_labels: [decade_count, decade_count / 2, 0]
                .map(|decade| format_micros(1000 * 10_i64.pow(decade))),
            time_axis_labels: [format_bucket_time(0), format_bucket_time(range.bucket_count() / 2), "now".into()],
        }
    }

    pub fn format_mean_latency(&self) -> String {
        format_micros(compute_mean_micros(&self.total))
    }

    pub fn format_max_latency(&self) -> String {
        format_micros(self.total.slowest_micros)
    }
}

fn stack_segments(heights: &[(BadgeStyle, f32)]) -> Vec<BarSegment> {
    let push_segment = |top: &mut f32, &(style, height): &(BadgeStyle, f32)| {
        *top -= height;
        Some(BarSegment { style, top: *top, height })
    };
    heights.iter().filter(|(_, height)| *height > 0.0).scan(100.0, push_segment).collect()
}

fn add_activity(sum: Activity, activity: Activity) -> Activity {
    Activity {
        succeeded: sum.succeeded + activity.succeeded,
        failed: sum.failed + activity.failed,
        unknown: sum.unknown + activity.unknown,
        calls: sum.calls + activity.calls,
        call_micros: sum.call_micros + activity.call_micros,
        slowest_micros: sum.slowest_micros.max(activity.slowest_micros),
    }
}

fn compute_mean_micros(activity: &Activity) -> i64 {
    activity.call_micros / activity.calls.max(1)
}

fn format_micros(micros: i64) -> String {
    Duration::from_micros(micros.cast_unsigned()).humanize()
}

/// Rounds `count` up to a multiple of twice its order of magnitude, so that the midpoint of the axis is also a round
/// number.
fn round_up_axis_max(count: i64) -> i64 {
    let step = 2 * 10_u64.pow(count.max(1).ilog10());
    (count.max(1).cast_unsigned().div_ceil(step) * step).cast_signed()
}
