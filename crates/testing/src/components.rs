//! The ways to a test cluster's API server, and its controllers and scheduler, which a fault can end and start again.

use std::sync::Arc;

use coracle_ambient::{Clock, Random};
use coracle_apiserver::ApiServer;
use coracle_client::{Clientset, Config, InformerFactory, Key, Result, Transport};
use coracle_tls::{Authority, Identity};
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use k8s_openapi::api::core::v1::ServiceAccount;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::Faults;

pub struct Components {
    pub server: ApiServer,
    pub authority: Arc<Authority>,
    pub faults: Faults,
    pub clock: Clock,
    pub random: Random,
    /// The cluster was handed to its test.
    pub started: CancellationToken,
    /// The cluster was dropped.
    pub ended: CancellationToken,
}

impl Components {
    pub fn client(&self, transport: Transport, agent: &str) -> Clientset {
        let config = Config::in_memory(transport).clock(self.clock).random(self.random.clone()).user_agent(agent);
        Clientset::new(config).expect("a client in memory has no setting that could be wrong")
    }

    pub fn client_of(&self, user: &str, agent: &str) -> Clientset {
        self.client(self.faults.around(user, self.transport(self.server.for_component(user))), agent)
    }

    pub fn as_administrator(&self, user: &str) -> Transport {
        self.transport(self.server.acting_as(Identity::new(user, &[Identity::MASTERS])))
    }

    /// A client may outlive its cluster, whose server would leave it waiting.
    fn transport(&self, server: ApiServer) -> Transport {
        let ended = self.ended.clone();
        Transport::new(tower::service_fn(move |request| {
            let (answer, ended) = (server.handle(request), ended.clone());
            async move {
                let response = ended.run_until_cancelled(answer).await.ok_or("its test cluster was dropped")?;
                Ok::<_, tower::BoxError>(
                    response.map(|body| StreamBody::new(BodyStream::new(body).take_until(ended.cancelled_owned()))),
                )
            }
        }))
    }

    /// Returns when pods can be created in `default`.
    pub async fn start(&self) -> Result<[JoinSet<()>; 2]> {
        let Self { clock, random, .. } = self;
        let informers = InformerFactory::new(&self.client_of(coracle_controllers::MANAGER, "coracle"));
        let informers = informers.transform(coracle_api::pod::lighten);
        let config = coracle_controllers::Config {
            root_ca: self.authority.credential().certificate.clone(),
            signer: Some(self.authority.clone()),
            pod_cidr: "10.244.0.0/16".parse().expect("this is a range"),
            node_grace: jiff::SignedDuration::from_secs(50),
        };
        let connect = |account: &str| self.client_of(&coracle_controllers::user(account), "kube-controller-manager");
        let started = Box::pin(self.started.clone().cancelled_owned());
        let controllers =
            coracle_controllers::start(config, &connect, &informers, *clock, random.clone(), started).await?;
        let client = self.client_of("system:kube-scheduler", "kube-scheduler");
        let scheduler =
            coracle_scheduler::start(Default::default(), &client, &informers, *clock, random.clone()).await?;
        let accounts = informers.informer::<ServiceAccount>();
        accounts.wait_until(&Key::new("default", "default"), |found| found.is_some()).await;
        Ok([controllers, scheduler])
    }

    /// After each crash they start afresh, with empty caches and no memory.
    pub async fn supervise(self: Arc<Self>, first: [JoinSet<()>; 2]) {
        self.faults.crashed().await;
        drop(first);
        loop {
            let life = async {
                let _running =
                    self.start().await.unwrap_or_else(|error| panic!("the components did not restart: {error}"));
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.faults.crashed() => {}
                () = life => {}
            }
        }
    }
}
