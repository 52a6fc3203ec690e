//! What a test holds.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use coracle_client::{Clientset, DynamicObject, Object, Transport};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio_util::sync::DropGuard;
use tower::{BoxError, Service, ServiceExt};

use crate::components::Components;
use crate::{ApplyError, Builder, Endpoint, Faults, SimulatedNodes, Wait, manifests};

/// A control plane with simulated nodes. Dropping it ends everything, and its clients' calls then fail.
pub struct TestCluster {
    pub(crate) client: Clientset,
    pub(crate) nodes: SimulatedNodes,
    pub(crate) components: Arc<Components>,
    pub(crate) endpoint: OnceCell<Endpoint>,
    pub(crate) _running: (JoinSet<()>, DropGuard),
}

impl TestCluster {
    /// Starts a cluster of three nodes, and returns when a pod can be created in `default`.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For a cluster with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A client that may do anything, as fast as it likes. No fault strikes it.
    pub fn client(&self) -> &Clientset {
        &self.client
    }

    /// The same as a `kube` client.
    pub fn kube_client(&self) -> kube::Client {
        self.client.kube_client()
    }

    /// A client for the code under test. It may do anything, and [`faults`](Self::faults) strike it under this name.
    pub fn client_named(&self, user: &str) -> Clientset {
        self.components.client(self.faults().around(user, self.components.as_administrator(user)), user)
    }

    /// A client with the rights that roles give a ServiceAccount, whether or not the account itself exists.
    ///
    /// Faults strike it under the name `system:serviceaccount:NAMESPACE:NAME`.
    pub fn client_of_account(&self, namespace: &str, name: &str) -> Clientset {
        self.components.client_of(&format!("system:serviceaccount:{namespace}:{name}"), name)
    }

    /// The nodes, and what befalls their pods.
    pub fn nodes(&self) -> &SimulatedNodes {
        &self.nodes
    }

    /// What strikes the controllers, the scheduler, and the clients of the code under test.
    pub fn faults(&self) -> &Faults {
        &self.components.faults
    }

    /// Applies each object in a YAML or JSON text, in order, and returns them as they are stored.
    ///
    /// An object without a namespace goes to `default`, and an unknown field is an error. The kind of a
    /// CustomResourceDefinition can be used from the next object on.
    pub async fn apply(&self, manifests: impl AsRef<[u8]>) -> Result<Vec<DynamicObject>, ApplyError> {
        manifests::apply(&self.client, manifests.as_ref()).await
    }

    /// Applies a file, or the `.yaml`, `.yml` and `.json` files of a folder by name, as [`apply`](Self::apply) does.
    pub async fn apply_path(&self, path: impl AsRef<Path>) -> Result<Vec<DynamicObject>, ApplyError> {
        manifests::apply_path(&self.client, path.as_ref()).await
    }

    /// Waits for something about an object, which need not exist yet. A cluster-scoped type ignores `namespace`.
    pub fn wait<K: Object<DynamicType = ()>>(&self, namespace: &str, name: &str) -> Wait<K> {
        Wait::new(&self.client, namespace, name)
    }

    /// Has `server` answer for the webhooks and aggregated APIs behind a Service, whether or not that exists.
    ///
    /// No socket or certificate is involved. An `axum::Router` is such a server, and so is `tower::service_fn`.
    pub fn route_service<S, B>(&self, namespace: &str, name: &str, server: S)
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let server = Transport::new(server);
        let stand_in = Arc::new(move |request| Box::pin(relay(server.clone(), request)) as _);
        self.components.server.route_service(namespace, name, stand_in);
    }

    /// Opens a port on loopback for other programs, unless that is done already. It needs a clock that is not paused.
    pub async fn listen(&self) -> io::Result<&Endpoint> {
        self.endpoint.get_or_try_init(|| Endpoint::open(&self.components)).await
    }
}

async fn relay(server: Transport, request: Request<coracle_apiserver::Body>) -> Response<coracle_apiserver::Body> {
    let (head, body) = request.into_parts();
    let exchange: futures::future::BoxFuture<Result<_, BoxError>> = Box::pin(async {
        let body = Full::new(body.collect().await?.to_bytes());
        server.oneshot(Request::from_parts(head, body)).await
    });
    let response = exchange.await.unwrap_or_else(|error| {
        let mut failure = Response::new(Full::from(error.to_string()).map_err(Into::into).boxed_unsync());
        *failure.status_mut() = StatusCode::BAD_GATEWAY;
        failure
    });
    response.map(|body| body.map_err(io::Error::other).boxed_unsync())
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCluster").field("nodes", &self.nodes).field("endpoint", &self.endpoint.get()).finish()
    }
}
