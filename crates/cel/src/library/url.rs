//! URLs as Go reads them, which is not as browsers do: nothing is normalized but the scheme.

use std::{collections::BTreeMap, sync::Arc};

use coracle_api::excerpt;
use percent_encoding::{percent_decode_str, percent_encode_byte};

use super::{Outcome, Row, made, of};
use crate::{
    Value::{self, String as Text},
    run::Meter,
    value::Map,
};

pub(super) const ROWS: &[Row] = &[
    (
        "url(string) url",
        of!(meter, [Text(text)] => {
            meter.allocate(256 + 3 * text.len() as u64)?;
            let url = Url::parse(text, false).and_then(|_| Url::parse(text, true));
            let failure = |why| format!("URL parse error during conversion from string {:?}: {why}", excerpt(text));
            Value::Url(Arc::new(url.map_err(failure)?))
        }),
    ),
    ("isURL(string) bool", of!([Text(text)] => is_uri(text))),
    ("(url).getScheme() string", of!(meter, [Value::Url(url)] => made(meter, &url.scheme)?)),
    ("(url).getHost() string", of!(meter, [Value::Url(url)] => made(meter, &url.host)?)),
    (
        "(url).getHostname() string",
        of!(meter, [Value::Url(url)] => {
            let name = url.host_and_port(meter)?.0;
            made(meter, name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name))?
        }),
    ),
    (
        "(url).getPort() string",
        of!(meter, [Value::Url(url)] => url.host_and_port(meter).and_then(|parts| made(meter, parts.1))?),
    ),
    ("(url).getEscapedPath() string", of!(meter, [Value::Url(url)] => made(meter, &url.path)?)),
    ("(url).getQuery() map<string,list<string>>", of!(meter, [Value::Url(url)] => url.query(meter)?)),
];

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    /// The user, or all after the scheme if no `/` follows that.
    rest: String,
    host: String,
    path: String,
    query: Option<String>,
    fragment: String,
}

/// An absolute URI or an absolute path, as in a request line.
pub fn is_uri(text: &str) -> bool {
    Url::parse(text, false).is_ok()
}

impl Url {
    fn parse(text: &str, has_fragment: bool) -> Result<Self, &'static str> {
        let (text, fragment) = text.split_once('#').filter(|_| has_fragment).unwrap_or((text, ""));
        if text.contains(|c: char| c.is_ascii_control()) {
            return Err("invalid control character in URL");
        }
        let is_scheme = |scheme: &str| scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && has_only(scheme, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
        let (mut path, query) =
            rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query.to_owned())));
        let mut url =
            Self { scheme: scheme.to_ascii_lowercase(), query, fragment: decode(fragment)?, ..Self::default() };
        if !path.starts_with('/') && text != "*" {
            return if scheme.is_empty() {
                Err("invalid URI for request")
            } else {
                Ok(Self { rest: path.to_owned(), ..url })
            };
        }
        if let Some(after) = path.strip_prefix("//")
            && (!scheme.is_empty() || has_fragment && !after.starts_with('/'))
        {
            let authority;
            (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
            if !has_only(user, "-._:~!$&'()*+,;=%@") {
                return Err("invalid userinfo");
            }
            (url.rest, url.host) = (decode(user)?, read_host(host)?);
        }
        decode(path)?;
        url.path = if has_only(path, "-_.~!$&'()*+,;=:@[]%/") { path.to_owned() } else { escape(path) };
        Ok(url)
    }

    pub(super) fn length(&self) -> u64 {
        let parts = [&self.scheme, &self.rest, &self.host, &self.path, &self.fragment].into_iter().chain(&self.query);
        parts.map(|part| part.len() as u64).sum()
    }

    fn host_and_port(&self, meter: &mut Meter) -> Result<(&str, &str), crate::Error> {
        meter.work(self.host.len() as u64)?;
        Ok(self.host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((&self.host, "")))
    }

    /// What cannot be decoded is left out.
    fn query(&self, meter: &mut Meter) -> Outcome {
        let (query, mut values) = (self.query.as_deref().unwrap_or_default(), BTreeMap::<_, Vec<_>>::new());
        meter.work(4 * query.len() as u64)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
            meter.allocate(256 + pair.len() as u64)?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if let [Ok(key), Ok(value)] = [key, value].map(|part| decode(&part.replace('+', " "))) {
                values.entry(key).or_default().push(value.into());
            }
        }
        Ok(Map::of(values.into_iter().map(|(key, values)| (key.into(), Value::list(values))).collect()))
    }
}

fn has_only(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn decode(text: &str) -> Result<String, &'static str> {
    let is_sound = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if text.split('%').skip(1).all(is_sound) {
        Ok(percent_decode_str(text).decode_utf8_lossy().into())
    } else {
        Err("invalid URL escape")
    }
}

fn escape(path: &str) -> String {
    let mut escaped = String::new();
    for byte in percent_decode_str(path) {
        if byte.is_ascii_alphanumeric() || b"-_.~$&+,/:;=@".contains(&byte) {
            escaped.push(byte.into());
        } else {
            escaped.push_str(percent_encode_byte(byte));
        }
    }
    escaped
}

fn read_host(host: &str) -> Result<String, &'static str> {
    let port = match host.strip_prefix('[') {
        Some(rest) => {
            let (address, after) = rest.rsplit_once(']').ok_or("missing ']' in host")?;
            let address = address.split_once("%25").map_or(address, |(address, _zone)| address);
            address.parse::<std::net::Ipv6Addr>().map_err(|_| "invalid IP-literal")?;
            if after.is_empty() { Some("") } else { after.strip_prefix(':') }
        }
        None if host.contains('[') => return Err("invalid IP-literal"),
        None => Some(host.rsplit_once(':').map_or("", |(_, port)| port)),
    };
    if !port.is_some_and(is_port) {
        return Err("invalid port after host");
    }
    if !host.split(|c: char| !c.is_ascii()).all(|part| has_only(part, "-_.~!$&'()*+,;=:[]<>\"%")) {
        return Err("invalid character in host name");
    }
    // Only what is not ASCII may be escaped, and `%` itself.
    let escapes_ascii = |after: &str| !after.starts_with("25") && after.starts_with(|c| ('0'..'8').contains(&c));
    if host.split('%').skip(1).any(escapes_ascii) { Err("invalid URL escape") } else { decode(host) }
}
