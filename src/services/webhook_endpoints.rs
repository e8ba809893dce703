//! The use cases for webhook endpoints, which the API and the console share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use url::Url;

use super::{Error, Result};
use crate::domain::{EventType, Name, Timestamp};
use crate::store::{Delivery, DeliveryId, DeliveryStatus, Endpoint, EndpointId, EventId, Page, Store};
use crate::webhooks::{AddressError, AddressFilter, WebhookSettings, parse_headers, rotate_secrets};

/// The limit for each app. All operators share one such limit.
const MAX_ENDPOINTS: u32 = 16;
const MAX_URL_BYTES: usize = 2048;
/// The maximum number of active signing secrets per endpoint.
const MAX_SECRETS: usize = 5;
const MAX_OVERLAP: Duration = Duration::from_hours(7 * 24);

pub struct NewEndpoint {
    /// `None` for an operator endpoint.
    pub app: Option<Name>,
    pub url: String,
    /// `None` selects every event type that the owner may read.
    pub types: Option<Vec<EventType>>,
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DeliveryFilter {
    pub status: Option<DeliveryStatus>,
    pub event: Option<EventId>,
}

/// Clones share their state.
#[derive(Clone)]
pub struct EndpointService {
    store: Arc<Store>,
    settings: Arc<WebhookSettings>,
    redelivery_requested: Arc<Notify>,
}

impl EndpointService {
    /// `redelivery_requested` is the `wake_handle` of this replica's `DeliveryDispatcher`.
    pub fn new(store: Store, settings: WebhookSettings, redelivery_requested: Arc<Notify>) -> Self {
        Self { store: Arc::new(store), settings: Arc::new(settings), redelivery_requested }
    }

    /// The endpoint receives the events that are committed after its creation.
    pub async fn create_endpoint(&self, request: NewEndpoint) -> Result<Endpoint> {
        let types = validate_event_types(request.types, request.app.is_none())?;
        parse_headers(&request.headers).map_err(|rule| Error::invalid_field("headers", rule))?;
        let (url, now) = (self.validate_url(&request.url).await?, self.store.now());
        let endpoint = Endpoint {
            id: EndpointId(uuid::Uuid::from_bytes(rand::random())),
            app: request.app,
            url: url.into(),
            types,
            headers: request.headers.into_iter().map(|(name, value)| (name.trim().to_lowercase(), value)).collect(),
            secrets: rotate_secrets(&[], Duration::ZERO, now),
            created_at: now,
            version: 0,
            consecutive_failures: 0,
            has_alert: false,
        };
        match self.store.webhook_endpoints.create_endpoint(&endpoint, MAX_ENDPOINTS).await? {
            true => Ok(endpoint),
            false => Err(Error::invalid_field(
                "url",
                format!("exceeds the limit of {MAX_ENDPOINTS} endpoints: delete one first"),
            )),
        }
    }

    async fn validate_url(&self, text: &str) -> Result<Url> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::invalid_field("url", "must be an absolute URL, such as https://shop.example/webhooks")
        })?;
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(Error::invalid_field("url", format!("must be at most {MAX_URL_BYTES} bytes")));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::invalid_field(
                "url",
                "must not contain a user name or password: set an Authorization header in `headers`",
            ));
        }
        let filter = AddressFilter::new(&self.settings, url.scheme() == "https");
        let result = tokio::time::timeout(self.settings.timeout, filter.check_url(&url)).await;
        result.unwrap_or(Err(AddressError::Unresolved)).map_err(|error| Error::invalid_field("url", error))?;
        Ok(url)
    }

    /// If `app` is set, returns `NotFound` for an endpoint with a different owner.
    pub async fn get_endpoint(&self, app: Option<&Name>, id: EndpointId) -> Result<Endpoint> {
        let is_visible = |endpoint: &Endpoint| app.is_none() || app == endpoint.app.as_ref();
        self.store
            .webhook_endpoints
            .get_endpoint(id)
            .await?
            .filter(is_visible)
            .ok_or_else(|| Error::not_found("webhook endpoint", id))
    }

    /// Lists the endpoints of `app`, or of every owner if it is `None`, newest first.
    pub async fn list_endpoints(
        &self,
        app: Option<&Name>,
        after: Option<EndpointId>,
        limit: u32,
    ) -> Result<Page<Endpoint>> {
        Ok(self.store.webhook_endpoints.list_endpoints(app, after, limit).await?)
    }

    pub async fn delete_endpoint(&self, endpoint: &Endpoint) -> Result<()> {
        Ok(self.store.webhook_endpoints.delete_endpoint(endpoint.id).await?)
    }

    /// Generates a new secret. The previous secrets remain active for at most `overlap`.
    pub async fn rotate_secret(&self, endpoint: &Endpoint, overlap: Duration) -> Result<Endpoint> {
        if overlap > MAX_OVERLAP {
            return Err(Error::invalid_field("overlap_seconds", format!("must be at most {}", MAX_OVERLAP.as_secs())));
        }
        let secrets = rotate_secrets(&endpoint.secrets, overlap, self.store.now());
        if secrets.len() > MAX_SECRETS {
            return Err(Error::invalid_field(
                "overlap_seconds",
                format!("must be 0 while {MAX_SECRETS} secrets are active"),
            ));
        }
        self.store.webhook_endpoints.replace_secrets(endpoint, &secrets).await?.ok_or(Error::Overloaded)
    }

    /// Schedules the redelivery of one event, and restarts its retry schedule.
    pub async fn redeliver_event(&self, endpoint: &Endpoint, id: EventId) -> Result<()> {
        if self.store.events.get_event(&endpoint.to_event_filter(), id).await?.is_none() {
            return Err(Error::invalid_field(
                "event_id",
                "must be the id of an event that this endpoint subscribes to",
            ));
        }
        self.store.webhook_endpoints.redeliver_event(endpoint.id, id).await?;
        self.redelivery_requested.notify_one();
        Ok(())
    }

    /// Schedules the redelivery of every event from `since` on, including those that precede the endpoint's creation.
    pub async fn redeliver_since(&self, endpoint: &Endpoint, since: Timestamp) -> Result<()> {
        if since > self.store.now() {
            return Err(Error::invalid_field("since", "must not be in the future"));
        }
        self.store.webhook_endpoints.rewind_endpoint(endpoint.id, EventId(since.0 - 1)).await?;
        self.redelivery_requested.notify_one();
        Ok(())
    }

    /// Lists the delivery attempts of `endpoint`, newest first.
    pub async fn list_deliveries(
        &self,
        endpoint: &Endpoint,
        filter: DeliveryFilter,
        after: Option<DeliveryId>,
        limit: u32,
    ) -> Result<Page<Delivery>> {
        let event = match filter.event {
            Some(id) => self.store.events.get_event(&endpoint.to_event_filter(), id).await?,
            None => None,
        };
        if filter.event.is_some() && event.is_none() {
            return Ok(Page::new([], limit));
        }
        Ok(self
            .store
            .webhook_deliveries
            .list_deliveries(endpoint.id, filter.status, event.as_ref(), after, limit)
            .await?)
    }
}

fn validate_event_types(types: Option<Vec<EventType>>, is_for_operators: bool) -> Result<Vec<EventType>> {
    let Some(types) = types else { return Ok(Vec::new()) };
    match types.iter().find(|kind| kind.is_for_operators() != is_for_operators) {
        Some(kind) if is_for_operators => {
            Err(Error::invalid_field("events", format!("contains {kind}, which requires an app key")))
        }
        Some(kind) => Err(Error::invalid_field("events", format!("contains {kind}, which requires an operator key"))),
        None if types.is_empty() => {
            Err(Error::invalid_field("events", "must not be empty: omit it to receive every type"))
        }
        None => Ok(EventType::all().filter(|kind| types.contains(kind)).collect()),
    }
}
