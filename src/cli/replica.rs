//! Connects the pipeline, the background jobs and the services of one process.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::config::Settings;
use crate::jobs::{self, ActivityFlusher, Heartbeat};
use crate::pipeline::{BackgroundTasks, Pipeline, PipelineOptions};
use crate::services::{EndpointService, Services};
use crate::store::{Replica, Store};
use crate::webhooks::DeliveryDispatcher;

/// Added to the longest vendor timeout, for committing the last results.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);

pub struct ReplicaRuntime {
    pub store: Store,
    pub pipeline: Pipeline,
    pub services: Arc<Services>,
    deliveries: DeliveryDispatcher,
    replica: Replica,
}

impl ReplicaRuntime {
    /// The replica takes no new work once `stopping` is cancelled.
    pub async fn start(
        store: Store,
        settings: &Settings,
        options: PipelineOptions,
        stopping: CancellationToken,
        tasks: &mut BackgroundTasks,
    ) -> Result<Self> {
        let is_worker = options.is_worker;
        let pipeline = Pipeline::start(&store, options, stopping.clone(), tasks);
        let vendors = pipeline.vendors.iter().map(|vendor| vendor.name().to_string()).collect();
        let replica = Replica { id: uuid::Uuid::from_bytes(rand::random()), is_worker, vendors };
        let mut heartbeat = Heartbeat::new(&store, &pipeline, replica.clone());
        heartbeat.synchronize_state().await?;
        store.replicas.announce_startup().await?;

        let events_committed = pipeline.cluster.events_committed.subscribe();
        let deliveries = DeliveryDispatcher::new(store.clone(), settings.webhooks.clone(), events_committed, stopping)?;
        let endpoints = EndpointService::new(store.clone(), settings.webhooks.clone(), deliveries.wake_handle());
        let services = Arc::new(
            Services::start(
                &store,
                &pipeline,
                settings.get_default_vendor()?,
                settings.build_admission_settings(),
                endpoints,
                tasks,
            )
            .await?,
        );
        jobs::start_replica_jobs(&store, &pipeline, heartbeat, tasks);
        if is_worker {
            jobs::start_worker_jobs(&store, &pipeline, settings.alerts, settings.retention, tasks);
            pipeline.start_dispatchers(&store, tasks);
            deliveries.start(tasks);
        }
        Ok(Self { store, pipeline, services, deliveries, replica })
    }

    /// Waits for the vendor calls and deliveries in flight. A call that is not committed in time is found by its lease.
    pub async fn drain(&self) {
        let Pipeline { tracker, vendors, .. } = &self.pipeline;
        let longest_timeout = vendors.iter().map(|vendor| vendor.connector.timeout()).max().unwrap_or_default();
        tracker.close();
        let drain_calls = tokio::time::timeout(longest_timeout + DRAIN_MARGIN, async {
            tracker.wait().await;
            ActivityFlusher::new(&self.store, &self.pipeline).flush_counts().await;
            self.store.replicas.record_shutdown(&self.replica).await
        });
        if !matches!(tokio::join!(drain_calls, self.deliveries.drain()).0, Ok(Ok(()))) {
            tracing::warn!(uncommitted_call_count = tracker.len(), "stopping while the database is unavailable");
        }
    }
}
