//! The set of replicas, with a simulated orchestrator and load balancer.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::harness::TestEnvironment;
use crate::harness::http::{Connection, Message};
use crate::harness::replica::Replica;

pub const REPLICAS: usize = 3;
/// Longer than the lease, which is 3 s with the drill's vendor timeout.
const FREEZE_DURATION: Duration = Duration::from_secs(4);
/// How long the load balancer takes to detect a frozen replica.
const HEALTH_CHECK_DELAY: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// How long to retry starting a replica, which fails while the database is unavailable.
const START_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Fleet<'a> {
    environment: &'a TestEnvironment,
    slots: Vec<ReplicaSlot>,
}

struct ReplicaSlot {
    /// Locked by one fault at a time.
    replica: Mutex<Replica>,
    /// The address that the load balancer routes to; `None` while the replica is out of rotation.
    address: Cell<Option<SocketAddr>>,
}

impl<'a> Fleet<'a> {
    pub async fn start(environment: &'a TestEnvironment) -> Result<Self> {
        let slot =
            |replica: Replica| ReplicaSlot { address: Cell::new(Some(replica.address)), replica: replica.into() };
        let replicas = try_join_all((0..REPLICAS).map(|_| Replica::start(environment))).await?;
        Ok(Self { environment, slots: replicas.into_iter().map(slot).collect() })
    }

    pub fn find_serving_address(&self) -> Option<SocketAddr> {
        self.slots.iter().find_map(|slot| slot.address.get())
    }

    /// Kills and replaces the replica at `replica_index`, or the next one if another fault has locked it.
    pub async fn kill(&self, replica_index: usize) -> Result<()> {
        loop {
            for slot in self.slots.iter().cycle().skip(replica_index).take(REPLICAS) {
                if let Ok(mut replica) = slot.replica.try_lock() {
                    replica.kill().await?;
                    return self.replace_replica(slot, &mut replica).await;
                }
            }
            sleep(RETRY_DELAY).await;
        }
    }

    pub async fn freeze(&self, replica_index: usize) -> Result<()> {
        let slot = &self.slots[replica_index];
        let mut replica = slot.replica.lock().await;
        replica.send_signal(Signal::STOP)?;
        sleep(HEALTH_CHECK_DELAY).await;
        slot.address.set(None);
        sleep(FREEZE_DURATION - HEALTH_CHECK_DELAY).await;
        slot.address.set(Some(replica.address));
        replica.send_signal(Signal::CONT)
    }

    pub async fn restart_sequentially(&self) -> Result<()> {
        for slot in &self.slots {
            let mut replica = slot.replica.lock().await;
            replica.stop().await?;
            self.replace_replica(slot, &mut replica).await?;
        }
        Ok(())
    }

    pub async fn stop(&self) -> Result<()> {
        try_join_all(self.slots.iter().map(async |slot| slot.replica.lock().await.stop().await)).await.map(drop)
    }

    async fn replace_replica(&self, slot: &ReplicaSlot, replica: &mut Replica) -> Result<()> {
        slot.address.set(None);
        let started_at = Instant::now();
        *replica = loop {
            match Replica::start(self.environment).await {
                Err(_) if started_at.elapsed() < START_TIMEOUT => sleep(RETRY_DELAY * 4).await,
                result => break result?,
            }
        };
        slot.address.set(Some(replica.address));
        Ok(())
    }
}

/// A client that selects replicas round-robin, and retries a request until it gets a response.
pub struct Client<'a> {
    fleet: &'a Fleet<'a>,
    connections: [Option<Connection>; REPLICAS],
    slot_index: usize,
}

impl<'a> Client<'a> {
    pub fn new(fleet: &'a Fleet<'a>) -> Self {
        Self { fleet, connections: Default::default(), slot_index: rand::random_range(0..REPLICAS) }
    }

    /// Returns the first response whose status is not 503.
    pub async fn send_with_retries(&mut self, request: &Message) -> Message {
        loop {
            for _ in 0..REPLICAS {
                match timeout(CALL_TIMEOUT, self.send_to_next_replica(request)).await {
                    Ok(Ok(response)) if response.status() != 503 => return response,
                    Ok(Ok(_)) => sleep(RETRY_DELAY).await,
                    _ => {}
                }
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// A connection is reused only after a complete response.
    async fn send_to_next_replica(&mut self, request: &Message) -> io::Result<Message> {
        self.slot_index = (self.slot_index + 1) % REPLICAS;
        let address = self.fleet.slots[self.slot_index].address.get().ok_or(io::ErrorKind::NotConnected)?;
        let mut connection = match self.connections[self.slot_index].take().filter(|cached| cached.peer == address) {
            Some(cached) => cached,
            None => Connection::open(address).await?,
        };
        let response = connection.send_request(request).await?;
        self.connections[self.slot_index] = Some(connection);
        Ok(response)
    }
}
