//! Protobuf's wire format: numbered fields, each a varint, a fixed-width number or a run of bytes.

use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const BYTES: u64 = 2;
const FIXED_32: u64 = 5;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Malformed {
    #[error("invalid protobuf: the message is cut short")]
    Truncated,
    #[error("invalid protobuf: wrong wire type")]
    WireType,
    #[error("invalid protobuf: a string is not UTF-8")]
    Text,
    #[error("invalid protobuf: a number is out of range")]
    Range,
}

/// The size of a field that holds `length` bytes and has a number below 16.
pub fn field_len(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

pub struct Writer(pub Vec<u8>);

/// Where the contents of a message that is still being written begin.
#[must_use]
pub struct Open(usize);

impl Writer {
    fn key(&mut self, number: u8, wire_type: u64) {
        encode_varint(u64::from(number) << 3 | wire_type, &mut self.0);
    }

    pub fn integer(&mut self, number: u8, value: i64) {
        self.key(number, VARINT);
        encode_varint(value as u64, &mut self.0);
    }

    pub fn float(&mut self, number: u8, value: f64) {
        self.key(number, FIXED_64);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    /// Announces `length` bytes that the caller then writes.
    pub fn header(&mut self, number: u8, length: usize) {
        self.key(number, BYTES);
        encode_varint(length as u64, &mut self.0);
    }

    pub fn bytes(&mut self, number: u8, bytes: &[u8]) {
        self.header(number, bytes.len());
        self.0.extend_from_slice(bytes);
    }

    /// Starts a message of unknown length, leaving the one byte for it that most need.
    pub fn open(&mut self, number: u8) -> Open {
        self.header(number, 0);
        Open(self.0.len())
    }

    pub fn close(&mut self, Open(start): Open) {
        let (length, mut prefix) = ((self.0.len() - start) as u64, [0; 10]);
        encode_varint(length, &mut &mut prefix[..]);
        self.0.splice(start - 1..start, prefix[..encoded_len_varint(length)].iter().copied());
    }
}

/// The contents of one field.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn integer(self) -> Result<i64, Malformed> {
        if let Self::Varint(value) = self { Ok(value as i64) } else { Err(Malformed::WireType) }
    }

    pub fn float(self) -> Result<f64, Malformed> {
        let Self::Fixed(bytes) = self else { return Err(Malformed::WireType) };
        bytes.try_into().map(f64::from_le_bytes).map_err(|_| Malformed::WireType)
    }

    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed::WireType) }
    }

    pub fn text(self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed::Text)
    }
}

/// What is left of a message.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        decode_varint(&mut self.0).map_err(|_| Malformed::Truncated)
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        usize::try_from(length).ok().and_then(|length| self.0.split_off(..length)).ok_or(Malformed::Truncated)
    }

    /// The next field's number and contents.
    pub fn field(&mut self) -> Result<Option<(u64, Payload<'a>)>, Malformed> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let key = self.varint()?;
        let payload = match key & 7 {
            VARINT => Payload::Varint(self.varint()?),
            FIXED_64 => Payload::Fixed(self.take(8)?),
            FIXED_32 => Payload::Fixed(self.take(4)?),
            BYTES => Payload::Bytes(self.varint().and_then(|length| self.take(length))?),
            _ => return Err(Malformed::WireType),
        };
        Ok(Some((key >> 3, payload)))
    }

    /// The last field with this number: for messages of two or three fields, which are quick to search.
    pub fn find(mut self, wanted: u64) -> Result<Option<Payload<'a>>, Malformed> {
        let mut found = None;
        while let Some((number, payload)) = self.field()? {
            found = if number == wanted { Some(payload) } else { found };
        }
        Ok(found)
    }

    pub fn integer_of(self, number: u64) -> Result<i64, Malformed> {
        self.find(number)?.map_or(Ok(0), Payload::integer)
    }

    pub fn bytes_of(self, number: u64) -> Result<&'a [u8], Malformed> {
        self.find(number)?.map_or(Ok(&[]), Payload::bytes)
    }

    pub fn text_of(self, number: u64) -> Result<&'a str, Malformed> {
        self.find(number)?.map_or(Ok(""), Payload::text)
    }
}
