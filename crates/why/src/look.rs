//! Puts questions to the API server. It only reads, and everything here ends by one deadline.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_client::{ApiResource, Catalog, Clientset, Error, ListOptions, LogParams, Object, ResourceClient};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::fields::qualified;
use crate::view::{Answer, Failure, Question, Served};
use crate::words;

const AT_ONCE: usize = 16;
const PAGE: u32 = 500;
const LOG_LINES: i64 = 8;
const LOG_BYTES: usize = 256 << 10;
/// Helm's records are large and compressed, and a token is known by its shape.
const TELLING_SECRETS: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token";

pub struct Look<'a> {
    client: &'a Clientset,
    catalog: Arc<Catalog>,
    limits: Limits,
}

#[derive(Clone, Copy)]
struct Limits {
    deadline: Instant,
    /// A third of the whole time, so that one node or aggregated API that hangs leaves time for the rest.
    each: Duration,
}

impl Limits {
    async fn bound<T>(self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let end = self.deadline.min(Instant::now() + self.each);
        timeout_at(end, call).await.unwrap_or(Err(Error::Timeout(self.each)))
    }
}

fn kind_of(resource: &ApiResource) -> String {
    qualified(&resource.kind, &resource.gvr.group)
}

fn explain(error: &Error) -> String {
    match error {
        Error::Timeout(_) => "the API server did not answer in time".into(),
        _ if error.status().is_some_and(|it| it.code == 401) => {
            format!("the API server does not accept your credentials: {error}")
        }
        _ => error.to_string(),
    }
}

impl<'a> Look<'a> {
    pub async fn begin(client: &'a Clientset, patience: Duration) -> Result<Self, String> {
        let limits = Limits { deadline: Instant::now() + patience, each: patience / 3 };
        let catalog = limits.bound(client.discovery().catalog()).await.map_err(|error| explain(&error))?;
        Ok(Self { client, catalog, limits })
    }

    pub fn served(&self) -> Vec<Served> {
        let describe = |it: &ApiResource| Served {
            kind: kind_of(it),
            is_namespaced: it.namespaced,
            is_stored: it.supports("list") && it.supports("delete"),
        };
        self.catalog.preferred().map(describe).collect()
    }

    /// The kind that kubectl would mean by this word.
    pub async fn resolve(&self, word: &str) -> Result<String, String> {
        match self.limits.bound(self.client.discovery().resolve(word)).await {
            Ok(resource) => Ok(kind_of(&resource)),
            Err(Error::UnknownResource(_)) => {
                let names = self.catalog.preferred().flat_map(|it| [&it.singular].into_iter().chain(&it.short_names));
                Err(format!("the server has no kind {word:?}.{}", words::suggest(word, names.map(String::as_str))))
            }
            Err(error) => Err(explain(&error)),
        }
    }

    pub async fn answer(&self, questions: BTreeSet<Question>) -> Vec<(Question, Result<Answer, Failure>)> {
        let answers = stream::iter(questions).map(async |question| {
            let answer = self.read(&question).await.map_err(|error| match error.is_forbidden() {
                true => Failure::Forbidden,
                false => Failure::Failed(explain(&error)),
            });
            (question, answer)
        });
        answers.buffer_unordered(AT_ONCE).collect().await
    }

    async fn read(&self, question: &Question) -> Result<Answer, Error> {
        let (kind, namespace, name) = match question {
            Question::Get { kind, namespace, name } => (&**kind, namespace, Some(name)),
            Question::List { kind, namespace } => (&**kind, namespace, None),
            Question::SecretValues { namespace } => ("Secret", namespace, None),
            Question::Log { namespace, pod, container, previous } => {
                return self.limits.bound(self.log(namespace, pod, container, *previous)).await;
            }
        };
        let Some(resource) = self.catalog.resources.iter().find(|it| kind_of(it) == kind) else {
            return Ok(Answer::default());
        };
        let client = self.client.dynamic(&resource.gvr, namespace);
        let all = ListOptions::default();
        match name {
            Some(name) => {
                let found = self.limits.bound(client.try_get(name)).await?;
                Ok(found.map(|object| Answer::of_one(plain(object, resource))).unwrap_or_default())
            }
            None if matches!(question, Question::SecretValues { .. }) => {
                self.list(client, resource, all.fields(TELLING_SECRETS)).await.map(Answer::of_secrets)
            }
            None if kind == "Secret" || kind == "ConfigMap" => {
                self.list(client.metadata(), resource, all).await.map(Answer::of)
            }
            None => self.list(client, resource, all).await.map(Answer::of),
        }
    }

    async fn list<K: Object>(
        &self,
        client: ResourceClient<K>,
        resource: &ApiResource,
        options: ListOptions,
    ) -> Result<Vec<Value>, Error> {
        let (mut objects, mut options) = (Vec::new(), options.limit(PAGE));
        loop {
            let page = self.limits.bound(client.list_page(&options)).await?;
            objects.extend(page.items.into_iter().map(|object| plain(object, resource)));
            match page.continue_token {
                Some(token) => options = options.continue_from(token),
                None => return Ok(objects),
            }
        }
    }

    async fn log(&self, namespace: &str, pod: &str, container: &str, previous: bool) -> Result<Answer, Error> {
        let container = Some(container.to_owned());
        let options = LogParams { container, previous, tail_lines: Some(LOG_LINES), ..LogParams::default() };
        let (mut chunks, mut bytes) = (self.client.core_v1().pods(namespace).logs(pod, &options).await?, Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LOG_BYTES {
                // A line that was cut could end in half of a Secret's value, which would not be recognized.
                bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
                break;
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        // A kubelet says this with status 200 when the container has been cleared away.
        let text = if text.starts_with("unable to retrieve container logs for ") { "" } else { &text };
        Ok(Answer::of_texts(text.lines().filter(|line| !line.trim().is_empty()).map(Into::into).collect()))
    }
}

/// The object with its kind, which the items of a list lack, and without the bulk that no judge reads.
fn plain(mut object: impl Object, resource: &ApiResource) -> Value {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    let mut object = serde_json::to_value(object).unwrap_or_default();
    object["kind"] = resource.kind.clone().into();
    object["apiVersion"] = resource.gvr.api_version().into();
    object
}
