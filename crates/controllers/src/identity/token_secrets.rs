//! Fills in a Secret of the type `kubernetes.io/service-account-token`, and deletes it when its account is gone.
//!
//! Its token is an ordinary one that is bound to the Secret, and lasts as long as the server allows.

use coracle_api::scalar::to_base64;
use coracle_client::{Clientset, Key, Result};
use jiff::SignedDuration;
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde_json::{Value, json};

use crate::engine::{Action, Controller, Engine, Expectation, Operation, Plan, Target, itself};
use crate::object::Meta;
use crate::versions::field;

const ACCOUNT: &str = "token-controller";
const NAME: &str = "kubernetes.io/service-account.name";
const UID: &str = "kubernetes.io/service-account.uid";
const LONGEST_SECONDS: i64 = 1 << 32;
const ASK_AGAIN: SignedDuration = SignedDuration::from_secs(1);

pub fn start(engine: &mut Engine, root_ca: String) {
    let secrets = engine.informers.fields("type=kubernetes.io/service-account-token").informer::<Secret>();
    let accounts = engine.informers.informer::<ServiceAccount>();
    let (mut controller, client) = (Controller::new(ACCOUNT), engine.client(ACCOUNT));
    controller.watch(&secrets, itself);
    let lister = secrets.lister().clone();
    controller.watch(&accounts, move |event, queue| {
        let account = event.object();
        let own = lister.list(account.home()).into_iter().filter(|it| it.annotation(NAME) == Some(account.name()));
        own.for_each(|secret| queue.add(Key::of(&*secret)));
    });
    engine.run_asking(controller, move |key, context| {
        let (secret, client, root_ca) = (secrets.lister().get(&key), client.clone(), root_ca.clone());
        let account = secret.as_ref().and_then(|secret| accounts.lister().get(&owner(secret).key));
        async move {
            let Some(secret) = secret else { return Plan::default() };
            let Some(account) = account.filter(|account| secret.annotation(UID).is_none_or(|uid| uid == account.id()))
            else {
                // The account may be newer than the cache.
                return Plan::of([owner(&secret).to(Action::Expect(Expectation::Gone))])
                    .then([Operation::delete(&*secret)]);
            };
            match next_token(&client, &secret, &account).await {
                Ok(token) => Plan::of(fill(&secret, &account, &root_ca, token)),
                Err(error) => {
                    tracing::warn!("cannot get a token for the Secret {key}, and will try again: {error}");
                    Plan { again_at: Some(context.now + ASK_AGAIN), ..Plan::default() }
                }
            }
        }
    });
}

fn owner(secret: &Secret) -> Target {
    let [name, uid] = [NAME, UID].map(|key| secret.annotation(key).unwrap_or_default());
    Target { key: Key::new(secret.home(), name), uid: uid.into(), ..Target::of(&ServiceAccount::default()) }
}

/// `None` if the Secret's token works. One does not that came with a copy of the Secret, or whose key has been replaced.
async fn next_token(client: &Clientset, secret: &Secret, account: &ServiceAccount) -> Result<Option<String>> {
    if let Some(held) = secret.data.as_ref().and_then(|data| data.get("token")).filter(|it| !it.0.is_empty()) {
        let mut review = TokenReview::default();
        review.spec.token = field(String::from_utf8_lossy(&held.0).into_owned());
        let verdict = client.typed::<TokenReview>("").create(&review).await?.status;
        if verdict.is_some_and(|verdict| verdict.authenticated == Some(true)) {
            return Ok(None);
        }
    }
    let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": secret.name(), "uid": secret.id()});
    let request = json!({"spec": {"expirationSeconds": LONGEST_SECONDS, "boundObjectRef": bound}});
    let accounts = client.typed::<ServiceAccount>(account.home());
    let answer: Value = accounts.subresource("token").create(account.name(), &request).await?;
    Ok(answer["status"]["token"].as_str().map(String::from))
}

fn fill(secret: &Secret, account: &ServiceAccount, root_ca: &str, token: Option<String>) -> Option<Operation> {
    let wanted =
        [("ca.crt", root_ca), ("namespace", secret.home())].into_iter().chain(token.as_deref().map(|it| ("token", it)));
    let holds = |key: &str, text: &str| secret.data.iter().flatten().any(|it| it.0 == key && it.1.0 == text.as_bytes());
    let data = Vec::from_iter(wanted.filter(|(key, text)| !holds(key, text)));
    (!data.is_empty() || secret.annotation(UID).is_none()).then(|| {
        let data = Value::from_iter(data.into_iter().map(|(key, text)| (key, to_base64(text.as_bytes()))));
        Operation::patch(secret, json!({"metadata": {"annotations": {UID: account.id()}}, "data": data}))
    })
}
