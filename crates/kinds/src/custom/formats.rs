//! The formats that a schema may ask for, as loosely or as strictly as upstream reads them. Others, such
//! as `int32`, are ignored.

use std::net::Ipv6Addr;

use coracle_cel::formats::{has_outline, is_base64, is_date, is_hex, is_time, is_uri, parse_duration, uuid};

use crate::syntax::{parse_cidr, parse_ip};

/// Tells whether a string has the format.
pub(crate) type Format = fn(&str) -> bool;

pub(crate) fn format(name: &str) -> Option<Format> {
    Some(match &*name.replace('-', "") {
        "bsonobjectid" => |text| is_hex(text, &[24]),
        "byte" => is_base64,
        "cidr" => |text| parse_cidr(text).is_some() || text.parse::<ipnet::Ipv6Net>().is_ok(),
        "creditcard" => is_card,
        "date" => is_date,
        "datetime" => is_time,
        "duration" => |text| parse_duration(text).is_some(),
        "email" => is_email,
        "hexcolor" => |text| is_hex(text.strip_prefix('#').unwrap_or(text), &[3, 6]),
        "hostname" => is_hostname,
        "ipv4" => |text| text.contains('.') && parse_ip(text).is_some(),
        "ipv6" => |text| text.parse::<Ipv6Addr>().is_ok(),
        "isbn" => |text| is_isbn(text, 10) || is_isbn(text, 13),
        "isbn10" => |text| is_isbn(text, 10),
        "isbn13" => |text| is_isbn(text, 13),
        "mac" => is_mac,
        "password" => |_| true,
        "rgbcolor" => is_rgb,
        "ssn" => |text| has_outline(&text.replace(' ', "-"), "000-00-0000"),
        "uri" => is_uri,
        "uuid" => |text| uuid(text).is_some(),
        "uuid3" => |text| matches!(uuid(text), Some((b'3', _))),
        "uuid4" => |text| matches!(uuid(text), Some((b'4', b'8' | b'9' | b'a' | b'b'))),
        "uuid5" => |text| matches!(uuid(text), Some((b'5', b'8' | b'9' | b'a' | b'b'))),
        _ => return None,
    })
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

/// A URI with a scheme and a host.
pub(super) fn is_url(text: &str) -> bool {
    let has_host =
        |(scheme, rest): (&str, &str)| !scheme.contains('/') && rest.starts_with(|c| !matches!(c, '/' | '?'));
    is_uri(text) && text.split_once("://").is_some_and(has_host)
}
