//! The overview page. It shows alerts and vendor health separately from the exceptions that need a business decision.

use askama::Template;
use axum::extract::{Path, State};

use super::charts::{Charts, TimeRange};
use super::formatting::{FormatTime, Humanize, format_count, to_sentence_case};
use super::labels::{Badge, BadgeStyle, Describe};
use super::page::{ConfirmationPage, Result, redirect, render};
use super::params::Params;
use super::session::{OperatorForm, User};
use super::{HOME_PATH, PAGE_SIZE, ServicesState};
use crate::domain::circuit::Phase;
use crate::domain::{Alert, AlertKind, Reason};
use crate::services::VendorStatus;
use crate::store::{AlertFilter, Page, UnknownTotal};

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    user: User,
    range: TimeRange,
    vendors: Vec<VendorCard>,
    alerts: Page<Alert>,
    unknown_totals: Vec<UnknownTotal>,
    exception_counts: Vec<(Reason, i64)>,
}

struct VendorCard {
    status: VendorStatus,
    charts: Charts,
}

impl VendorCard {
    fn to_health_badge(&self) -> Badge {
        match (&self.status.state.paused_by, &self.status.state.circuit.phase) {
            (Some(operator), _) => Badge::new(BadgeStyle::Warning, format!("Paused by {operator}")),
            _ if !self.status.is_configured => Badge::new(BadgeStyle::Danger, "Not configured"),
            (_, Phase::Open { .. }) => Badge::new(BadgeStyle::Danger, "Down"),
            (_, Phase::Recovering { .. }) => Badge::new(BadgeStyle::Info, "Recovering"),
            _ if self.status.state.circuit.incident == Some(AlertKind::VendorDegraded) => {
                Badge::new(BadgeStyle::Warning, "Degraded")
            }
            (_, Phase::Closed) => Badge::new(BadgeStyle::Success, "Healthy"),
        }
    }
}

impl OverviewPage {
    fn count_open_exceptions(&self) -> i64 {
        self.exception_counts.iter().map(|(_, count)| count).sum()
    }

    fn format_alert_title(alert: &Alert) -> String {
        match alert.kind {
            AlertKind::EndpointFailing => "Webhook endpoint failing".into(),
            AlertKind::DatabaseRestored => "Database restored".into(),
            kind => format!("{}: {}", to_sentence_case(kind), alert.subject),
        }
    }

    fn format_operation_count(total: &UnknownTotal) -> String {
        format_count(total.count, total.kind.into())
    }
}

pub async fn show_overview(State(services): ServicesState, user: User, query: Params) -> Result {
    let (range, open_alerts) =
        (query.get_parsed::<TimeRange>("range")?.unwrap_or_default(), AlertFilter { is_open: Some(true) });
    let (vendors, activity, alerts, unknown_totals, exception_counts) = tokio::try_join!(
        services.vendors.list_vendors(),
        services.monitoring.list_activity(range.compute_start(user.now), range.bucket_width()),
        services.alerts.list_alerts(&open_alerts, None, PAGE_SIZE),
        services.monitoring.list_unknown_totals(),
        services.exceptions.count_open_exceptions(),
    )?;
    let build_card = |status: VendorStatus| {
        let buckets: Vec<_> = activity.iter().filter(|bucket| bucket.vendor == status.state.name).collect();
        VendorCard { charts: Charts::new(range, user.now, &buckets), status }
    };
    let vendors = vendors.into_iter().map(build_card).collect();
    Ok(render(&OverviewPage { user, range, vendors, alerts, unknown_totals, exception_counts }))
}

pub async fn pause_vendor(
    State(services): ServicesState,
    Path(name): Path<String>,
    OperatorForm(user, form): OperatorForm,
) -> Result {
    if !form.contains("confirmed") {
        let warning = "Nothing is sent to this vendor until someone resumes it. Payments are still accepted, but their \
            customers wait, and those that expire meanwhile fail.";
        let (question, warnings) = (format!("Pause {name}?"), vec![warning.into()]);
        return Ok(render(&ConfirmationPage {
            user: &user,
            form: &form,
            question,
            warnings,
            button_label: "Pause",
            return_path: HOME_PATH,
        }));
    }
    services.vendors.set_paused(&name, Some(&user.name)).await?;
    Ok(redirect(HOME_PATH))
}

pub async fn resume_vendor(State(services): ServicesState, Path(name): Path<String>, _: OperatorForm) -> Result {
    services.vendors.set_paused(&name, None).await?;
    Ok(redirect(HOME_PATH))
}
