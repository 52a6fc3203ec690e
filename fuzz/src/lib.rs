//! What each fuzz target checks. A function returns `None` for input that is refused, and panics on a fault.

#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

use bytes::Bytes;
use coracle_ambient::{Clock, Random};
use coracle_api::quantity::Quantity;
use coracle_api::schema::{self, Type};
use coracle_api::selector::{FieldSelector, Selector};
use coracle_api::{json, protobuf, yaml};
use coracle_apiserver::{ApiServer, Config};
use coracle_kinds::custom::Definition;
use coracle_kinds::{Resource, Write};
use coracle_patch::fields::Manager;
use coracle_patch::{JsonPatch, strategic_patch};
use coracle_tls::Identity;
use http_body_util::{BodyExt, Full};
use serde_json::Value;

fn normalized(mut object: Value) -> Option<(Type<'static>, Value)> {
    let ty = schema::builtin(object["apiVersion"].as_str()?, object["kind"].as_str()?)?;
    json::normalize(ty, &mut object).ok().map(|_| (ty, object))
}

/// What is accepted is stored as bytes that read back the same, and can be sent as protobuf.
pub fn json(input: &[u8]) -> Option<()> {
    let (ty, object) = normalized(json::parse(input).ok()?.value)?;
    let bytes = json::encode(ty, &object);
    let (_, again) = normalized(serde_json::from_slice(&bytes).unwrap()).unwrap();
    assert_eq!(json::encode(ty, &again), bytes);
    protobuf::decode(&protobuf::encode(&object).unwrap()).unwrap();
    Some(())
}

/// What is accepted can be written, and reads back the same.
pub fn yaml(input: &[u8]) -> Option<()> {
    let written = yaml::to_string(&yaml::parse(input).ok()?.value).unwrap();
    let value = yaml::parse_all(written.as_bytes()).unwrap().pop()?.value;
    assert_eq!(yaml::parse(yaml::to_string(&value).unwrap().as_bytes()).unwrap().value, value);
    Some(())
}

/// What is accepted can be sent again.
pub fn protobuf(input: &[u8]) -> Option<()> {
    let object = protobuf::decode(input).or_else(|_| protobuf::decode_frame(input)).ok()?;
    protobuf::decode(&protobuf::encode(&normalized(object)?.1).unwrap()).unwrap();
    Some(())
}

/// A label selector prints as one that means the same.
pub fn selector(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let _ = text.parse::<FieldSelector>();
    let printed = text.parse::<Selector>().ok()?.to_string();
    assert_eq!(printed.parse::<Selector>().unwrap().to_string(), printed);
    Some(())
}

/// A quantity's canonical form has its value, and arithmetic on it does not overflow.
pub fn quantity(input: &[u8]) -> Option<()> {
    let quantity: Quantity = str::from_utf8(input).ok()?.parse().ok()?;
    assert_eq!(quantity.to_string().parse::<Quantity>().unwrap().milli_value(), quantity.milli_value());
    (quantity + quantity - quantity).round_to_milli().value();
    Some(())
}

/// The input is a list of an object and a patch, which is tried as every kind of patch.
pub fn patch(input: &[u8]) -> Option<()> {
    let [object, patch]: [Value; 2] = serde_json::from_value(json::parse(input).ok()?.value).ok()?;
    let (ty, live) = normalized(object)?;
    let _ = JsonPatch::new(patch.clone()).and_then(|patch| patch.apply(&mut live.clone()));
    let _ = strategic_patch(ty, &mut live.clone(), &patch);

    json::check(ty, &patch).ok().filter(|unknown| unknown.is_empty() && patch.is_object())?;
    let manager =
        Manager { name: "kubectl", ty, api_version: "v1", subresource: "", ignored: &[], now: "2030-01-01T00:00:00Z" };
    let mut applied = manager.apply(Some(&live), &patch, true).ok()?;
    json::normalize(ty, &mut applied).ok()?;
    Manager { name: "other", ..manager }.update(Some(&live), &mut applied);
    Some(())
}

/// The input is a list of a CustomResourceDefinition and two of its objects, of which the second replaces the first.
pub fn definition(input: &[u8]) -> Option<()> {
    let [definition, old, new]: [Value; 3] = serde_json::from_value(json::parse(input).ok()?.value).ok()?;
    let definitions = coracle_kinds::builtin().into_iter().find(|it| it.plural == "customresourcedefinitions")?;
    let ty = schema::builtin(&definitions.api_version(), &definitions.kind)?;
    let definition = written(&definitions, ty, definition, None)?;
    let resource = Definition::read(&json::encode(ty, &definition).into()).unwrap().versions.remove(0).resource;
    let ty = resource.strategy.own_type().unwrap();
    let old = written(&resource, ty, old, None)?;
    written(&resource, ty, old.clone(), Some(&old)).unwrap();
    if json::check(ty, &new).is_ok_and(|unknown| unknown.is_empty() && new.is_object()) {
        let now = "2030-01-01T00:00:00Z";
        let manager = Manager { name: "kubectl", ty, api_version: "v1", subresource: "", ignored: &[], now };
        let _ = manager.apply(Some(&old), &new, true);
    }
    written(&resource, ty, new, Some(&old)).map(drop)
}

fn written(resource: &Resource, ty: Type, mut object: Value, old: Option<&Value>) -> Option<Value> {
    json::normalize(ty, &mut object).ok().filter(|_| object.is_object())?;
    let (now, extra) = (Default::default(), &Default::default());
    let write = Write { old, part: None, now, user: "", uid: "", groups: &[], extra };
    resource.default(&mut object);
    resource.prepare(&mut object, &write);
    json::normalize(ty, &mut object).ok()?;
    assert_eq!(resource.strategy.cells(&object, now).len(), resource.strategy.columns().len());
    resource.validate(&object, &write).errors.is_empty().then_some(object)
}

/// The input is an expression, a NUL, and the JSON of `self`. CEL catches its own panics, so those are looked for.
pub fn expression(input: &[u8]) -> Option<()> {
    use coracle_cel::{Bindings, Budget, Environment, PANICKED, Shape, Type};
    let (source, value) = str::from_utf8(input).ok()?.split_once('\0')?;
    let bindings = Bindings::new(vec![("self", (&json::parse(value.as_bytes()).ok()?.value).into())], None);
    let compiled = Environment::default().with("self", Shape::of(Type::Dyn)).with_bind().compile(source, &[]);
    let outcome = compiled.map(|compiled| compiled.program.run(&bindings, &mut { Budget::REQUEST }).map(drop));
    assert!(!format!("{outcome:?}").contains(PANICKED) || str::from_utf8(input).ok()?.contains(PANICKED));
    outcome.ok()?.ok()
}

/// The input is requests to a new server, separated by NUL: each a method and a URI, headers, a blank line and a body.
/// Every reply can be read to its end.
pub fn request(input: &[u8]) -> Option<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
        let config = Config::standalone(clock, Random::seeded(0)).unwrap();
        let (server, mut tasks) = ApiServer::start(config, coracle_store::Memory::open()).await.unwrap();
        let server = server.acting_as(Identity::new("admin", &[Identity::MASTERS]));
        for text in str::from_utf8(input).ok()?.split('\0') {
            let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
            let mut lines = head.lines();
            let (method, uri) = lines.next()?.split_once(' ')?;
            let headers = lines.filter_map(|line| line.split_once(": "));
            let builder = headers.fold(http::Request::builder(), |builder, (name, value)| builder.header(name, value));
            let request = builder.method(method).uri(uri).body(Full::new(Bytes::from(body.to_owned()))).ok()?;
            let reply = server.handle(request).await.into_body().collect();
            if let Ok(read) = tokio::time::timeout(std::time::Duration::from_secs(100), reply).await {
                read.unwrap();
            }
            assert!(tasks.try_join_next().is_none(), "a task of the server ended");
        }
        Some(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A target that refused everything would never find a fault.
    #[test]
    fn each_target_takes_good_input_to_its_end() {
        let map = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"v"}}"#;
        let defined = br#"[{"metadata":{"name":"as.b.c"},"spec":{"group":"b.c","scope":"Cluster",
            "names":{"plural":"as","kind":"A"},
            "versions":[{"name":"v1","storage":true,"schema":{"openAPIV3Schema":{"type":"object"}}}]}},
            {"metadata":{"name":"a"}},{"metadata":{"name":"a"}}]"#;
        let outcomes = [
            definition(defined),
            expression(b"self.all(x, x > 0)\0[1]"),
            json(map.as_bytes()),
            yaml(b"a: [1, &x b, *x]"),
            protobuf(&protobuf::encode(&serde_json::from_str(map).unwrap()).unwrap()),
            selector(b"a in (b, c),!d"),
            quantity(b"1.5Gi"),
            patch(format!(r#"[{map},{{"data":{{"j":"w"}}}}]"#).as_bytes()),
            request(
                format!("POST /api/v1/namespaces/default/configmaps\n\n{map}\0GET /api/v1/configmaps?watch=1")
                    .as_bytes(),
            ),
        ];
        assert_eq!(outcomes, [Some(()); 9]);
    }
}
