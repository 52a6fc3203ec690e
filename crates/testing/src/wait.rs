//! Waiting for an object, and saying what was there instead.

use std::fmt::Write;
use std::marker::PhantomData;
use std::time::Duration;

use coracle_client::{ALL_NAMESPACES, Clientset, InformerFactory, Key, ListOptions, Object};
use serde_json::{Value, json};

/// A wait for one object. Each method that ends it panics when the time is up, with the object and its events.
///
/// It looks at the newest state after each change, so it may miss a state that passes at once.
#[derive(Debug)]
#[must_use]
pub struct Wait<K> {
    client: Clientset,
    key: Key,
    patience: Duration,
    kind: PhantomData<fn() -> K>,
}

impl<K: Object<DynamicType = ()>> Wait<K> {
    pub(crate) fn new(client: &Clientset, namespace: &str, name: &str) -> Self {
        Self {
            client: client.clone(),
            key: Key::new(namespace, name),
            patience: Duration::from_secs(30),
            kind: PhantomData,
        }
    }

    /// How long to wait, on tokio's clock. The default is 30 seconds.
    pub fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Until the object exists and passes `test`.
    pub async fn until(self, test: impl Fn(&K) -> bool + Sync) -> K {
        self.present("pass the test", &test).await
    }

    /// Until it has a condition of this type that is `True`, in a status that does not say it is for an older generation.
    pub async fn for_condition(self, type_: &str) -> K {
        let holds = |object: &K| {
            let (status, generation) = (json!(object)["status"].take(), object.meta().generation);
            let is_current =
                |part: &Value| part["observedGeneration"].as_i64().is_none_or(|seen| Some(seen) >= generation);
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            is_current(&status) && conditions.any(|it| it["type"] == type_ && it["status"] == "True" && is_current(it))
        };
        self.present(&format!("become {type_}"), &holds).await
    }

    /// Until there is no such object.
    pub async fn until_gone(self) {
        self.run("go away", &|found| found.is_none()).await;
    }

    async fn present(self, goal: &str, test: &(dyn Fn(&K) -> bool + Sync)) -> K {
        self.run(goal, &|found| found.is_some_and(test)).await.expect("only an object that exists passes the test")
    }

    async fn run(self, goal: &str, test: &(dyn Fn(Option<&K>) -> bool + Sync)) -> Option<K> {
        let (namespace, name) = (self.key.namespace(), self.key.name());
        let only = InformerFactory::new(&self.client).namespace(namespace).fields(&format!("metadata.name={name}"));
        let informer = only.informer::<K>();
        let look = || informer.lister().list(ALL_NAMESPACES).pop();
        let (changes, mut changed) = tokio::sync::watch::channel(());
        let _subscription = informer.subscribe(move |_| changes.send_replace(()));
        let passed = async {
            // Its definition may be on its way.
            while informer.wait_for_sync().await.is_err() {}
            loop {
                let found = look();
                if test(found.as_deref()) || changed.changed().await.is_err() {
                    return found.as_deref().cloned();
                }
            }
        };
        match tokio::time::timeout(self.patience, passed).await {
            Ok(found) => found,
            Err(_) => panic!(
                "{} {} did not {goal} within {:?}.\n{}",
                K::kind(&()),
                self.key,
                self.patience,
                self.report().await
            ),
        }
    }

    async fn report(&self) -> String {
        let (mut namespace, name) = (self.key.namespace().to_owned(), self.key.name());
        let mut report = match self.client.typed::<K>(&namespace).get(name).await {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;
                namespace = object.meta().namespace.clone().unwrap_or_default();
                coracle_api::yaml::to_string(&json!(object)).unwrap_or_else(|error| error.to_string())
            }
            Err(error) => format!("{error}\n"),
        };
        let about =
            ListOptions::default().fields(format!("involvedObject.kind={},involvedObject.name={name}", K::kind(&())));
        let events =
            self.client.core_v1().events(&namespace).list(&about).await.map(|list| list.items).unwrap_or_default();
        report.push_str(if events.is_empty() { "It has no events.\n" } else { "Its events:\n" });
        for event in events {
            let [type_, reason, message] = [event.type_, event.reason, event.message].map(Option::unwrap_or_default);
            let _ = writeln!(report, "  {type_} {reason}: {message}");
        }
        report
    }
}
