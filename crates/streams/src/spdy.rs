//! SPDY/3.1 frames, as far as a client that opens a few streams needs them.
//!
//! Kubernetes uses no flow control and puts nothing in a reply's headers, so neither is read.

use std::io::{self, Write};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use tokio_util::codec::{Decoder, Encoder};

const HEADER: usize = 8;
const MAX_PAYLOAD: usize = (1 << 24) - 1;
const CONTROL_BIT: u32 = 1 << 31;
const VERSION: u32 = 3;
const FIN: u8 = 1;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// Opens a stream. `headers` is a block made by [`HeaderWriter`].
    Open {
        stream: u32,
        headers: Bytes,
    },
    Accept {
        stream: u32,
    },
    Reset {
        stream: u32,
    },
    Ping(u32),
    Data {
        stream: u32,
        data: Bytes,
        last: bool,
    },
}

/// Compresses header blocks. All blocks of a connection are one zlib stream, so they must be sent in order.
///
/// SPDY's preset dictionary is left out: a zlib stream says whether it uses one, and five tiny blocks gain nothing.
pub struct HeaderWriter(ZlibEncoder<Vec<u8>>);

impl HeaderWriter {
    pub fn new() -> Self {
        Self(ZlibEncoder::new(Vec::new(), Compression::fast()))
    }

    /// A block that holds one header.
    pub fn block(&mut self, name: &str, value: &str) -> io::Result<Bytes> {
        self.0.write_all(&1_u32.to_be_bytes())?;
        for text in [name, value] {
            self.0.write_all(&(text.len() as u32).to_be_bytes())?;
            self.0.write_all(text.as_bytes())?;
        }
        self.0.flush()?;
        Ok(std::mem::take(self.0.get_mut()).into())
    }
}

pub struct Codec;

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        let control = |kind: u16| CONTROL_BIT | (VERSION << 16) | u32::from(kind);
        let mut put = |first: u32, flags: u8, parts: &[&[u8]]| {
            let length: usize = parts.iter().map(|part| part.len()).sum();
            if length > MAX_PAYLOAD {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "a SPDY frame holds less than 16 MiB"));
            }
            out.put_u32(first);
            out.put_u8(flags);
            out.put_uint(length as u64, 3);
            parts.iter().for_each(|part| out.put_slice(part));
            Ok(())
        };
        match frame {
            // The six zeros: no associated stream, the highest priority, no credential slot.
            Frame::Open { stream, headers } => put(control(SYN_STREAM), 0, &[&stream.to_be_bytes(), &[0; 6], &headers]),
            Frame::Accept { stream } => put(control(SYN_REPLY), 0, &[&stream.to_be_bytes()]),
            // Status 5 is CANCEL.
            Frame::Reset { stream } => put(control(RST_STREAM), 0, &[&stream.to_be_bytes(), &5_u32.to_be_bytes()]),
            Frame::Ping(id) => put(control(PING), 0, &[&id.to_be_bytes()]),
            Frame::Data { stream, data, last } => put(stream, if last { FIN } else { 0 }, &[&data]),
        }
    }
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        while let Some(mut header) = input.get(..HEADER) {
            let (first, flags, length) = (header.get_u32(), header.get_u8(), header.get_uint(3) as usize);
            if input.len() < HEADER + length {
                break;
            }
            input.advance(HEADER);
            let mut payload = input.split_to(length).freeze();
            if first & CONTROL_BIT == 0 {
                return Ok(Some(Frame::Data { stream: first, data: payload, last: flags & FIN != 0 }));
            }
            return Ok(Some(match first as u16 {
                SYN_STREAM => {
                    Frame::Open { stream: payload.try_get_u32()?, headers: payload.slice(payload.len().min(6)..) }
                }
                SYN_REPLY => Frame::Accept { stream: payload.try_get_u32()? },
                RST_STREAM => Frame::Reset { stream: payload.try_get_u32()? },
                PING => Frame::Ping(payload.try_get_u32()?),
                _ => continue,
            }));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn header_blocks_continue_one_zlib_stream() {
        let mut writer = HeaderWriter::new();
        let blocks = [writer.block("a", "bc").unwrap(), writer.block("a", "d").unwrap()].concat();
        let expected = b"\0\0\0\x01\0\0\0\x01a\0\0\0\x02bc\0\0\0\x01\0\0\0\x01a\0\0\0\x01d";
        let mut plain = vec![0; expected.len()];
        flate2::read::ZlibDecoder::new(&blocks[..]).read_exact(&mut plain).unwrap();
        assert_eq!(plain, expected);
    }

    #[test]
    fn unknown_control_frames_are_skipped_and_short_ones_refused() {
        let settings_then_ping = b"\x80\x03\0\x04\0\0\0\x04\0\0\0\0\x80\x03\0\x06\0\0\0\x04\0\0\0\x02";
        assert_eq!(Codec.decode(&mut settings_then_ping[..].into()).unwrap(), Some(Frame::Ping(2)));
        assert!(Codec.decode(&mut b"\x80\x03\0\x06\0\0\0\x01\0"[..].into()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn frames_survive_any_cutting_of_the_bytes(payloads: Vec<(Vec<u8>, bool)>, cut in 1..64_usize) {
            let frames: Vec<_> =
                payloads.into_iter().map(|(data, last)| Frame::Data { stream: 3, data: data.into(), last }).collect();
            let mut wire = BytesMut::new();
            frames.iter().for_each(|frame| Codec.encode(frame.clone(), &mut wire).unwrap());
            let (mut input, mut decoded) = (BytesMut::new(), Vec::new());
            for piece in wire.chunks(cut) {
                input.put_slice(piece);
                decoded.extend(std::iter::from_fn(|| Codec.decode(&mut input).unwrap()));
            }
            prop_assert_eq!(decoded, frames);
        }
    }
}
