//! `coracle up`: check everything, then start everything, then wait for a signal.

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result, anyhow, bail};
use coracle_ambient::{Clock, Random};
use coracle_apiserver::ApiServer;
use coracle_client::{Clientset, InformerFactory, Key};
use coracle_node::{Runtime, RuntimeConfig};
use coracle_store::Sqlite;
use futures::future::{OptionFuture, select_all};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::cli::Up;
use crate::credentials::Credentials;
use crate::data_dir::DataDir;
use crate::kubeconfig::Kubeconfig;
use crate::settings::Settings;

const NODE_PORT: u16 = 10250;

/// A running component, by the name that its failure is reported under.
type Part = (&'static str, JoinSet<()>);

pub fn run(flags: Up) -> Result<()> {
    // Every connection and every container takes a descriptor, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .context("cannot raise the limit on open files")?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            failure = serve(flags) => return failure.map(|never| match never {}),
        }
        tracing::info!("stopping; containers keep running");
        Ok(())
    });
    // Nothing has to be flushed: whatever was acknowledged is already on disk.
    runtime.shutdown_background();
    outcome
}

async fn serve(flags: Up) -> Result<std::convert::Infallible> {
    let host = Host::claim(&flags).await?;
    let (port, kubeconfig) = (host.listener.local_addr()?.port(), host.kubeconfig.path.clone());
    let (_lock, mut parts) = start(&flags, host).await?;
    // A closed stdout is no reason to stop the cluster.
    let _ = writeln!(io::stdout(), "ready at https://127.0.0.1:{port}; export KUBECONFIG={}", kubeconfig.display());

    let ends = parts.iter_mut().filter(|(_, tasks)| !tasks.is_empty());
    let (name, ..) =
        select_all(ends.map(|(name, tasks)| Box::pin(async { tasks.join_next().await.and(Some(*name)) }))).await;
    bail!("the {} has failed; the log above says why", name.unwrap_or_default())
}

/// What Coracle needs of this machine. Claiming it changes nothing, so a bad start leaves no trace.
struct Host {
    data: DataDir,
    settings: Settings,
    kubeconfig: Kubeconfig,
    listener: TcpListener,
    node: Option<NodeHost>,
}

struct NodeHost {
    name: String,
    runtime: RuntimeConfig,
    listener: TcpListener,
}

impl Host {
    async fn claim(flags: &Up) -> Result<Self> {
        let runtime = flags.location.runtime()?;
        if !flags.no_node {
            coracle_node::preflight(&runtime)?;
            coracle_network::preflight()?;
        }
        let data = DataDir::inspect(flags.location.data_dir()?)?;
        let settings = Settings::resolve(&data.settings(), flags, coracle_node::host_name())?;
        let kubeconfig = Kubeconfig::inspect(flags.kubeconfig.as_ref().unwrap_or(&data.default_kubeconfig()))?;
        let listener = listen(flags.port, "choose another with --port").await?;
        let node = match settings.node_name.clone().filter(|_| !flags.no_node) {
            Some(name) => Some(NodeHost {
                name,
                runtime,
                listener: listen(NODE_PORT, "run without a node, with --no-node").await?,
            }),
            None => None,
        };
        Ok(Self { data, settings, kubeconfig, listener, node })
    }
}

async fn listen(port: u16, alternative: &str) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("port {port} is in use; stop the program that has it (`ss -ltnp sport = :{port}` names it), or {alternative}")
        }
        _ => anyhow!("cannot listen on port {port}: {error}; {alternative}"),
    })
}

/// Returns when a pod can be created in `default`, and the node, if there is one, can run it.
async fn start(flags: &Up, host: Host) -> Result<(DataDir, Vec<Part>)> {
    let Host { mut data, settings, mut kubeconfig, listener, node } = host;
    data.create()?;
    settings.record(&data.settings())?;
    let (clock, random) = (Clock::system(), Random::system());
    let store = Sqlite::open(&data.database()).with_context(|| format!("cannot open {:?}", data.database()))?;
    let credentials = Credentials::load_or_create(&data, store.content.is_empty(), clock)?;
    // containerd takes longer to start than everything else together.
    let node = node.map(|node| (tokio::spawn(Runtime::start(node.runtime.clone())), node));

    let (address, port) = (coracle_node::host_address(), listener.local_addr()?.port());
    let config = coracle_apiserver::Config {
        clock,
        random: random.clone(),
        service_range: settings.service_cidr,
        advertised: SocketAddrV4::new(address, port),
        max_requests_inflight: flags.max_requests_inflight.get(),
        nodes: Some(credentials.node_client()?),
    };
    let tls = credentials.api_server(&coracle_node::host_name(), [address, config.service_address()])?;
    let (server, mut serving) = ApiServer::start(config, store).await?;
    let handle = server.clone();
    serving.spawn(coracle_tls::serve(listener, tls, move |request| handle.handle(request)));
    kubeconfig.write(&format!("https://127.0.0.1:{port}"), credentials.root(), &credentials.administrator()?)?;

    let client = |user: &str, agent: &str| {
        let config = coracle_client::Config::in_memory(server.for_component(user));
        Clientset::new(config.clock(clock).random(random.clone()).user_agent(agent))
    };
    let informers = InformerFactory::new(&client("coracle:informers", "coracle")?);
    let controllers = async {
        let config = coracle_controllers::Config { root_ca: credentials.root().into(), pod_cidr: settings.pod_cidr };
        let client = client("system:kube-controller-manager", "kube-controller-manager")?;
        let tasks = coracle_controllers::start(config, &client, &informers, clock, random.clone()).await?;
        informers
            .informer::<ServiceAccount>()
            .wait_until(&Key::new("default", "default"), |found| found.is_some())
            .await;
        anyhow::Ok(("controller manager", tasks))
    };
    let scheduler = async {
        let (config, client) =
            (coracle_scheduler::Config::default(), client("system:kube-scheduler", "kube-scheduler")?);
        Ok(("scheduler", coracle_scheduler::start(config, &client, &informers, clock, random.clone()).await?))
    };
    let proxy = OptionFuture::from(node.is_some().then_some(async {
        Ok((
            "proxy",
            coracle_network::start(coracle_network::Config { pod_cidr: settings.pod_cidr }, &informers).await?,
        ))
    }));
    let node = OptionFuture::from(node.map(async |(runtime, NodeHost { name, listener, .. })| {
        let (client, tls) = (client(&format!("system:node:{name}"), "kubelet")?, credentials.node(&name, address)?);
        let (key, config) = (Key::new("", &name), coracle_node::Config { name, address: address.into() });
        let tasks = coracle_node::start(config, runtime.await??, client, clock, listener, tls).await?;
        informers.informer::<Node>().wait_until(&key, |node| node.is_some_and(is_known_as_ready)).await;
        Ok(("node", tasks))
    }));
    let (controllers, scheduler, proxy, node) = tokio::try_join!(biased; controllers, scheduler, async { proxy.await.transpose() }, async { node.await.transpose() })?;
    Ok((data, [("API server", serving), controllers, scheduler].into_iter().chain(proxy).chain(node).collect()))
}

/// Whether the scheduler will consider the node: the controllers lift its taint a moment after it turns Ready.
fn is_known_as_ready(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    !taints.any(|taint| taint.key == "node.kubernetes.io/not-ready" && taint.effect == "NoSchedule")
}
