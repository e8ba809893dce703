//! A TCP proxy between the replicas and Postgres that can close a connection at the commit of an operation write.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::harness::Server;

const BUFFER_BYTES: usize = 64 * 1024;
/// The SQL functions that write operations. Other commits, such as heartbeats, are not interrupted.
const WRITE_FUNCTIONS: [&str; 2] = ["insert_payments(", "apply_changes("];
/// The CommandComplete tag that Postgres sends when such a function returns.
const COMMAND_COMPLETE_TAG: &str = "SELECT 1\0";

pub struct Proxy {
    pub disconnects: Arc<DisconnectFaults>,
    server: Server,
}

#[derive(Default)]
pub struct DisconnectFaults {
    /// Postgres executes the write, but never receives the Sync that would commit it.
    pub before_commit: DisconnectFault,
    /// Postgres commits, but the replica never receives the response.
    pub after_commit: DisconnectFault,
}

#[derive(Default)]
pub struct DisconnectFault {
    pending_count: AtomicU64,
    completed_count: AtomicU64,
}

impl DisconnectFault {
    /// Schedules a disconnect at the next commit.
    pub fn arm(&self) {
        self.pending_count.fetch_add(1, Relaxed);
    }

    pub fn completed_count(&self) -> u64 {
        self.completed_count.load(Relaxed)
    }

    fn try_consume(&self) -> bool {
        self.pending_count.try_update(Relaxed, Relaxed, |pending_count| pending_count.checked_sub(1)).is_ok()
    }
}

impl Proxy {
    pub fn start(postgres_port: u16) -> Result<Self> {
        let disconnects = Arc::new(DisconnectFaults::default());
        let shared = disconnects.clone();
        let server = Server::start("proxy", async move |mut listener| {
            loop {
                let (replica, _) = axum::serve::Listener::accept(&mut listener).await;
                tokio::spawn(relay_connection(replica, postgres_port, shared.clone()));
            }
        })?;
        Ok(Self { disconnects, server })
    }

    /// Clients must disable TLS, because the proxy parses their messages.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }
}

async fn relay_connection(
    mut replica: TcpStream,
    postgres_port: u16,
    disconnects: Arc<DisconnectFaults>,
) -> io::Result<()> {
    let mut postgres = TcpStream::connect((Ipv4Addr::LOCALHOST, postgres_port)).await?;
    postgres.set_nodelay(true)?;
    replica.set_nodelay(true)?;
    let ((from_replica, to_replica), (from_postgres, to_postgres)) = (replica.split(), postgres.split());
    let connection = ProxyConnection { disconnects, drops_responses: AtomicBool::new(false) };
    tokio::select! {
        result = connection.forward_requests(from_replica, to_postgres) => result,
        result = connection.forward_responses(from_postgres, to_replica) => result,
    }
}

/// One proxied connection. It closes when either direction returns.
struct ProxyConnection {
    disconnects: Arc<DisconnectFaults>,
    drops_responses: AtomicBool,
}

impl ProxyConnection {
    /// A message is a type byte, a length that includes itself, and a body. The startup message has no type byte.
    async fn forward_requests(&self, from: ReadHalf<'_>, to: WriteHalf<'_>) -> io::Result<()> {
        let (mut from, mut to) = (BufReader::with_capacity(BUFFER_BYTES, from), BufWriter::new(to));
        let (mut message_type, mut body, mut has_written, mut in_transaction) = (None, Vec::new(), false, false);
        let mut write_statements = Vec::new();
        loop {
            let length = from.read_u32().await?;
            body.resize(length.saturating_sub(4) as usize, 0);
            from.read_exact(&mut body).await?;
            if message_type == Some(b'Q') {
                in_transaction = body.starts_with(b"BEGIN");
            }
            // Parse starts with the statement's name, and Bind with the portal's name and then the statement's.
            let mut names = body.split(|byte| *byte == 0);
            if message_type == Some(b'P') && WRITE_FUNCTIONS.iter().any(|function| contains_text(&body, function)) {
                write_statements.extend(names.next().map(<[u8]>::to_vec));
            }
            // Without a preceding BEGIN, the Sync that follows Bind commits.
            has_written |= message_type == Some(b'B')
                && !in_transaction
                && names.nth(1).is_some_and(|name| write_statements.iter().any(|statement| statement == name));
            if message_type == Some(b'S') && std::mem::take(&mut has_written) {
                if self.disconnects.before_commit.try_consume() {
                    self.disconnects.before_commit.completed_count.fetch_add(1, Relaxed);
                    return to.flush().await;
                }
                self.drops_responses.fetch_or(self.disconnects.after_commit.try_consume(), Relaxed);
            }
            for part in [message_type.as_slice(), &length.to_be_bytes(), &body] {
                to.write_all(part).await?;
            }
            if from.buffer().is_empty() {
                to.flush().await?;
            }
            message_type = Some(from.read_u8().await?);
        }
    }

    async fn forward_responses(&self, from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
        while let bytes @ [_, ..] = from.fill_buf().await? {
            if self.drops_responses.load(Relaxed) {
                // Postgres sends no part of the response until it has committed.
                self.disconnects
                    .after_commit
                    .completed_count
                    .fetch_add(contains_text(bytes, COMMAND_COMPLETE_TAG).into(), Relaxed);
                break;
            }
            to.write_all(bytes).await?;
            let forwarded_length = bytes.len();
            from.consume(forwarded_length);
        }
        Ok(())
    }
}

fn contains_text(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}
