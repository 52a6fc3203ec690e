//! The formats that a schema may ask for, as loosely or as strictly as upstream reads them. Others are ignored.

use std::net::Ipv6Addr;

use crate::syntax::{only, parse_cidr, parse_ip};

#[derive(Clone, Copy)]
pub(crate) enum Format {
    /// `int32`, `int64`, `float` or `double`, none of which limits a value.
    Numeric,
    Text(fn(&str) -> bool),
}

impl Format {
    /// The format of this name for a schema of this `type`.
    pub fn named(sort: &str, name: &str) -> Option<Self> {
        Some(Self::Text(match (sort, &*name.replace('-', "")) {
            ("integer", "int32" | "int64") | ("number", "float" | "double") => return Some(Self::Numeric),
            _ if !matches!(sort, "" | "string") => return None,
            (_, "bsonobjectid") => |text| is_hex(text, &[24]),
            (_, "byte") => is_base64,
            (_, "cidr") => |text| parse_cidr(text).is_some() || text.parse::<ipnet::Ipv6Net>().is_ok(),
            (_, "creditcard") => is_card,
            (_, "date") => is_date,
            (_, "datetime") => is_time,
            (_, "duration") => is_duration,
            (_, "email") => is_email,
            (_, "hexcolor") => |text| is_hex(text.strip_prefix('#').unwrap_or(text), &[3, 6]),
            (_, "hostname") => is_hostname,
            (_, "ipv4") => |text| text.contains('.') && parse_ip(text).is_some(),
            (_, "ipv6") => |text| text.parse::<Ipv6Addr>().is_ok(),
            (_, "isbn") => |text| is_isbn(text, 10) || is_isbn(text, 13),
            (_, "isbn10") => |text| is_isbn(text, 10),
            (_, "isbn13") => |text| is_isbn(text, 13),
            (_, "mac") => is_mac,
            (_, "password") => |_| true,
            (_, "rgbcolor") => is_rgb,
            (_, "ssn") => |text| has_outline(&text.replace(' ', "-"), "000-00-0000"),
            (_, "uri") => is_uri,
            (_, "uuid") => |text| uuid(text).is_some(),
            (_, "uuid3") => |text| matches!(uuid(text), Some((b'3', _))),
            (_, "uuid4") => |text| matches!(uuid(text), Some((b'4', b'8' | b'9' | b'a' | b'b'))),
            (_, "uuid5") => |text| matches!(uuid(text), Some((b'5', b'8' | b'9' | b'a' | b'b'))),
            _ => return None,
        }))
    }
}

fn is_hex(text: &str, lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is `outline`, with any digit for each `0`.
fn has_outline(text: &str, outline: &str) -> bool {
    text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(outline.bytes())
}

fn is_base64(text: &str) -> bool {
    let data = text.trim_end_matches('=');
    !data.is_empty() && text.len().is_multiple_of(4) && text.len() - data.len() <= 2 && only(data, "+/")
}

fn is_date(text: &str) -> bool {
    has_outline(text, "0000-00-00") && text.parse::<jiff::civil::Date>().is_ok()
}

fn is_time(text: &str) -> bool {
    let mut parts = text.split(['T', 't']);
    let (date, time) = (parts.next().unwrap_or(""), parts.next().unwrap_or(""));
    let Some((clock, rest)) = time.split_at_checked(8) else { return false };
    let offset = rest.rsplit_once(['+', '-']).filter(|(_, offset)| has_outline(offset, "00:00"));
    let Some(fraction) = rest.strip_suffix(['Z', 'z']).or(offset.map(|(fraction, _)| fraction)) else { return false };
    // Any character will do for the decimal point.
    let mut decimals = fraction.chars();
    is_date(date)
        && has_outline(clock, "00:00:00")
        && (&clock[..2] < "24" && &clock[3..5] < "60" && &clock[6..] < "60")
        && decimals.next().is_none_or(|point| point != '\n' && is_digits(decimals.as_str()))
}

/// Go's `1h30m`, or anything in which a number is followed by a unit, as in `3 days`.
fn is_duration(text: &str) -> bool {
    const SHORT: [&str; 11] = ["ns", "us", "µs", "μs", "ms", "s", "m", "h", "hr", "d", "w"];
    const STARTS: [&str; 8] = ["nano", "micro", "milli", "sec", "min", "hour", "day", "week"];
    let is_unit = |after: &str| {
        let word = after.strip_prefix('.').unwrap_or(after).trim_start_matches([' ', '\t', '\n', '\r', '\x0c']);
        let word =
            word.split(|c: char| !c.is_ascii_alphabetic() && !"µμ".contains(c)).next().unwrap_or("").to_lowercase();
        word == "wk" || SHORT.contains(&&*word) || STARTS.iter().any(|start| word.starts_with(start))
    };
    matches!(text, "0" | "+0" | "-0") || text.split(|c: char| c.is_ascii_digit()).skip(1).any(is_unit)
}

/// `a@example.com`, or `Name <a@example.com>`.
fn is_email(text: &str) -> bool {
    let is_atom = |atom: &str| {
        !atom.is_empty() && atom.chars().all(|c| !c.is_ascii() || c.is_ascii_graphic() && !"()<>[]:;@\\,\"".contains(c))
    };
    let is_quoted = |text: &str| text.len() > 2 && text.starts_with('"') && text.ends_with('"');
    let text = text.trim_matches([' ', '\t']);
    let text = text.strip_suffix(')').and_then(|text| text.rsplit_once('(')).map_or(text, |(text, _)| text.trim_end());
    let (name, address) = text.strip_suffix('>').and_then(|text| text.rsplit_once('<')).unwrap_or(("", text));
    let Some((user, domain)) = address.rsplit_once('@') else { return false };
    let literal = domain.strip_prefix('[').and_then(|domain| domain.strip_suffix(']'));
    (is_quoted(name.trim()) || name.split_whitespace().all(is_atom))
        && (is_quoted(user) || user.split('.').all(is_atom))
        && literal.map_or_else(|| domain.split('.').all(is_atom), |address| address.parse::<std::net::IpAddr>().is_ok())
}

/// Symbols count as letters. A name of one label may have a hyphen only as its second character.
fn is_hostname(text: &str) -> bool {
    let is_plain = |c: char| match c.is_ascii() {
        true => c.is_ascii_alphanumeric() || "$+<=>^`|~".contains(c),
        false => !c.is_whitespace() && !c.is_control() && !c.is_numeric(),
    };
    let is_label = |label: &str| {
        label.len() <= 63
            && label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| c == '-' || is_plain(c))
    };
    match text.rsplit_once('.') {
        _ if text.len() > 255 => false,
        Some((labels, top)) => {
            labels.split('.').all(is_label)
                && is_label(top)
                && top.chars().count() > 1
                && top.chars().all(char::is_alphabetic)
        }
        None => {
            (1..=63).contains(&text.len()) && text.chars().enumerate().all(|(at, c)| is_plain(c) || (at, c) == (1, '-'))
        }
    }
}

fn is_isbn(text: &str, length: usize) -> bool {
    let marks: Vec<_> = text.bytes().filter(|&byte| byte != b'-' && !byte.is_ascii_whitespace()).collect();
    let terms = marks.iter().enumerate().map(|(at, &mark)| {
        let digit = if (length, at, mark) == (10, 9, b'X') { 10 } else { char::from(mark).to_digit(10)? as usize };
        Some(digit * if length == 10 { at + 1 } else { 1 + at % 2 * 2 })
    });
    marks.len() == length
        && terms.sum::<Option<usize>>().is_some_and(|sum| sum % if length == 10 { 11 } else { 10 } == 0)
}

/// The number of a known issuer, with a good check digit.
fn is_card(text: &str) -> bool {
    let digits: Vec<_> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let is_issued = matches!(
        (digits.len(), &digits[..]),
        (13 | 16, [4, ..])
            | (16, [5, 1..=5, ..] | [6, 0, 1, 1, ..] | [6, 5, ..] | [3, 5, ..])
            | (15, [3, 4 | 7, ..] | [2, 1, 3, 1, ..] | [1, 8, 0, 0, ..])
            | (14, [3, 0, 0..=5, ..] | [3, 6 | 8, ..])
    );
    let terms = digits.iter().rev().enumerate().map(|(at, digit)| digit << (at % 2)).map(|term| term / 10 + term % 10);
    is_issued && terms.sum::<u32>() % 10 == 0
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        [12, 16, 40].contains(&(text.split(separator).count() * width))
            && text.split(separator).all(|part| is_hex(part, &[width]))
    })
}

fn is_rgb(text: &str) -> bool {
    let is_level = |level: &str| level.parse::<u8>().is_ok_and(|number| number.to_string() == level);
    let levels = text.strip_prefix("rgb(").and_then(|text| text.strip_suffix(')')).unwrap_or("").split(',');
    levels.clone().count() == 3 && levels.map(str::trim_ascii).all(is_level)
}

/// An absolute URI, or an absolute path.
fn is_uri(text: &str) -> bool {
    let is_escaped =
        |text: &str| text.split('%').skip(1).all(|rest| rest.get(..2).is_some_and(|code| is_hex(code, &[2])));
    let is_scheme = |scheme: &str| scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && only(scheme, "+-.");
    let is_authority = |authority: &str| {
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let port = match host.strip_prefix('[') {
            Some(rest) => {
                rest.rsplit_once(']').filter(|(address, _)| address.contains(':')).map_or("?", |(_, port)| port)
            }
            None => host.rfind(':').map_or("", |at| &host[at..]),
        };
        only(user, "-._:~!$&'()*+,;=%@")
            && host.chars().all(|c| !c.is_ascii() || c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:[]<>\"".contains(c))
            && (matches!(port, "" | ":") || port.strip_prefix(':').is_some_and(is_digits))
    };
    let head = text.split('?').next().unwrap_or("");
    let is_sound = match head.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
        Some((_, rest)) if !rest.starts_with('/') => true,
        Some((_, rest)) => {
            is_escaped(rest) && rest.strip_prefix("//").and_then(|rest| rest.split('/').next()).is_none_or(is_authority)
        }
        None => text == "*" || head.starts_with('/') && is_escaped(head),
    };
    is_sound && !text.contains(|c: char| c.is_ascii_control())
}

/// The digits that give its version and its variant. Each hyphen may be left out.
fn uuid(text: &str) -> Option<(u8, u8)> {
    let (mut rest, mut firsts) = (text, [0; 5]);
    for (index, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        let part;
        (part, rest) = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest).split_at_checked(length)?;
        firsts[index] = is_hex(part, &[length]).then(|| part.as_bytes()[0].to_ascii_lowercase())?;
    }
    rest.is_empty().then_some((firsts[2], firsts[3]))
}

/// A URI with a scheme and a host.
pub(super) fn is_url(text: &str) -> bool {
    let has_host =
        |(scheme, rest): (&str, &str)| !scheme.contains('/') && rest.starts_with(|c| !matches!(c, '/' | '?'));
    is_uri(text) && text.split_once("://").is_some_and(has_host)
}
