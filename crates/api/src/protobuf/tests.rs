//! The protobuf codec, in both directions.

use proptest::{prelude::*, test_runner::TestRng};
use serde_json::{Value, json};

use super::*;
use crate::{json, schema::Shape, seeded, yaml};

/// Any value of a type, with zeros, nulls and absent fields among the choices.
fn arbitrary(ty: Type, depth: u32, rng: &mut TestRng) -> Value {
    let mut pick = |choices: Value| choices[rng.next_u32() as usize % choices.as_array().unwrap().len()].clone();
    let count = if depth > 6 { 0 } else { pick(json!([0, 1, 2])).as_u64().unwrap() };
    match ty.shape() {
        Shape::Bool => pick(json!([true, false, null])),
        Shape::Int32 => pick(json!([0, -1, 300, i32::MAX, null])),
        Shape::Int64 => pick(json!([0, i64::MIN, 1, null])),
        Shape::Float => pick(json!([-0.5, 1e300])),
        Shape::String => pick(json!(["", "é\n\"", "x".repeat(200), null])),
        Shape::Bytes => pick(json!(["", "AP8=", null])),
        Shape::Time => pick(json!(["2024-02-29T01:02:03Z", "1969-12-31T23:59:59.5Z", "1970-01-01T00:00:00Z", null])),
        Shape::MicroTime => pick(json!(["2024-02-29T01:02:03.000004Z", "1969-12-31T23:59:59.500000Z", null])),
        Shape::Quantity => pick(json!(["0", "1.5Gi", 0.25, null])),
        Shape::IntOrString => pick(json!([0, -8, "", "http", null])),
        Shape::Any => pick(json!([{"a": [1, null]}, {}, "text", null])),
        Shape::List => (0..count).map(|_| arbitrary(ty.element().unwrap(), depth + 1, rng)).collect(),
        Shape::Map => {
            (0..count).map(|key| (key.to_string(), arbitrary(ty.element().unwrap(), depth + 1, rng))).collect()
        }
        // An empty list in a union is the one value that Go itself cannot bring back.
        Shape::Union => Some(arbitrary(ty.fields().nth(count as usize % 2).unwrap().ty(), depth + 1, rng))
            .filter(|value| *value != json!([]) && !value.is_null())
            .unwrap_or(json!({})),
        Shape::Struct => {
            let share = if depth < 3 { 2 } else { ty.fields().len() as u32 / 3 + 2 };
            let fields: Vec<_> =
                ty.wire_fields().filter(|_| depth <= 8 && rng.next_u32().is_multiple_of(share)).collect();
            fields.iter().map(|field| (field.name(), arbitrary(field.ty(), depth + 1, rng))).collect()
        }
    }
}

/// One normalized object of every kind.
fn objects() -> impl Strategy<Value = Vec<(Type<'static>, Value)>> {
    Just(()).prop_perturb(|(), mut rng| {
        let kinds = schema::kinds().filter(|(.., ty)| ty.field("kind").is_some() && ty.wire_fields().len() > 0);
        let object = |(api_version, kind, ty): (&str, &str, _)| {
            let mut object = arbitrary(ty, 0, &mut rng);
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
            assert_eq!(json::normalize(ty, &mut object), Ok(vec![]));
            (ty, object)
        };
        kinds.map(object).collect()
    })
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn every_kind_survives_every_codec(objects in objects()) {
        for (ty, object) in objects {
            let mut again = object.clone();
            json::normalize(ty, &mut again).unwrap();
            assert_eq!(again, object);
            assert_eq!(decode(&encode(&object).unwrap()).unwrap(), object);
            assert_eq!(json::parse(&json::encode(ty, &object)).unwrap().value, object);
            assert_eq!(yaml::parse(yaml::to_string(&object).unwrap().as_bytes()).unwrap().value, object);
        }
    }

    #[test]
    fn damaged_bytes_give_an_error_or_an_object_of_the_type(objects in objects(), at in any::<usize>(), byte in any::<u8>()) {
        for (ty, object) in objects {
            let mut bytes = encode_bare(ty, &object).unwrap();
            let at = at.checked_rem(bytes.len()).unwrap_or(0);
            bytes.splice(at..bytes.len().min(at + 1), [byte]);
            if let Ok(decoded) = decode_bare(ty, &bytes) {
                assert_eq!(json::check(ty, &decoded).unwrap_or_default(), [""; 0]);
            }
        }
    }
}

#[test]
fn the_bytes_are_those_that_go_writes() {
    let scale =
        json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {"replicas": 3}});
    let expected = b"k8s\0\x0a\x17\x0a\x0eautoscaling/v1\x12\x05Scale\x12\x1d\
        \x0a\x11\x0a\x01a\x12\0\x1a\0\x22\0\x2a\0\x32\0\x38\0\x42\0\x12\x02\x08\x03\x1a\x04\x08\0\x12\0\x1a\0\x22\0";
    assert_eq!(encode(&scale).unwrap(), expected);
}

#[test]
fn opaque_json_has_the_escapes_that_go_gives_it() {
    let (ty, revision) = (schema::builtin("apps/v1", "ControllerRevision").unwrap(), json!({"data": {"a": "b>c&&é"}}));
    let bytes = encode_bare(ty, &revision).unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains(r#"{"a":"b\u003ec\u0026\u0026é"}"#));
    assert_eq!(decode_bare(ty, &bytes).unwrap()["data"], revision["data"]);
}

#[test]
fn lists_and_watch_frames_are_assembled_from_encoded_items() {
    let item = json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(300)}});
    let bare = encode_bare(schema::builtin("v1", "ConfigMap").unwrap(), &item).unwrap();
    let whole =
        json!({"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {"continue": "c"}, "items": [item, item]});
    assert_eq!(list("v1", "ConfigMapList", &whole["metadata"], &[&bare, &bare]), encode(&whole));

    let object = envelope("v1", "ConfigMap", &bare);
    let frame = watch_frame("ADDED", &object);
    assert_eq!((frame_len(&frame[..3]), frame_len(&frame[..4])), (None, Some(frame.len())));
    assert_eq!(decode_frame(&frame).unwrap(), json!({"type": "ADDED", "object": decode(&object).unwrap()}));
}

#[test]
fn packed_numbers_are_read_and_unknown_fields_skipped() {
    let ty = schema::definition("io.k8s.api.core.v1.PodSecurityContext").unwrap();
    assert_eq!(
        decode_bare(ty, b"\x22\x02\x01\x02\x20\x03\xf8\x7f\x01").unwrap(),
        json!({"supplementalGroups": [1, 2, 3]})
    );
}

#[test]
fn bad_input_is_refused() {
    let props = schema::definition("io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1.JSONSchemaProps").unwrap();
    let deep = encode_bare(props, &(0..120).fold(json!({}), |inner, _| json!({"not": inner}))).unwrap();
    assert!(decode_bare(props, &deep).unwrap_err().to_string().contains("nested"));
    for bytes in [&b"{}"[..], b"k8s\0\x12\xff\xff\x03short", &envelope("v1", "Nothing", b"")] {
        assert!(decode(bytes).is_err());
    }
    let error = encode(&json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": 1}]}})).unwrap_err();
    assert_eq!(error.to_string(), "spec.containers[0].name: expected a string, found a number");
}
