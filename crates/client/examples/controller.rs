//! A controller for a custom resource: each Greeting gets a ConfigMap, and a farewell before it goes.
//!
//! Start two, and one leads. Then create a Greeting:
//!
//! ```yaml
//! {apiVersion: example.com/v1, kind: Greeting, metadata: {name: hello}, spec: {text: Hello}}
//! ```

use std::sync::Arc;

use coracle_client::{
    ALL_NAMESPACES, Action, ApplyOptions, Clientset, Config, Controller, EventRecorder, InformerFactory, Key,
    LeaderElection, Patch, ResourceExt, reference, set_controller,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const NAME: &str = "greeter";
const FINALIZER: &str = "example.com/farewell";

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced, status = "GreetingStatus")]
pub struct GreetingSpec {
    text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GreetingStatus {
    published: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    run(Clientset::new(Config::infer()?)?, tokio::signal::ctrl_c()).await
}

/// Apart from `main`, so that a test can give it the client of a `TestCluster`.
pub async fn run(clientset: Clientset, shutdown: impl Future + Send + 'static) -> anyhow::Result<()> {
    let definitions = clientset.apiextensions_v1().custom_resource_definitions();
    definitions.apply(Greeting::crd_name(), &Greeting::crd(), &ApplyOptions::new(NAME).force()).await?;

    let informers = InformerFactory::new(&clientset);
    let greetings = informers.informer::<Greeting>();
    // A new definition takes a moment to be served.
    while greetings.wait_for_sync().await.is_err_and(|error| error.is_not_found()) {}

    let events = EventRecorder::new(&clientset, NAME, None);
    let controller = Controller::new(&greetings)
        .owns(&informers.informer::<ConfigMap>())
        .workers(4)
        .shutdown_on(shutdown)
        .run(|greeting| reconcile(greeting, clientset.clone(), events.clone()));
    Ok(LeaderElection::new(&clientset, clientset.default_namespace(), NAME).run(controller).await??)
}

async fn reconcile(greeting: Arc<Greeting>, clientset: Clientset, events: EventRecorder) -> anyhow::Result<Action> {
    let (key, greetings) = (Key::of(&*greeting), clientset.typed::<Greeting>(ALL_NAMESPACES));
    if greeting.metadata.deletion_timestamp.is_some() {
        // Whatever lives outside the cluster would be cleaned up here. The ConfigMap is collected as garbage.
        events.normal(&reference(&*greeting), "Farewell", format!("Goodbye from {}", greeting.name_any()));
        greetings.remove_finalizer(&greeting, FINALIZER).await?;
        return Ok(Action::Done);
    }
    greetings.add_finalizer(&greeting, FINALIZER).await?;

    let mut map: ConfigMap = serde_json::from_value(json!({
        "metadata": {"name": key.name(), "namespace": key.namespace()},
        "data": {"text": greeting.spec.text},
    }))?;
    set_controller(&mut map, &*greeting)?;
    let maps = clientset.core_v1().config_maps(key.namespace());
    maps.apply(key.name(), &map, &ApplyOptions::new(NAME).force()).await?;

    let status = Patch::Merge(json!({"status": {"published": greeting.spec.text}}));
    greetings.namespace(key.namespace()).status().patch(key.name(), &status).await?;
    Ok(Action::Done)
}
