//! A request for a stream or a proxy, which webhooks and policies see as a CONNECT with its options for an object.

use coracle_kinds::{Edit, Subresource};
use serde_json::{Value, json};

use super::{Attempt, may_apply};
use crate::error::Error;
use crate::http::query::Query;
use crate::subresources::describe;
use crate::verbs::Call;

/// `path` is what follows a proxy's own.
pub async fn admit(call: &Call<'_>, subresource: Subresource, query: &Query, path: &str) -> Result<(), Error> {
    if !may_apply(call) {
        return Ok(());
    }
    let mut options = json!({"kind": describe(call.resource(), subresource).kind, "apiVersion": "v1"});
    let list = |items: Vec<Value>| (!items.is_empty()).then_some(items);
    match subresource {
        Subresource::Stream("portforward") => {
            let ports = query.all("ports").flat_map(|ports| ports.split(','));
            options.set("ports", list(ports.filter_map(|port| port.parse::<u16>().ok()).map(Value::from).collect()));
        }
        Subresource::Stream(action) => {
            for stream in ["stdin", "stdout", "stderr", "tty"] {
                options.set(stream, query.flag(stream).then_some(true));
            }
            options.set("container", Some(query.text("container")).filter(|name| !name.is_empty()));
            options.set("command", list(query.all("command").filter(|_| action == "exec").map(Value::from).collect()));
        }
        _ => options.set("path", Some(path).filter(|path| !path.is_empty())),
    }
    let attempt = Attempt { call, operation: "CONNECT", old: &Value::Null, options: Value::Null };
    let mut admitted = options.clone();
    Box::pin(attempt.pass(&mut admitted)).await?;
    if admitted != options {
        return Err(Error::internal(
            "a mutating webhook changed the options of a connection, which Coracle cannot follow",
        ));
    }
    Ok(())
}
