//! Relays an upgraded connection as it is, without losing the end of its output.
//!
//! A backend closes its socket as soon as it has written its last byte. Whatever is sent to it after that resets the
//! connection, and costs the output that was still on its way.

use std::io;
use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use tokio::io::{AsyncWriteExt, ReadHalf};
use tokio::sync::mpsc;
use tokio_util::codec::{BytesCodec, FramedRead, LengthDelimitedCodec};

use crate::{CLOSING_PATIENCE, Connection};

const CHUNK: usize = 32 << 10;
const SPDY_HEADER: usize = 8;
const SPDY_PING: [u8; 4] = [0x80, 3, 0, 6];

/// With `answers_pings`, the connection is SPDY, and the pings that a client sends every few seconds go no further.
pub async fn relay(client: Connection, backend: Connection, answers_pings: bool) -> io::Result<()> {
    let ((from_client, mut to_client), (from_backend, mut to_backend)) =
        (tokio::io::split(client), tokio::io::split(backend));
    let (pings, mut pings_to_answer) = mpsc::channel(1);
    let mut input = pin!(async {
        let (mut pieces, mut backend_listens) = (pieces(from_client, answers_pings), true);
        while let Some(piece) = pieces.try_next().await? {
            // The pings of a client have odd ids. The even ones answer the backend's.
            if answers_pings && piece.starts_with(&SPDY_PING) && piece.last().is_some_and(|id| id % 2 == 1) {
                pings.try_send(piece).ok();
            } else if backend_listens {
                backend_listens = to_backend.write_all(&piece).await.and(to_backend.flush().await).is_ok();
            }
        }
        to_backend.shutdown().await.or(io::Result::Ok(()))
    });
    let mut output = pin!(async {
        let mut pieces = pieces(from_backend, answers_pings);
        loop {
            let piece = tokio::select! {
                biased;
                Some(ping) = pings_to_answer.recv() => ping,
                piece = pieces.next() => match piece {
                    Some(Ok(piece)) => piece,
                    Some(Err(_)) | None => return to_client.shutdown().await,
                },
            };
            to_client.write_all(&piece).await?;
            to_client.flush().await?;
        }
    });
    tokio::select! {
        biased;
        ended = &mut output => ended?,
        ended = &mut input => {
            ended?;
            return output.await;
        }
    }
    tokio::time::timeout(CLOSING_PATIENCE, input).await?
}

/// Whole SPDY frames, or else bytes as they come.
fn pieces(reader: ReadHalf<Connection>, as_frames: bool) -> BoxStream<'static, io::Result<Bytes>> {
    if !as_frames {
        return FramedRead::with_capacity(reader, BytesCodec::new(), CHUNK).map_ok(BytesMut::freeze).boxed();
    }
    let frames = LengthDelimitedCodec::builder()
        .length_field_offset(5)
        .length_field_length(3)
        .length_adjustment(SPDY_HEADER.cast_signed())
        .num_skip(0)
        .max_frame_length(1 << 24)
        .new_codec();
    FramedRead::with_capacity(reader, frames, CHUNK).map_ok(BytesMut::freeze).boxed()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[tokio::test]
    async fn output_arrives_whole_though_the_client_writes_after_the_backend_has_gone() {
        let ((mut client, near), (mut backend, far)) = (duplex(16), duplex(1 << 20));
        tokio::spawn(relay(Box::new(near), Box::new(far), false));
        backend.write_all(&[7; 100_000]).await.unwrap();
        drop(backend);
        client.write_all(&[1; 100]).await.unwrap();
        let mut output = Vec::new();
        assert_eq!(client.read_to_end(&mut output).await.unwrap(), 100_000);
    }

    #[tokio::test]
    async fn a_clients_ping_is_answered_and_never_reaches_the_backend() {
        let ((mut client, near), (mut backend, far)) = (duplex(64), duplex(64));
        tokio::spawn(relay(Box::new(near), Box::new(far), true));
        let (ping, data) = ([0x80, 3, 0, 6, 0, 0, 0, 4, 0, 0, 0, 1], [0, 0, 0, 1, 0, 0, 0, 4, 0x80, 3, 0, 6]);
        client.write_all(&[ping, data].concat()).await.unwrap();
        let (mut answer, mut received) = ([0; 12], [0; 12]);
        client.read_exact(&mut answer).await.unwrap();
        backend.read_exact(&mut received).await.unwrap();
        assert_eq!((answer, received), (ping, data));
    }
}
