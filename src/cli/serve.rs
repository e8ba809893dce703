//! `payonce serve`: runs one replica and its HTTP server.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use axum::Router;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::replica::ReplicaRuntime;
use super::signals::listen_for_shutdown;
use crate::api;
use crate::config::Settings;
use crate::console;
use crate::http::{self, ServerSettings};
use crate::pipeline::BackgroundTasks;

#[derive(clap::Args)]
pub struct Args {
    /// What this replica does. Every replica serves /healthz, /readyz and /metrics
    #[arg(long, value_delimiter = ',', default_value = "api,worker", ignore_case = true, env = "PAYONCE_ROLES")]
    roles: Vec<Role>,
    /// Refuse to start unless the schema is up to date, and leave migrating to `payonce migrate`
    #[arg(long, env = "PAYONCE_NO_MIGRATE")]
    no_migrate: bool,
}

impl Default for Args {
    fn default() -> Self {
        Self { roles: vec![Role::Api, Role::Worker], no_migrate: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Role {
    /// The REST API and the console
    Api,
    /// Calls to vendors, the reconciler and webhook deliveries
    Worker,
}

pub async fn run(args: Args, settings: Settings) -> Result<()> {
    Server::start(args, &settings).await?.run().await
}

/// A replica that is bound to its address and ready to serve.
pub struct Server {
    pub replica: ReplicaRuntime,
    pub address: SocketAddr,
    pub tasks: BackgroundTasks,
    listener: TcpListener,
    router: Router,
    settings: ServerSettings,
    stopping: CancellationToken,
}

impl Server {
    pub async fn start(args: Args, settings: &Settings) -> Result<Self> {
        let options = settings.build_pipeline_options(args.roles.contains(&Role::Worker))?;
        raise_open_file_limit();
        let store = super::open_store(settings).await?;
        if args.no_migrate {
            store.migrator.check_schema().await?;
        } else {
            store.migrator.apply_migrations().await?;
        }
        let (listen, stopping, mut tasks) = (settings.server.listen, listen_for_shutdown()?, BackgroundTasks::new());
        let listener = http::bind(listen).with_context(|| format!("server.listen: cannot listen on {listen}"))?;
        let replica = ReplicaRuntime::start(store, settings, options, stopping.clone(), &mut tasks).await?;

        let services = &replica.services;
        let mut router = api::build_health_router(services.clone());
        if args.roles.contains(&Role::Api) {
            router = router.merge(api::build_router(services.clone())).merge(console::build_router(services.clone()));
        }
        let address = listener.local_addr()?;
        tracing::info!(%address, roles = ?args.roles, version = env!("CARGO_PKG_VERSION"), "serving");
        Ok(Self { replica, address, tasks, listener, router, settings: settings.server.clone(), stopping })
    }

    /// Serves until a shutdown signal, then drains requests, vendor calls and webhook deliveries.
    pub async fn run(mut self) -> Result<()> {
        let serve_and_drain = async {
            http::serve(self.listener, self.router, &self.settings, self.stopping).await;
            self.replica.drain().await;
        };
        tokio::select! {
            () = serve_and_drain => tracing::info!("stopped"),
            // Without that task the replica could accept payments and never settle them. A restart is always safe.
            Some(result) = self.tasks.join_next() => bail!("a background task exited: {result:?}"),
        }
        Ok(())
    }
}

/// Each client and each vendor call uses a socket, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.map(|maximum| maximum.min(1 << 20)), ..limit });
}
