//! `port-forward` over WebSocket: the client speaks SPDY itself, and wraps the bytes in messages.

use std::io;

use futures::{SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::ReaderStream;

use crate::{Connection, WebSocket};

pub const WEBSOCKET_PROTOCOL: &str = "SPDY/3.1+portforward.k8s.io";
pub const SPDY_PROTOCOL: &str = "portforward.k8s.io";

const CHUNK: usize = 32 << 10;

/// Relays until either side has gone.
pub async fn unwrap(client: WebSocket, backend: Connection) -> io::Result<()> {
    let (to_client, mut from_client) = client.split();
    let (from_backend, mut to_backend) = tokio::io::split(backend);
    let input = async {
        while let Some(message) = from_client.next().await {
            if let Message::Binary(data) = message.map_err(io::Error::other)? {
                to_backend.write_all(&data).await?;
                to_backend.flush().await?;
            }
        }
        Ok(())
    };
    let output = ReaderStream::with_capacity(from_backend, CHUNK).map(|data| data.map(Message::Binary));
    tokio::select! {
        biased;
        ended = output.forward(to_client.sink_map_err(io::Error::other)) => ended,
        ended = input => ended,
    }
}
