//! The export form and the CSV download.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use time::{Date, Duration, OffsetDateTime};

use super::ServicesState;
use super::page::{ErrorPage, Result, render};
use super::params::Params;
use super::session::User;
use crate::services::Period;

/// Without a byte order mark, Excel decodes the file with a legacy encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Template)]
#[template(path = "export.html")]
struct ExportPage {
    user: User,
    query: Params,
    error_message: Option<String>,
}

impl ExportPage {
    fn list_preset_periods(&self) -> [(&'static str, Date, Date); 4] {
        let today = OffsetDateTime::from(self.user.now).date();
        let to_month_start = |day: Date| day - Duration::days(i64::from(day.day()) - 1);
        let (yesterday, end_of_last_month) = (today - Duration::DAY, to_month_start(today) - Duration::DAY);
        [
            ("Today", today, today),
            ("Yesterday", yesterday, yesterday),
            ("This month", to_month_start(today), today),
            ("Last month", to_month_start(end_of_last_month), end_of_last_month),
        ]
    }
}

pub async fn show_export(user: User, query: Params) -> Response {
    render(&ExportPage { user, query, error_message: None })
}

pub async fn download_export(State(services): ServicesState, user: User, query: Params) -> Result {
    match Period::parse(query.get_or_empty("from"), query.get_or_empty("to")).map_err(ErrorPage::from) {
        Ok(period) => {
            let export = services.export.export_period(None, period).await?;
            let body = stream::iter([Ok(BYTE_ORDER_MARK.into())]).chain(export.body);
            Ok((export.headers, Body::from_stream(body)).into_response())
        }
        Err(ErrorPage { status, message }) => {
            Ok((status, render(&ExportPage { user, query, error_message: Some(message) })).into_response())
        }
    }
}
