//! Starting a test cluster.

use std::sync::Arc;

use coracle_ambient::{Clock, Random};
use coracle_api::placement;
use coracle_apiserver::{ApiServer, Config};
use coracle_client::{InformerFactory, Key};
use coracle_store::Memory;
use coracle_tls::Authority;
use k8s_openapi::api::core::v1::Node;
use tower::BoxError;

use crate::components::Components;
use crate::{Faults, NodeShape, SimulatedNodes, TestCluster, Timings};

/// Settings for a [`TestCluster`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    seed: Option<u64>,
    clock: Option<Clock>,
    nodes: usize,
    shape: NodeShape,
    zones: Vec<String>,
    timings: Timings,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            seed: None,
            clock: None,
            nodes: 3,
            shape: NodeShape::default(),
            zones: Vec::new(),
            timings: Timings::default(),
        }
    }
}

impl Builder {
    /// Fixes uids, generated names, addresses and faults. On a paused clock with a fixed start, a run replays exactly.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The cluster's clock. By default it starts at the system's time and moves with tokio's, paused or not.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// How many nodes there are at first, named `simulated-0` and so on. The default is 3.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// The size and labels of those nodes.
    pub fn node_shape(self, shape: NodeShape) -> Self {
        Self { shape, ..self }
    }

    /// The zones at which those nodes take turns.
    pub fn zones(self, zones: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { zones: zones.into_iter().map(Into::into).collect(), ..self }
    }

    /// How long nodes take over things.
    pub fn timings(self, timings: Timings) -> Self {
        Self { timings, ..self }
    }

    /// Returns when a pod can be created in `default`, and the nodes can take it.
    ///
    /// # Panics
    /// If the API server refuses the nodes' labels or resources.
    pub async fn start(self) -> TestCluster {
        self.try_start().await.unwrap_or_else(|error| panic!("the test cluster did not start: {error}"))
    }

    async fn try_start(self) -> Result<TestCluster, BoxError> {
        let clock = self.clock.unwrap_or_else(|| Clock::starting_at(Clock::system().now()));
        let random = self.seed.map_or_else(Random::system, Random::seeded);
        let (server, mut tasks) = ApiServer::start(Config::standalone(clock, random.clone())?, Memory::open()).await?;
        let (authority, faults) = (Authority::generate()?.into(), Faults::new(random.clone()));
        let (started, ended) = Default::default();
        let components = Arc::new(Components { server, authority, faults, clock, random, started, ended });
        tasks.spawn(components.clone().supervise(components.start().await?));

        let client = components.client(components.as_administrator("coracle-admin"), "coracle-testing");
        let informers = InformerFactory::new(&client);
        let nodes = SimulatedNodes::start(&client, &informers, clock, self.timings).await?;
        nodes.populate(self.nodes, &self.shape, &self.zones).await?;
        let registered = informers.informer::<Node>();
        for node in registered.lister().list("") {
            registered
                .wait_until(&Key::of(&*node), |node| node.is_none_or(|node| placement::taints(node).is_empty()))
                .await;
        }
        components.started.cancel();
        let _running = (tasks, components.ended.clone().drop_guard());
        Ok(TestCluster { client, nodes, components, endpoint: Default::default(), _running })
    }
}
