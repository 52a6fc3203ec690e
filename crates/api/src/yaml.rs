//! YAML as Kubernetes reads it: version 1.1, where `no` is false and `0644` is octal.

use std::{panic, thread};

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, alias_limits, budget, options, ser_options};

use crate::{
    Error,
    json::{Dialect, MAX_DEPTH, Ordered, Parsed},
};

/// How many values, and starts and ends of collections, all of a document's aliases may stand for.
const MAX_ALIAS_EXPANSION: usize = 250_000;
/// How much text a document may hold once its aliases are expanded.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

struct Document(Parsed);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Parsed::read(source, Dialect::Yaml, MAX_DEPTH).map(Self)
    }
}

/// Reads a text that holds exactly one document that is not empty.
pub fn parse(bytes: &[u8]) -> Result<Parsed, Error> {
    match <[Parsed; 1]>::try_from(parse_all(bytes)?) {
        Ok([only]) => Ok(only),
        Err(documents) => Err(Error(format!("expected one YAML document, found {}", documents.len()))),
    }
}

/// Reads every document that is not empty.
pub fn parse_all(bytes: &[u8]) -> Result<Vec<Parsed>, Error> {
    // Unoptimized, the parser needs more stack for the deepest documents than a thread has by default.
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, || documents(bytes));
        let parser = parser.map_err(|error| Error(format!("cannot start the YAML parser: {error}")))?;
        parser.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

fn documents(bytes: &[u8]) -> Result<Vec<Parsed>, Error> {
    let options = options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        emit_comments: false,
        with_snippet: false,
        alias_limits: alias_limits! { max_total_replayed_events: MAX_ALIAS_EXPANSION },
        // What is spelled out is bounded by the length of the text.
        budget: budget! {
            max_depth: MAX_DEPTH,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents = serde_saphyr::from_slice_multiple_with_options(bytes, options);
    let documents: Vec<Document> = documents.map_err(|error| Error(format!("invalid YAML: {error}")))?;
    Ok(documents.into_iter().map(|document| document.0).collect())
}

/// One document, with keys in order.
pub fn to_string(value: &Value) -> Result<String, Error> {
    serde_saphyr::to_string_with_options(&Ordered(None, value), ser_options! { compact_list_indent: true })
        .map_err(|error| Error(format!("cannot be written as YAML: {error}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::seeded;

    fn read(text: &str) -> Value {
        parse(text.as_bytes()).unwrap().value
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let saved = "\u{feff}# banner\r\n---\r\n---\r\na: |\r\n  one\r\n  two\r\nb: x # note\r\n...\r\n---\r\n";
        assert_eq!(read(saved), json!({"a": "one\ntwo\n", "b": "x"}));
    }

    #[test]
    fn scalars_are_those_of_yaml_1_1() {
        let read =
            read("[yes, Y, No, off, 'on', 0644, 0o400, 0x1f, 1_000, 1.0, 1e3, ~, 2024-01-31, !!str 10, {80: a}]");
        let expected =
            json!([true, true, false, false, "on", 420, 256, 31, 1000, 1, 1000, null, "2024-01-31", "10", {"80": "a"}]);
        assert_eq!(read, expected);
    }

    #[test]
    fn overriding_a_merged_key_is_no_duplicate() {
        let parsed = parse(b"a: &a {x: 1, z: 1}\nb: {<<: *a, z: 2}\nc: {k: 1, k: 2}").unwrap();
        assert_eq!(parsed.value, json!({"a": {"x": 1, "z": 1}, "b": {"x": 1, "z": 2}, "c": {"k": 2}}));
        assert_eq!(parsed.duplicates, ["c.k"]);
    }

    #[test]
    fn runaway_and_broken_input_is_refused() {
        let fold = (0..6).map(|n| format!("l{}: &l{} [{}]\n", n + 1, n + 1, format!("*l{n}, ").repeat(10)));
        let bomb = format!("l0: &l0 x\n{}", fold.collect::<String>());
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(200));
        let deep = "[".repeat(20_000) + &"]".repeat(20_000);
        for text in [&bomb, &wide, &deep, "a: &a [*a]", "a: *b", "a:\n\tb: c", "a: .inf", "", "a: 1\n---\nb: 2"] {
            assert!(parse(text.as_bytes()).is_err(), "{}", crate::excerpt(text));
        }
    }

    #[test]
    fn the_deepest_document_can_be_read_and_written() {
        let deepest = (1..MAX_DEPTH).fold(json!({}), |inner, _| json!({"a": inner}));
        assert_eq!(read(&to_string(&deepest).unwrap()), deepest);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn any_text_survives_a_round_trip(text in r#"[-+.:#_ 0179eoxyn~'"\t\n<é]{0,6}|[a \n]{70,200}"#) {
            let value = json!({&text: [&text]});
            prop_assert_eq!(read(&to_string(&value).unwrap()), value);
        }
    }
}
