//! Finds where JSON values begin and end, without reading them.
//!
//! That takes less than half the time in which a parser skips them, since nothing is checked. For text that is not JSON the
//! answers mean nothing, and whoever parses a piece finds the fault.

/// The length of the value that `json` begins with, or `None` if it is cut short.
pub fn value_len(json: &[u8]) -> Option<usize> {
    if !matches!(json.first()?, b'"' | b'{' | b'[') {
        let ends = |byte: &u8| b",]}".contains(byte) || byte.is_ascii_whitespace();
        return Some(json.iter().position(ends).unwrap_or(json.len()));
    }
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match json.get(at)? {
            b'"' => at = closing_quote(json, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

fn closing_quote(json: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// A name, still escaped, and its value.
pub type Member<'a> = (&'a [u8], &'a [u8]);

/// Those of the object that is all of `json`.
pub fn members(json: &[u8]) -> Option<Vec<Member<'_>>> {
    let (mut rest, mut members) = (after(b'{', json)?, Vec::new());
    while !rest.starts_with(b"}") {
        let (name, tail) = split_name(if members.is_empty() { rest } else { after(b',', rest)? })?;
        let (value, tail) = tail.split_at(value_len(tail)?);
        members.push((name, value));
        rest = tail.trim_ascii_start();
    }
    after(b'}', rest)?.is_empty().then_some(members)
}

/// All the text from a member's value on. That value and what follows it are not looked at.
pub fn seek<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut rest = after(b'{', json)?;
    loop {
        let (own, tail) = split_name(rest)?;
        if own == name.as_bytes() {
            return Some(tail);
        }
        rest = after(b',', &tail[value_len(tail)?..])?;
    }
}

fn split_name(member: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = closing_quote(member, 0).filter(|_| member.starts_with(b"\""))?;
    Some((&member[1..end], after(b':', &member[end + 1..])?))
}

fn after(mark: u8, json: &[u8]) -> Option<&[u8]> {
    json.trim_ascii_start().strip_prefix(&[mark]).map(<[u8]>::trim_ascii_start)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Map, Value};

    use super::*;

    fn object() -> impl Strategy<Value = Map<String, Value>> {
        let text = || r#"[a"\\{}\[\],: é\n]{0,4}"#;
        let map = move |values| prop::collection::vec((text(), values), 0..5).prop_map(Map::from_iter);
        let scalar =
            prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text().prop_map(Value::from)].boxed();
        let nest = move |inner: BoxedStrategy<Value>| {
            let list = prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from);
            prop_oneof![list, map(inner).prop_map(Value::from)]
        };
        map(scalar.prop_recursive(3, 20, 4, nest).boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_pieces_are_what_a_parser_finds(object in object()) {
            let object = Value::from(object);
            for text in [format!("{object}"), format!("{object:#}")] {
                let json = format!("{text},\"further\":1}}");
                prop_assert_eq!(members(json.as_bytes()), None);
                let found = members(&json.as_bytes()[..text.len()]).unwrap();
                let parse = |(name, value): &Member| {
                    let name = serde_json::from_slice(&[b"\"", *name, b"\""].concat()).unwrap();
                    (name, serde_json::from_slice(value).unwrap())
                };
                prop_assert_eq!(&Value::Object(found.iter().map(parse).collect()), &object);
                for (name, value) in found {
                    let rest = seek(json.as_bytes(), str::from_utf8(name).unwrap()).unwrap();
                    prop_assert_eq!(rest.as_ptr(), value.as_ptr());
                }
                prop_assert_eq!(seek(json.as_bytes(), "further"), None);
                prop_assert_eq!(value_len(json.as_bytes()), Some(text.len()));
                prop_assert!((0..text.len()).all(|cut| value_len(&json.as_bytes()[..cut]).is_none()));
            }
        }

        #[test]
        fn other_text_comes_to_an_end(text in r#"\{?["\\{}\[\],:a ]{0,12}"#) {
            let is_closed = text.contains('}');
            prop_assert!(members(text.as_bytes()).is_none() || is_closed);
            prop_assert!(seek(text.as_bytes(), "a").is_none() || text.contains("\"a\""));
            prop_assert!(value_len(text.as_bytes()).is_none_or(|length| length <= text.len()));
        }
    }
}
