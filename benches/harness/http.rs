//! A minimal HTTP/1.1 implementation that uses far less CPU than a full client: keep-alive and `Content-Length` only.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const HEAD_TERMINATOR: &[u8] = b"\r\n\r\n";

/// An HTTP request or response.
pub struct Message {
    /// The start line and the headers.
    head: String,
    pub body: String,
}

impl Message {
    pub fn request(method: &str, path: &str, body: String) -> Self {
        Self { head: format!("{method} {path} HTTP/1.1\r\nhost: localhost"), body }
    }

    pub fn get(path: &str, key: &str) -> Self {
        Self::request("GET", path, String::new()).with_bearer_token(key)
    }

    pub fn post(path: &str, key: &str, json: String) -> Self {
        Self::request("POST", path, json).with_bearer_token(key).with_header("content-type", "application/json")
    }

    pub fn response(status: &str) -> Self {
        Self { head: format!("HTTP/1.1 {status}"), body: String::new() }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.head.extend(["\r\n", name, ": ", value]);
        self
    }

    fn with_bearer_token(self, key: &str) -> Self {
        self.with_header("authorization", &["Bearer ", key].concat())
    }

    pub fn header(&self, header_name: &str) -> Option<&str> {
        let mut headers = self.head.lines().skip(1).filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(header_name)).map(|(_, value)| value.trim())
    }

    pub fn status(&self) -> u16 {
        self.head.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_default()
    }

    pub fn parse_json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(&self.body).with_context(|| format!("cannot parse the JSON body of {self}"))
    }
}

/// Omits the headers, which contain API keys.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.300}", self.head.lines().next().unwrap_or_default(), self.body)
    }
}

pub struct Connection {
    pub peer: SocketAddr,
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Connection {
    pub async fn open(peer: SocketAddr) -> io::Result<Self> {
        Self::from_stream(TcpStream::connect(peer).await?)
    }

    pub fn from_stream(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { peer: stream.peer_addr()?, stream, buffer: Vec::with_capacity(4096) })
    }

    pub fn into_stream(self) -> TcpStream {
        self.stream
    }

    pub async fn send_request(&mut self, request: &Message) -> io::Result<Message> {
        self.write_message(request).await?;
        self.read_message().await
    }

    /// Sends `request`, and fails unless the response status is 2xx.
    pub async fn send_expecting_success(&mut self, request: &Message) -> Result<Message> {
        let response = self.send_request(request).await.with_context(|| format!("no response to {request}"))?;
        ensure!((200..300).contains(&response.status()), "{request} returned {response}");
        Ok(response)
    }

    pub async fn write_message(&mut self, Message { head, body }: &Message) -> io::Result<()> {
        self.buffer.clear();
        write!(self.buffer, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        self.stream.write_all(&self.buffer).await
    }

    pub async fn read_message(&mut self) -> io::Result<Message> {
        self.buffer.clear();
        let head_length = loop {
            self.fill_buffer().await?;
            if let Some(length) = self.buffer.windows(HEAD_TERMINATOR.len()).position(|bytes| bytes == HEAD_TERMINATOR)
            {
                break length;
            }
        };
        let mut message = Message { head: decode_utf8(&self.buffer[..head_length])?, body: String::new() };
        let body_length = message.header("content-length").and_then(|length| length.parse::<usize>().ok());
        let body_length = body_length.ok_or_else(|| io::Error::other(format!("{message}has no content-length")))?;
        let body_start = head_length + HEAD_TERMINATOR.len();
        while self.buffer.len() < body_start + body_length {
            self.fill_buffer().await?;
        }
        message.body = decode_utf8(&self.buffer[body_start..])?;
        Ok(message)
    }

    async fn fill_buffer(&mut self) -> io::Result<()> {
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

fn decode_utf8(bytes: &[u8]) -> io::Result<String> {
    str::from_utf8(bytes).map(String::from).map_err(io::Error::other)
}
