//! How machines that have not met come to trust each other.

use std::io;

use coracle_ambient::Clock;
use http::Request;
use http::header::{DATE, HOST};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::config::certificates;
use crate::{Connector, Error, sha256};

/// What a server says of itself to a stranger. Nothing in it is verified, and nothing secret was sent to learn it.
pub struct Introduction {
    /// The last certificate of its chain, in PEM.
    pub authority: String,
    pub time: Option<Timestamp>,
}

impl Introduction {
    pub async fn of(host: &str, port: u16, clock: Clock) -> io::Result<Self> {
        let stream = Connector::unverified(clock).map_err(io::Error::other)?.connect(host, port).await?;
        let last = stream.get_ref().1.peer_certificates().and_then(<[_]>::last).map(|der| der.to_vec());
        let authority = pem::encode(&pem::Pem::new("CERTIFICATE", last.unwrap_or_default()));
        let request = Request::get("/version").header(HOST, host).body(String::new()).map_err(io::Error::other)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        let time = response.headers().get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        Ok(Self { authority, time })
    }
}

/// Of the first certificate in `pem`.
pub fn fingerprint(pem: &str) -> Result<String, Error> {
    Ok(sha256(&certificates(pem)?[0]))
}

/// The name by which the API server knows a node's certificate. A node chooses its own name and address, and must not
/// get a certificate with which it could pass for the API server. This name is nobody else's.
pub fn node_alias(node: &str) -> String {
    format!("{:.32}.node.coracle.invalid", sha256(node.as_bytes()))
}
