#![no_main]

use tokio_util::codec::Decoder;

// The codec is private to its crate.
#[expect(dead_code, reason = "only the decoder reads what a peer sends")]
#[path = "../../../crates/streams/src/spdy.rs"]
mod spdy;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut buffer = bytes::BytesMut::from(input);
    while let Ok(Some(_)) = spdy::Codec.decode(&mut buffer) {}
});
