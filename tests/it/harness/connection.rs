use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Replica;

/// A raw HTTP connection, for incomplete requests and unread responses.
pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub async fn connect(replica: &Replica) -> Self {
        Self(BufReader::new(TcpStream::connect(&replica.url["http://".len()..]).await.unwrap()))
    }

    pub async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Opens `count` connections and sends `text` on each.
    pub async fn open_many(replica: &Replica, count: usize, text: &str) -> Vec<Self> {
        let mut connections = Vec::new();
        for _ in 0..count {
            let mut connection = Self::connect(replica).await;
            connection.send(text).await;
            connections.push(connection);
        }
        connections
    }

    /// Whether the server has closed the connection. Discards what it has sent.
    pub fn is_closed(&self) -> bool {
        self.0
            .get_ref()
            .try_read(&mut [0; 1024])
            .map_or_else(|error| error.kind() != std::io::ErrorKind::WouldBlock, |length| length == 0)
    }

    /// Reads the next response, and returns its status and whether it has `connection: close`.
    pub async fn read_response(&mut self) -> (u16, bool) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "the connection was closed");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        self.0.read_exact(&mut vec![0; length.map_or(0, |length| length.parse().unwrap())]).await.unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), head.contains("connection: close"))
    }
}
