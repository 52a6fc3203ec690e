//! The controllers and the scheduler against the real API server, with late watches and requests that fail
//! before or after they take effect.

#![cfg(test)]

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use coracle_ambient::{Clock, Random};
use coracle_apiserver::ApiServer;
use coracle_client::{
    Clientset, Config, DeleteOptions, InformerFactory, ListOptions, Object, Patch, Propagation, ResourceExt, Transport,
};
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::{BoxError, ServiceExt};

const SEEDS: u64 = 4;

struct Cluster {
    user: Clientset,
    /// How many writes the components have sent.
    writes: Arc<AtomicUsize>,
    _tasks: [JoinSet<()>; 3],
}

fn unreliable(server: Transport, random: Random, writes: Arc<AtomicUsize>) -> Transport {
    Transport::new(tower::service_fn(move |request: http::Request<_>| {
        writes.fetch_add(usize::from(!request.method().is_safe()), SeqCst);
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let (sending, random) = (server.clone().oneshot(request), random.clone());
        let sending: futures::future::BoxFuture<_> = Box::pin(sending);
        async move {
            if random.below(10) == 0 {
                return Err(BoxError::from("the request was lost"));
            }
            let response = sending.await?;
            if random.below(10) == 0 {
                return Err(BoxError::from("the reply was lost"));
            }
            let late = move |_: &_| sleep(Duration::from_millis(if is_watch { random.below(1000) } else { 0 }));
            let delay = move |frame| futures::FutureExt::map(late(&frame), |()| frame);
            Ok(response.map(|body| StreamBody::new(BodyStream::new(body).then(delay))))
        }
    }))
}

fn object<K: Object>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

impl Cluster {
    /// With a Deployment of five replicas, each of one CPU, in the namespace `app`, and a node of three CPUs.
    async fn start(seed: u64) -> Self {
        let (clock, random) = (Clock::starting_at("2026-01-01T00:00:00Z".parse().unwrap()), Random::seeded(seed));
        let config = coracle_apiserver::Config {
            clock,
            random: random.clone(),
            service_range: "10.96.0.0/16".parse().unwrap(),
            advertised: SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6443),
            max_requests_inflight: usize::MAX,
            nodes: None,
        };
        let (server, serving) = ApiServer::start(config, coracle_store::Memory::open()).await.unwrap();
        let (server, writes) = (Transport::new(server.for_component("test")), Arc::<AtomicUsize>::default());
        let connect =
            |transport| Clientset::new(Config::in_memory(transport).clock(clock).random(random.clone())).unwrap();
        let (user, client) = (connect(server.clone()), connect(unreliable(server, random.clone(), writes.clone())));

        let informers = InformerFactory::new(&client);
        let config = coracle_controllers::Config { root_ca: "PEM".into(), pod_cidr: "10.244.0.0/16".parse().unwrap() };
        let controllers = coracle_controllers::start(config, &client, &informers, clock, random.clone()).await.unwrap();
        let scheduler = coracle_scheduler::start(Default::default(), &client, &informers, clock, random.clone()).await;

        let status =
            json!({"allocatable": {"cpu": "3", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        user.core_v1().nodes().create(&object(json!({"metadata": {"name": "one"}, "status": status}))).await.unwrap();
        user.core_v1().namespaces().create(&object(json!({"metadata": {"name": "app"}}))).await.unwrap();
        let container = json!({"name": "c", "image": "x", "resources": {"requests": {"cpu": "1"}}});
        // Without a grace period, deleting a pod needs no node.
        let pod = json!({"terminationGracePeriodSeconds": 0, "containers": [container]});
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
        let spec = json!({"replicas": 5, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        let deployment = object(json!({"metadata": {"name": "web"}, "spec": spec}));
        user.apps_v1().deployments("app").create(&deployment).await.unwrap();
        Self { user, writes, _tasks: [serving, controllers, scheduler.unwrap()] }
    }

    /// Waits until twenty minutes have passed without a write.
    async fn settle(&self) {
        for _ in 0..5 {
            sleep(Duration::from_secs(1200)).await;
            if self.writes.swap(0, SeqCst) == 0 {
                return;
            }
        }
        panic!("the components never stop writing");
    }

    async fn list<K: Object<DynamicType = ()>>(&self) -> Vec<K> {
        self.user.typed("app").list(&ListOptions::default()).await.unwrap().items
    }

    async fn delete_deployment(&self, propagation: Propagation) {
        let options = DeleteOptions::default().propagation(propagation);
        self.user.apps_v1().deployments("app").delete("web", &options).await.unwrap();
        self.settle().await;
        assert_eq!(self.user.apps_v1().deployments("app").try_get("web").await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_created_or_deleted_twice_and_no_node_is_overcommitted() {
    for seed in 0..SEEDS {
        let cluster = Cluster::start(seed).await;
        let pods = InformerFactory::new(&cluster.user).informer::<Pod>();
        let created = Arc::new(AtomicUsize::new(0));
        let count = created.clone();
        let _counting = pods.subscribe(move |event| _ = count.fetch_add(usize::from(event.before().is_none()), SeqCst));
        for (replicas, bound) in [(5, 3), (2, 2)] {
            let scale = Patch::Merge(json!({"spec": {"replicas": replicas}}));
            cluster.user.apps_v1().deployments("app").patch("web", &scale).await.unwrap();
            cluster.settle().await;
            let pods = cluster.list::<Pod>().await;
            let on_the_node = pods.iter().filter(|pod| pod.spec.as_ref().unwrap().node_name.is_some()).count();
            assert_eq!((created.load(SeqCst), pods.len(), on_the_node), (5, replicas, bound), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_deletion_leaves_exactly_what_it_should() {
    let cases = [(Propagation::Background, 0, 0), (Propagation::Foreground, 0, 0), (Propagation::Orphan, 1, 5)];
    for (seed, (propagation, sets, pods)) in (0..).zip(cases) {
        let cluster = Cluster::start(seed).await;
        cluster.settle().await;
        cluster.delete_deployment(propagation).await;
        let left = cluster.list::<ReplicaSet>().await;
        assert_eq!((left.len(), cluster.list::<Pod>().await.len()), (sets, pods), "{propagation:?}");
        assert!(left.iter().all(|set| set.owner_references().is_empty()));

        cluster.user.core_v1().namespaces().delete("app", &DeleteOptions::default()).await.unwrap();
        cluster.settle().await;
        assert_eq!(cluster.user.core_v1().namespaces().try_get("app").await.unwrap(), None);
        assert!(cluster.list::<Pod>().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let run = async || {
        let cluster = Cluster::start(9).await;
        cluster.settle().await;
        cluster.delete_deployment(Propagation::Orphan).await;
        cluster.list::<Pod>().await
    };
    assert_eq!(run().await, run().await);
}
