//! The node: runs the pods that are bound to it on containerd, and reports on them and on itself.
//!
//! Stopping it stops no container. The runtime is the only record of what runs, so the next start adopts all of it.
//!
//! This crate is internal to Coracle: its API may change in any release.

mod backoff;
mod capacity;
mod care;
mod cgroup;
mod config;
mod cri;
mod disk;
mod error;
mod grpc;
mod host;
mod image;
mod lease;
mod logs;
mod pod;
mod process;
mod registration;
mod removal;
mod runtime;
mod server;
mod shutdown;
mod stats;
mod storage;
mod token;
mod turns;
mod volume;

use std::sync::Arc;

use coracle_ambient::Clock;
use coracle_client::{Clientset, InformerFactory};
use coracle_tls::ServerConfig;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::capacity::Capacity;
use self::care::Care;
pub use self::cgroup::MOUNT as CGROUPS;
pub use self::config::{BeforeStart, BeforeStop, ClusterDns, Config, Limits};
pub use self::error::Error;
pub use self::host::{disk, host_address, host_name};
pub use self::image::{Listed, import, list_images, remove_image};
use self::pod::Pods;
use self::registration::Registration;
pub use self::registration::announce_shutdown;
pub use self::removal::{erase, vacate, volumes};
pub use self::runtime::containerd::{BRIDGE, serves_another};
pub use self::runtime::{Registries, Runtime, RuntimeConfig, obstacles, preflight};
pub use self::shutdown::stop_pods;
pub use self::storage::{PROVISIONER_USER, provision};

/// A failure that is only ever shown.
type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Registers the node and returns when it is Ready, or only waits for another program. A task that ends has failed.
pub async fn start(
    config: Config,
    runtime: Runtime,
    client: Clientset,
    clock: Clock,
    listener: TcpListener,
    tls: Arc<ServerConfig>,
) -> Result<JoinSet<()>, Error> {
    let failed = |cause: &dyn ToString| Error::Register { name: config.name.clone(), cause: cause.to_string() };
    let port = listener.local_addr().map_err(|error| failed(&error))?.port();
    let runtime = Arc::new(runtime);
    let capacity = Capacity::of_host(&runtime.config.data_dir, &config.limits)?;
    let own = InformerFactory::new(&client).fields(&format!("metadata.name={}", config.name)).informer();
    let storage = Arc::new(storage::Storage::new(&config.name, own.clone(), &runtime.config.data_dir, &client));
    let pods = Arc::new(Pods::new(&config, &capacity, runtime.clone(), storage.clone(), own.clone(), &client, clock));
    let care = Care::new(config.limits.clone(), runtime.clone(), pods.clone(), clock);
    let facts = registration::facts(&capacity, port, &runtime);
    let registration = Registration::new(&config, facts, care.pressure(), runtime.clone(), own, &client, clock);
    let access = server::Access::new(&config.name, &client);
    let mut tasks = JoinSet::new();

    let supervised = runtime.clone();
    tasks.spawn(async move { supervised.supervise().await });
    let node = registration.register().await?;
    let heartbeat = config.heartbeat;
    tasks.spawn(async move { lease::renew_for_ever(&node, &client, heartbeat, clock).await });
    let lack = registration.prepare_network(config.awaits_range).await?;
    pods.wait_for_sync().await.map_err(|error| failed(&error))?;
    let complaint = runtime.outage.borrow().clone();
    registration.report(complaint.as_deref()).await;

    let stats = stats::Stats::new(&config.name, runtime.clone(), pods.clone(), clock);
    tasks.spawn(server::serve(listener, tls, access, stats, pods.clone(), runtime.clone(), clock));
    tasks.spawn(storage.run());
    tasks.spawn(care.run());
    tasks.spawn(async move {
        let network = async {
            if let Err(error) = registration.await_network(lack).await {
                return tracing::error!("{error}");
            }
            std::future::pending().await
        };
        tokio::select! { biased; () = registration.maintain() => {}, () = network => {} }
    });
    tasks.spawn(async move {
        // Only a head start: each new sandbox asks again, and its pod shows any failure.
        let (_, ()) = tokio::join!(biased; runtime.ensure_pause_image(), pods.run());
    });
    Ok(tasks)
}
