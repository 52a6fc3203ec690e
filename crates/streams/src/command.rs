//! Translates `exec` and `attach` from WebSocket v5, where each message starts with a channel's number, to SPDY,
//! where each channel is a stream.

use std::collections::BTreeSet;
use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_util::codec::Framed;

use crate::spdy::{Codec, Frame, HeaderWriter};
use crate::{CLOSING_PATIENCE, Connection, WebSocket};

pub const WEBSOCKET_PROTOCOL: &str = "v5.channel.k8s.io";
pub const SPDY_PROTOCOL: &str = "v4.channel.k8s.io";

/// SPDY's name for each channel, in the order of their numbers.
const STREAM_TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
/// Followed by a channel's number, says that the client has no more to send on it.
const CLOSE: u8 = 255;

type Spdy = Framed<Connection, Codec>;

/// The channels of one command. The backend starts it once exactly these are open.
pub struct Streams(BTreeSet<u8>);

impl Streams {
    pub fn asked_by(path_and_query: &str) -> Self {
        let query = path_and_query.split_once('?').map_or("", |(_, query)| query);
        let on = |flag: &str| query.split('&').any(|pair| pair.split_once('=') == Some((flag, "1")));
        // A terminal has one output.
        let stderr = on("error") && !on("tty");
        let channels =
            [(STDIN, on("input")), (STDOUT, on("output")), (STDERR, stderr), (STATUS, true), (RESIZE, on("tty"))];
        Self(channels.into_iter().filter_map(|(channel, wanted)| wanted.then_some(channel)).collect())
    }
}

/// A client's streams have odd numbers.
fn stream_of(channel: u8) -> u32 {
    u32::from(channel) * 2 + 1
}

fn channel_of(stream: u32) -> u8 {
    u8::try_from(stream / 2).unwrap_or(u8::MAX)
}

/// Relays one command until its output ends or the client leaves.
pub async fn translate(client: WebSocket, backend: Connection, streams: Streams) -> io::Result<()> {
    let (mut to_backend, from_backend) = Framed::new(backend, Codec).split();
    let (to_client, from_client) = client.split();
    let mut headers = HeaderWriter::new();
    for &channel in &streams.0 {
        let headers = headers.block("streamtype", STREAM_TYPES[usize::from(channel)])?;
        to_backend.feed(Frame::Open { stream: stream_of(channel), headers }).await?;
    }
    drop(headers);
    to_backend.flush().await?;

    // Each direction runs by itself: a command that is not reading its input must still be able to write.
    let (accepted, all_accepted) = oneshot::channel();
    let (pings, pings_to_answer) = mpsc::channel(1);
    let mut input = pin!(relay_input(from_client, to_backend, &streams, all_accepted, pings_to_answer));
    tokio::select! {
        biased;
        ended = relay_output(from_backend, to_client, &streams, accepted, pings) => ended?,
        () = &mut input => return Ok(()),
    }
    Ok(tokio::time::timeout(CLOSING_PATIENCE, input).await?)
}

/// Returns when the client has gone.
async fn relay_input(
    mut client: SplitStream<WebSocket>,
    mut backend: SplitSink<Spdy, Frame>,
    streams: &Streams,
    all_accepted: oneshot::Receiver<()>,
    mut pings: mpsc::Receiver<u32>,
) {
    // The backend discards data on a stream that it has not yet accepted.
    let mut backend_listens = all_accepted.await.is_ok();
    loop {
        let frame = tokio::select! {
            biased;
            Some(id) = pings.recv() => Some(Frame::Ping(id)),
            message = client.next() => match message {
                Some(Ok(Message::Binary(message))) => input_frame(&message, streams),
                Some(Ok(Message::Text(message))) => input_frame(&message.into(), streams),
                Some(Ok(_)) => None,
                Some(Err(_)) | None => return,
            },
        };
        if let Some(frame) = frame.filter(|_| backend_listens) {
            backend_listens = backend.send(frame).await.is_ok();
        }
    }
}

fn input_frame(message: &Bytes, streams: &Streams) -> Option<Frame> {
    let (channel, data, last) = match **message {
        [CLOSE, channel] => (channel, Bytes::new(), true),
        [channel, _, ..] => (channel, message.slice(1..), false),
        _ => return None,
    };
    let writable = matches!(channel, STDIN | RESIZE) && streams.0.contains(&channel);
    writable.then(|| Frame::Data { stream: stream_of(channel), data, last })
}

/// Returns when the client has been sent all output, a status, and the request to close.
async fn relay_output(
    mut backend: SplitStream<Spdy>,
    mut client: SplitSink<WebSocket, Message>,
    streams: &Streams,
    accepted: oneshot::Sender<()>,
    pings: mpsc::Sender<u32>,
) -> io::Result<()> {
    let mut accepted = Some(accepted);
    let mut unaccepted = streams.0.clone();
    let mut outputs = &streams.0 & &BTreeSet::from([STDOUT, STDERR, STATUS]);
    let mut has_status = false;
    while !outputs.is_empty()
        && let Some(Ok(frame)) = backend.next().await
    {
        match frame {
            Frame::Accept { stream } => {
                unaccepted.remove(&channel_of(stream));
                if let Some(accepted) = accepted.take_if(|_| unaccepted.is_empty()) {
                    accepted.send(()).ok();
                }
            }
            Frame::Data { stream, data, last } => {
                let channel = channel_of(stream);
                if outputs.contains(&channel) && !data.is_empty() {
                    has_status |= channel == STATUS;
                    client.send(message(channel, &data)).await.map_err(io::Error::other)?;
                }
                if last {
                    outputs.remove(&channel);
                }
            }
            Frame::Reset { stream } => _ = outputs.remove(&channel_of(stream)),
            Frame::Ping(id) => _ = pings.try_send(id),
            Frame::Open { .. } => {}
        }
    }
    // Clients take silence for success.
    if !has_status {
        let message_text = "the connection to the container was lost before the command's result came";
        let status = serde_json::json!({"metadata": {}, "status": "Failure", "message": message_text});
        client.send(message(STATUS, status.to_string().as_bytes())).await.map_err(io::Error::other)?;
    }
    let goodbye = CloseFrame { code: CloseCode::Normal, reason: "".into() };
    client.send(Message::Close(Some(goodbye))).await.map_err(io::Error::other)
}

fn message(channel: u8, data: &[u8]) -> Message {
    Message::binary([&[channel], data].concat())
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::WebSocketStream;
    use tokio_tungstenite::tungstenite::protocol::Role;

    use super::*;

    /// A client and a backend with the translator between them, once `count` streams are open.
    async fn connect(query: &str, count: usize) -> (WebSocket, Spdy) {
        let ((client, front), (back, backend)) = (tokio::io::duplex(64), tokio::io::duplex(64));
        tokio::spawn(translate(crate::websocket(Box::new(front)).await, Box::new(back), Streams::asked_by(query)));
        let mut backend: Spdy = Framed::new(Box::new(backend), Codec);
        for _ in 0..count {
            let Some(Ok(Frame::Open { stream, .. })) = backend.next().await else { panic!("no stream was opened") };
            backend.send(Frame::Accept { stream }).await.unwrap();
        }
        (WebSocketStream::from_raw_socket(Box::new(client) as Connection, Role::Client, None).await, backend)
    }

    fn data(channel: u8, data: &'static str, last: bool) -> Frame {
        Frame::Data { stream: stream_of(channel), data: data.into(), last }
    }

    async fn received(client: WebSocket) -> Vec<Bytes> {
        let messages: Vec<_> = client.collect().await;
        messages.into_iter().flatten().filter(Message::is_binary).map(Message::into_data).collect()
    }

    #[test]
    fn a_terminal_has_a_resize_stream_and_no_stderr() {
        let streams = Streams::asked_by("/exec/a/b/c?command=input%3D1&output=1&error=1&tty=1");
        assert_eq!(streams.0, BTreeSet::from([STDOUT, STATUS, RESIZE]));
    }

    #[tokio::test]
    async fn input_its_end_and_pings_reach_the_backend() {
        let (mut client, mut backend) = connect("?input=1&tty=1", 3).await;
        for sent in [&b"\0hi"[..], b"\x01not an input", b"", b"\x04{}", b"\xff\0"] {
            client.send(Message::binary(sent)).await.unwrap();
        }
        for expected in [data(STDIN, "hi", false), data(RESIZE, "{}", false), data(STDIN, "", true)] {
            assert_eq!(backend.next().await.unwrap().unwrap(), expected);
        }
        backend.send(Frame::Ping(2)).await.unwrap();
        assert_eq!(backend.next().await.unwrap().unwrap(), Frame::Ping(2));
        drop(client);
        assert!(backend.next().await.is_none());
    }

    #[tokio::test]
    async fn output_that_follows_the_status_still_reaches_the_client() {
        let (client, mut backend) = connect("?output=1", 2).await;
        for frame in [data(STATUS, "{}", true), data(STDOUT, "late", false), Frame::Reset { stream: stream_of(STDOUT) }]
        {
            backend.send(frame).await.unwrap();
        }
        assert_eq!(received(client).await, ["\x03{}", "\x01late"]);
    }

    #[tokio::test]
    async fn a_lost_backend_is_a_failure() {
        let (client, backend) = connect("?output=1", 2).await;
        drop(backend);
        let status: serde_json::Value = serde_json::from_slice(&received(client).await[0][1..]).unwrap();
        assert_eq!(status["status"], "Failure");
    }
}
