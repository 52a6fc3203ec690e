//! The formats of strings that both schemas and expressions know.

pub use crate::library::{time::parse_duration, url::is_uri};

pub fn is_hex(text: &str, lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is `outline`, with any digit for each `0`.
pub fn has_outline(text: &str, outline: &str) -> bool {
    text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(outline.bytes())
}

pub fn is_base64(text: &str) -> bool {
    let data = text.trim_end_matches('=');
    !data.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - data.len() <= 2
        && data.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
}

pub fn is_date(text: &str) -> bool {
    has_outline(text, "0000-00-00") && text.parse::<jiff::civil::Date>().is_ok()
}

pub fn is_time(text: &str) -> bool {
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

/// The digits that give its version and its variant. Each hyphen may be left out.
pub fn uuid(text: &str) -> Option<(u8, u8)> {
    let (mut rest, mut firsts) = (text, [0; 5]);
    for (index, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        let part;
        (part, rest) = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest).split_at_checked(length)?;
        firsts[index] = is_hex(part, &[length]).then(|| part.as_bytes()[0].to_ascii_lowercase())?;
    }
    rest.is_empty().then_some((firsts[2], firsts[3]))
}
